#pragma once

#include <algorithm>
#include <cmath>

#include "config/n_step.h"
#include "env/choices.h"
#include "net/q_function.h"
#include "ops/branches.h"
#include "replay/replay_buffer.h"
#include "replay/statistics.h"

namespace dqn {

// Sets a replay buffer's sampling window and n-step horizon, where `capacity` or `n_step` is auto.
class ReplayTuner {
 public:
  ReplayTuner(const ReplayConfig& config, const Spec& spec, ReplayBuffer& buffer)
      : config_(config), spec_(spec), buffer_(buffer) {
    // A member of a population may have a smaller capacity than the ring that it shares.
    if (config.capacity && *config.capacity + config.env_count <= buffer.ring().capacity())
      buffer.set_sampling_window(window_ = *config.capacity);
  }

  void update(const RingBuffer& ring, const ReturnStatistics& statistics, QFunction& online) {
    const int64_t min_window = kMinAutoCapacity / config_.rank_count;
    // Prioritized replay ignores the window, but n_step still follows it.
    if (!config_.capacity) window_ = compute_window(ring, statistics, online, min_window);
    // Later rewards propagate values sooner, but are biased if a later action was random or another
    // policy's. That is common in old transitions, in short episodes and under hindsight.
    constexpr double kShortEpisodeRate = 0.2;
    const bool has_old_samples = !config_.capacity && std::min(window_, ring.size()) > min_window;
    const bool is_biased = has_old_samples || statistics.termination_rate > kShortEpisodeRate ||
                           spec_.goals || config_.has_other_actors;
    const int64_t max_n_step = config_.batch.max_n_step;
    const int64_t biased_n_step =
        std::min(choose_n_step(config_.gamma, statistics.termination_rate), max_n_step) / 2;
    n_step_ = config_.n_step.value_or(is_biased ? biased_n_step : max_n_step);
    buffer_.set_sampling_window(window_);
    buffer_.set_n_step(n_step_);
  }

  void visit(StateVisitor& state) {
    state.visit_count("window", window_);
    state.require(window_ > 0, "window");
    state.visit_indices("n_step", {&n_step_, 1}, 1, config_.batch.max_n_step + 1);
    buffer_.set_sampling_window(window_);
    buffer_.set_n_step(n_step_);
  }

 private:
  // Old transitions come from a worse policy, and reduce accuracy on the current one. But with
  // stochastic rewards, only they show the risk of an action that is no longer taken. So the window
  // grows with the fraction of the TD variance that the network cannot explain.
  int64_t compute_window(const RingBuffer& ring, const ReturnStatistics& statistics,
                         QFunction& network, int64_t min_window) const {
    constexpr double kLow =
        0.08;  // the unexplained fraction up to which the window is `min_window`
    constexpr double kHigh = 0.2;  // and from which it is the capacity
    if (ring.size() <= min_window) return ring.capacity();
    // A uniform sample would miss the rare rewards that matter most.
    const std::vector<int64_t> slots = statistics.sample_indices_by_td_error(ring, spec_);
    if (slots.empty()) return min_window;
    const Transitions batch = make_transitions(spec_, std::ssize(slots));
    ring.read_transitions(slots, 1, buffer_.return_rule(), batch);

    const Backend stock;
    const Tensor q = network.compute_normalized_values(batch.observation, nullptr);
    const Tensor next_q = network.compute_normalized_values(batch.next_observation, nullptr);
    const ActionBranches branches(stock, get_branch_sizes(spec_));
    const Tensor max_q = select_group(stock, next_q, branches.argmax(next_q, batch.next_mask), 1);
    const Tensor targets = scale_rows(stock, max_q, batch.discount, batch.reward);
    const Tensor td_errors = targets.sub(select_group(stock, q, batch.action, 1));
    double unexplained = 0;
    for (const float* td_error = data(td_errors); const int64_t slot : slots) {
      const double ratio = *td_error++ * network.value_normalization().scale /
                           statistics.compute_baseline_td_error(ring, slot);
      unexplained += std::min(1.0, ratio * ratio) / static_cast<double>(slots.size());
    }
    const double fraction = std::clamp((unexplained - kLow) / (kHigh - kLow), 0.0, 1.0);
    return min_window + std::llround(fraction * static_cast<double>(ring.capacity() - min_window));
  }

  ReplayConfig config_;
  const Spec& spec_;
  ReplayBuffer& buffer_;
  int64_t window_ = int64_t{1} << 40;
  int64_t n_step_ = config_.batch.max_n_step;
};

}  // namespace dqn
