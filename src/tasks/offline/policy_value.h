#pragma once

#include "core/statistics.h"
#include "net/q_function.h"
#include "tasks/offline/episode_sample.h"

// Off-policy evaluation of a greedy policy: its discounted return from the initial states of logged
// episodes, under the log's distribution of truncations.
namespace dqn {

// Returns P(not truncated before step t), for t up to the effective horizon of `gamma`. The
// Kaplan-Meier estimator finds a time limit even if some episodes terminate before it.
std::vector<double> compute_survival(const Log& log, double gamma);

// Minimum behaviour probability, relative to a uniform policy, at which an action is covered.
constexpr double kMinCoverage = 0.02;

// The score for checkpoint selection.
struct ValidationScore {
  double lower_bound = 0;  // finite; policies without an estimate rank below all others
  bool is_supported = false;
};
ValidationScore validate_policy(QFunction& policy, const EpisodeSample& sample, double gamma,
                                std::span<const double> survival);

// The error of an estimate, beside the spread of its episodes' terms.
struct ValueUncertainty {
  double extra_variance = 0;
  // A normal interval misses rare large rewards, so each end adds the variance of one such step.
  double rare_loss = 0;
  double rare_gain = 0;
  // Bounds on the bias, below and above.
  double low_margin = 0;
  double high_margin = 0;

  [[nodiscard]] Estimate make_interval(double estimate, double variance,
                                       double episode_count) const;
};

struct PolicyComparison {
  // 95% intervals; both are empty if the log cannot support an estimate.
  std::optional<Estimate> value;
  std::optional<Estimate> gain;  // over the logging policy
  Estimate logged_value;
  // The estimator's discrepancy in its two consistency checks, or 0. It widens the intervals.
  double model_error = 0;
  double uncovered_fraction = 1;      // fraction of the policy's steps that the log does not cover
  bool is_uncovered = true;           // that fraction exceeds kMaxUncoveredFraction
  int64_t match_count = 0;            // steps whose logged action is the policy's action
  std::vector<int64_t> actions;       // the policy's action for each row of the sample
  std::vector<double> episode_terms;  // whose mean is `value`, if there is one
  ValueUncertainty uncertainty;
};
// `sample` holds all the episodes of `subset`, or some of them.
PolicyComparison compare_with_log(QFunction& policy, const EpisodeSample& sample,
                                  const LogSubset& subset, double gamma,
                                  std::span<const double> survival);

// The value of one policy minus that of another, from their terms for the same episodes. Returns
// nullopt unless both have an estimate.
std::optional<Estimate> estimate_difference(const PolicyComparison& first,
                                            const PolicyComparison& second);

}  // namespace dqn
