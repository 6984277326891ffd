#pragma once

#include "agent/agent.h"
#include "core/statistics.h"
#include "eval/evaluation_runner.h"
#include "eval/health_metrics.h"

namespace dqn {

// Evaluates the selected policy on episodes that were not used to select it.
struct FinalEvaluation {
  // `replay` may be null.
  FinalEvaluation(QFunction& policy, EvaluationRunner& runner, const ReplayBuffer* replay,
                  const Config& config, const Spec& spec);

  EvaluationResult result;
  nlohmann::ordered_json explanation;
  int64_t max_episode_length = 0;
  double random_return = 0;
  std::optional<double> success_rate;
  HealthMetrics metrics;

 private:
  // Random play and, if one action dominates, constant actions.
  void compare_with_naive_policies(QFunction& policy, EvaluationRunner& runner,
                                   const Config& config, const Spec& spec,
                                   const std::vector<int64_t>& modal_action, int64_t mean_length);
};

}  // namespace dqn
