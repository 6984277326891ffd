#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>

namespace dqn {

// Inputs of the health checks. The member names are the keys of `evidence` in summary.json.
struct HealthMetrics {
  // The policy's mean return minus that of a baseline.
  struct ReturnDifference {
    double mean = 0;
    double error = 0;     // Standard error of `mean`.
    double episodes = 0;  // The smaller of the two episode counts; 0 if unknown.
  };

  // The fraction of the TD errors' variance that the history predicts. See history_gain.h.
  struct HistoryGain {
    double mean = 0;
    double error = 0;     // Standard error of `mean`.
    int64_t samples = 0;  // Held-out transitions; 0 if not measured.
    int64_t length = 0;   // If significant, the steps of history that suffice; 0 if none tried do.

    // The margin covers the bias from neighbours that are not equal observations.
    [[nodiscard]] bool is_significant() const { return mean > 0.1 + 2 * error; }
  };

  ReturnDifference over_random;
  ReturnDifference over_last;  // Baseline: the last evaluated policy. 0 episodes if not compared.

  // Means over greedy steps of the Q-value and the discounted return, up to the episode's end.
  int64_t valued_steps = 0;
  double predicted = 0;
  double earned = 0;
  double earned_size = 0;  // Root mean square of the discounted return.
  double gap_error = 0;    // Standard error of predicted - earned.

  // Over steps with several legal actions. Actions are in the action space's format: int or list.
  nlohmann::json commonest_action = 0;
  double commonest_share = 0;
  // The best constant-action baseline other than the policy itself, if one action dominates.
  bool has_rival = false;
  nlohmann::json rival_action = 0;
  ReturnDifference over_rival;

  bool same_episodes = false;

  HistoryGain history_gain;

  int64_t replay_steps = 0;
  int64_t eventful_steps = 0;  // Transitions whose reward differs from the most common one.
  double lowest_reward = 0;
  double highest_reward = 0;

  // For the hidden layer with the largest fraction of ReLUs that are always 0.
  int64_t layer = 0;
  int64_t units = 0;
  int64_t dead_units = 0;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(HealthMetrics::ReturnDifference, mean, error,
                                                episodes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(HealthMetrics::HistoryGain, mean, error, samples,
                                                length)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(HealthMetrics, over_random, over_last, valued_steps,
                                                predicted, earned, earned_size, gap_error,
                                                commonest_action, commonest_share, has_rival,
                                                rival_action, over_rival, same_episodes,
                                                history_gain, replay_steps, eventful_steps,
                                                lowest_reward, highest_reward, layer, units,
                                                dead_units)

}  // namespace dqn
