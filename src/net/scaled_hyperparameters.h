#pragma once

#include <algorithm>
#include <cmath>

#include "config/config.h"

namespace dqn {

// The scales of a task, in reward units.
struct RewardStatistics {
  double option_scale = 1;  // the unit of user-specified thresholds
  double reward_scale = 1;  // standard deviation of the rewards
  double return_range = 0;  // highest return minus lowest return
  double output_scale = 1;  // the unit of the network's normalized values
};

// Scale-dependent hyperparameters in normalized value units: user-specified, or else derived.
struct ScaledHyperparameters {
  // See Head::get_loss_term_count.
  explicit ScaledHyperparameters(const ThresholdConfig& config,
                                 const RewardStatistics& statistics = {},
                                 double loss_term_count = 1) {
    // From the Munchausen paper, for rewards of magnitude 1.
    constexpr double kTemperature = 0.03;
    // Errors below delta fit expectiles, so delta is small relative to the spread of the returns.
    constexpr double kQuantileDelta = 0.01;
    constexpr double kMinErrorBound = 16;
    const auto convert_option = [&](std::optional<double> value, double fallback) {
      return value ? *value * (statistics.option_scale / statistics.output_scale) : fallback;
    };
    log_policy_clip = reward_stddev = statistics.reward_scale / statistics.output_scale;
    // A valid TD error is at most the return range. A smaller Huber delta would fit the median
    // instead of the mean, and so, more weakly, would gradient clipping.
    const double return_range = statistics.return_range / statistics.output_scale;
    max_error = std::exp2(std::ceil(std::log2(std::max(return_range, kMinErrorBound))));
    huber_delta = convert_option(config.huber_delta, max_error);
    quantile_delta = convert_option(config.quantile_delta, kQuantileDelta * reward_stddev);
    temperature = convert_option(config.munchausen_temperature, kTemperature * reward_stddev);
    clip_norm = config.clip_norm.value_or(max_error * loss_term_count);
  }

  double huber_delta;
  double quantile_delta;
  double temperature;      // of Munchausen's softmax policy
  double reward_stddev;    // standard deviation of the rewards
  double log_policy_clip;  // maximum reward penalty from Munchausen's log-policy term
  double clip_norm;
  double max_error;  // a power of two that is at least the range of the returns

  bool operator==(const ScaledHyperparameters&) const = default;
};

}  // namespace dqn
