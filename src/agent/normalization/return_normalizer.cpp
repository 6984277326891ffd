#include "agent/normalization/return_normalizer.h"

#include <algorithm>
#include <cmath>

#include "ops/rows.h"

namespace dqn {
namespace {

// Sparse rewards, or a replay buffer without failures, have a tiny deviation. The scale is at
// least this fraction of the returns' range, so that the network's outputs need not grow huge.
constexpr double kMinFractionOfRange = 1.0 / 64;
// The support extends this fraction of the returns' range beyond them, and is fitted again when
// less than the minimum is left.
constexpr double kSupportMargin = 0.25;
constexpr double kMinSupportMargin = 0.08;

}  // namespace

bool ReturnNormalizer::is_update_due(const RingBuffer& ring, StepRange steps) {
  const double tolerance = reward_range_.width() / 4;
  bool is_novel = false;
  for (int64_t env = 0; env < ring.env_count(); ++env) {
    const int64_t slot = ring.get_previous_slot(ring.head() + env);
    if (ring.is_skipped(slot)) continue;
    const double reward = ring.reward(slot);
    is_novel |= reward < reward_range_.low - tolerance || reward > reward_range_.high + tolerance;
    is_novel |= ring.terminates(slot) && std::exchange(has_terminated_, 1) == 0;
  }
  return ranks_.all_reduce_max(is_novel ? 1 : 0) > 0 || steps.after >= next_update_step_;
}

void ReturnNormalizer::initialize_from_pretrained(const Network& online) {
  warmup_steps_ = 0;
  deviation_ = online.value_normalization().scale;
  if (!head_.has_auto_support()) return;
  for (const double end : {-1, 1})
    return_range_.include(online.value_normalization().denormalize(end / (1 + 2 * kSupportMargin)));
}

ReturnNormalizer::Update ReturnNormalizer::update(const RingBuffer& ring,
                                                  const ReturnStatistics& statistics,
                                                  Network& online, int64_t step) {
  // The statistics read all of replay, so this interval keeps their cost to a few slots a step.
  next_update_step_ =
      step + std::min(step / 8, std::max<int64_t>(ring.size() * ranks_.size() / 4, 4096));
  const ValueNormalization& current = online.value_normalization();
  const bool is_warm = deviation_ > 0 && step >= warmup_steps_;
  reward_range_.include(statistics.reward_range);
  if (!is_warm) return_range_ = {};
  return_range_.include(statistics.return_range);
  if (is_warm && head_.has_auto_support()) {
    // Values may lie beyond any return that has been seen, since they look past time limits.
    const Transitions sample = sample_uniform_transitions(ring, spec_);
    const Tensor values = gather_groups(
        online.compute_normalized_values(sample.observation, nullptr), sample.action, 1);
    for (const float value : std::span(data(values), values.numel()))
      return_range_.include(current.denormalize(value));
    return_range_ = return_range_.all_reduce(ranks_);
  }

  const double spread =
      std::max(statistics.td_error_stddev, kMinFractionOfRange * return_range_.width());
  const double magnitude = std::max(std::abs(reward_range_.low), std::abs(reward_range_.high));
  // If every reward is the same, its magnitude is the only scale.
  constexpr double kRoundingError = 1e-7;
  if (magnitude > 0) deviation_ = spread > kRoundingError * magnitude ? spread : magnitude;

  if (head_.has_auto_support()) return {fit_support(current, is_warm), is_warm};
  if (!normalizes_ || online.head().get_support()) return {{.scale = spec_.reward_scale}, is_warm};
  return {magnitude > 0 ? ValueNormalization{statistics.mean_value, deviation_} : current, is_warm};
}

ValueNormalization ReturnNormalizer::fit_support(const ValueNormalization& current,
                                                 bool is_warm) const {
  const double width = std::max(return_range_.width(), get_reward_statistics(current).reward_scale);
  const auto add_margin = [&](double margin) {
    Range ends{return_range_.low - margin * width, return_range_.high + margin * width};
    if (head_.v_min) ends.low = *head_.v_min * spec_.reward_scale;
    if (head_.v_max) ends.high = *head_.v_max * spec_.reward_scale;
    // An end that was given may lie on the far side of every return.
    if (ends.width() > 0) return ends;
    return head_.v_min ? Range{ends.low, ends.low + width} : Range{ends.high - width, ends.high};
  };
  const auto [low, high] = add_margin(kMinSupportMargin);
  constexpr double kBound = 1 + 1e-9;
  if (is_warm && current.normalize(low) >= -kBound && current.normalize(high) <= kBound)
    return current;
  const Range ends = add_margin(kSupportMargin);
  return {.offset = (ends.low + ends.high) / 2, .scale = ends.width() / 2};
}

RewardStatistics ReturnNormalizer::get_reward_statistics(const ValueNormalization& current) const {
  return {.option_scale = spec_.reward_scale,
          .reward_scale = normalizes_ && deviation_ > 0 ? deviation_ : spec_.reward_scale,
          .return_range = std::max(return_range_.width(), reward_range_.width()),
          .output_scale = current.scale};
}

void ReturnNormalizer::visit(StateVisitor& state) {
  state.visit_count("next_step", next_update_step_);
  state.visit_count("settled_step", warmup_steps_);
  state.visit_count("terminated", has_terminated_);
  state.value("deviation", deviation_);
  state.visit_component("rewards", reward_range_);
  state.visit_component("returns", return_range_);
}

}  // namespace dqn
