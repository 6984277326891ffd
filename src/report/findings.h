#pragma once

#include "core/text.h"
#include "report/run_files.h"

// The health checks, one function each.
namespace dqn::report {

struct Finding {
  std::optional<bool> has_failed;  // nullopt if the data are insufficient
  std::string text;
  std::string advice;
};

// Each returns command-line flags to suggest.
std::string suggest_lower_lr(const RunFiles& run);
std::string suggest_more_steps(const RunFiles& run);
// The advice of the first check that found a cause of a poor policy, or "" if none did.
std::string suggest_progress_fix(const RunFiles& run);

// Whether the policy is significantly better than random play; nullopt if not measured.
std::optional<bool> is_better_than_random(const RunFiles& run);

// Checks of the final evaluation, in policy_checks.cpp.
// Requires a run with the option baseline.
Finding check_user_baseline(const RunFiles& run);
Finding check_random_baseline(const RunFiles& run);
// Requires at least two paired episodes with the last policy in `evidence`.
Finding compare_with_last_policy(const RunFiles& run, const HealthMetrics& evidence);
Finding check_history(const RunFiles& run, const HealthMetrics& evidence);
Finding check_reward_sparsity(const RunFiles& run, const HealthMetrics& evidence);
Finding check_constant_action(const RunFiles& run, const HealthMetrics& evidence);
Finding check_q_values(const RunFiles& run, const HealthMetrics& evidence);
Finding check_dead_units(const RunFiles& run, const HealthMetrics& evidence);
Finding check_identical_episodes(const RunFiles& run, const HealthMetrics& evidence);

// Checks of the training curves, in curve_checks.cpp.
Finding check_update_count(const RunFiles& run);
Finding check_divergence(const RunFiles& run);
Finding check_still_improving(const RunFiles& run);
Finding check_collapse(const RunFiles& run);

}  // namespace dqn::report
