#include "replay/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace dqn {
namespace {

// Calls callback(slot, env) for each unskipped transition, from newest to oldest.
template <class Callback>
void for_each_slot_reversed(const RingBuffer& ring, const Callback& callback) {
  int64_t row = ring.head();
  for (int64_t visited_count = 0; visited_count < ring.size(); visited_count += ring.env_count()) {
    row = ring.get_previous_slot(row);
    for (int64_t env = 0; env < ring.env_count(); ++env) {
      if (!ring.is_skipped(row + env)) callback(row + env, env);
    }
  }
}

// If gamma == 1, truncation must also stop the return, or it would be unbounded.
template <class View>
double get_discount(const View& view, int64_t slot, double gamma) {
  return view.terminates(slot) || (gamma == 1 && view.ends_episode(slot)) ? 0 : gamma;
}

// Makes one pass over the original steps and one per hindsight goal. Each calls on_pass_begin(),
// then callback(env, reward, discount, terminates) from the newest step to the oldest.
template <class OnPassBegin, class Callback>
void for_each_step(const RingBuffer& ring, const HindsightRelabeler* hindsight, double gamma,
                   const OnPassBegin& on_pass_begin, const Callback& callback) {
  const auto report_step = [&](const auto& view, int64_t slot, int64_t env) {
    callback(env, view.stored_reward(slot) * ring.reward_scale(), get_discount(view, slot, gamma),
             view.terminates(slot));
  };
  on_pass_begin();
  for_each_slot_reversed(ring, [&](int64_t slot, int64_t env) { report_step(ring, slot, env); });
  if (hindsight == nullptr) return;
  for (int64_t goal_index = 0; goal_index < HindsightRelabeler::kGoalCount; ++goal_index) {
    const HindsightRelabeler::GoalView view(*hindsight, goal_index);
    on_pass_begin();
    for_each_slot_reversed(ring, [&](int64_t slot, int64_t env) {
      if (view.has_label(slot)) report_step(view, slot, env);
    });
  }
}

int64_t get_sample_size(const Spec& spec) {
  return std::clamp<int64_t>((int64_t{4} << 20) / spec.observation_bytes(), 1, 512);
}

}  // namespace

Transitions sample_uniform_transitions(const RingBuffer& ring, const Spec& spec) {
  std::vector<int64_t> slots(get_sample_size(spec));
  Random rng(0, "spread");
  for (int64_t& slot : slots)
    slot = ring.sample_unskipped([&] { return ring.slot(rng.uniform_int(ring.size())); });
  Transitions transitions = make_transitions(spec, std::ssize(slots));
  ring.read_transitions(slots, 1, {}, transitions);
  return transitions;
}

Range compute_reward_range(const RingBuffer& ring) {
  Range range;
  for_each_slot_reversed(ring,
                         [&](int64_t slot, int64_t /*env*/) { range.include(ring.reward(slot)); });
  return range;
}

int64_t count_nonmodal_rewards(const RingBuffer& ring) {
  // The Boyer-Moore majority vote finds the majority reward, if there is one.
  double modal_reward = 0;
  int64_t vote_margin = 0;
  for_each_slot_reversed(ring, [&](int64_t slot, int64_t /*env*/) {
    if (vote_margin == 0) modal_reward = ring.reward(slot);
    vote_margin += ring.reward(slot) == modal_reward ? 1 : -1;
  });
  int64_t count = 0;
  for_each_slot_reversed(ring, [&](int64_t slot, int64_t /*env*/) {
    if (ring.reward(slot) != modal_reward || (ring.terminates(slot) && modal_reward != 0)) ++count;
  });
  return count;
}

ReturnStatistics::ReturnStatistics(const RingBuffer& ring, double gamma, Communicator& communicator,
                                   const HindsightRelabeler* hindsight)
    : gamma(gamma) {
  enum Sum : uint8_t { kReward, kDecay, kSteps, kTerminations };
  std::array<double, 4> sums{};
  const auto add_to_sums = [&](int64_t /*env*/, double reward, double discount, bool terminates) {
    sums[kReward] += reward;
    sums[kDecay] += 1 - discount;
    sums[kSteps] += 1;
    sums[kTerminations] += terminates ? 1 : 0;
    reward_range.include(reward);
  };
  for_each_step(ring, hindsight, gamma, [] {}, add_to_sums);
  communicator.all_reduce_sum(std::span<double>(sums));
  termination_rate = sums[kTerminations] / sums[kSteps];
  mean_value = sums[kReward] / (gamma == 1 ? std::max(sums[kDecay], 1.0) : sums[kDecay]);

  double squared_error_sum = 0;
  std::vector<double> next_returns;
  const auto add_error = [&](int64_t env, double reward, double discount, bool /*terminates*/) {
    const double td_error = reward - (1 - discount) * mean_value;
    squared_error_sum += td_error * td_error;
    next_returns[env] = reward + discount * next_returns[env];
    return_range.include(next_returns[env]);
  };
  const auto reset_returns = [&] { next_returns.assign(ring.env_count(), mean_value); };
  for_each_step(ring, hindsight, gamma, reset_returns, add_error);
  communicator.all_reduce_sum(std::span(&squared_error_sum, 1));
  td_error_stddev = std::sqrt(squared_error_sum / sums[kSteps]);
  reward_range = reward_range.all_reduce(communicator);
  return_range = return_range.all_reduce(communicator);
}

double ReturnStatistics::compute_baseline_td_error(const RingBuffer& ring, int64_t slot) const {
  return ring.reward(slot) - (1 - get_discount(ring, slot, gamma)) * mean_value;
}

std::vector<int64_t> ReturnStatistics::sample_indices_by_td_error(const RingBuffer& ring,
                                                                  const Spec& spec) const {
  std::vector<int64_t> slots;
  if (td_error_stddev == 0) return slots;
  const double sampling_rate =
      static_cast<double>(get_sample_size(spec)) / static_cast<double>(ring.size());
  double cumulative_count = 0.5;
  for_each_slot_reversed(ring, [&](int64_t slot, int64_t /*env*/) {
    const double normalized_error = compute_baseline_td_error(ring, slot) / td_error_stddev;
    cumulative_count += sampling_rate * normalized_error * normalized_error;
    slots.resize(static_cast<size_t>(cumulative_count), slot);
  });
  return slots;
}

}  // namespace dqn
