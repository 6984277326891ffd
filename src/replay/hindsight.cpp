#include "replay/hindsight.h"

#include <algorithm>

namespace dqn {

HindsightRelabeler::HindsightRelabeler(const RingBuffer& ring, const Spec& spec, uint64_t seed)
    : ring_(ring),
      frame_count_(spec.frames),
      frame_bytes_(spec.observation_bytes() / spec.frames),
      rng_(seed, "hindsight"),
      unlabelled_counts_(ring.env_count()) {
  const Goals goals = spec.goals.value_or(Goals());
  achieved_offset_ = spec.get_byte_offset(goals.achieved);
  desired_offset_ = spec.get_byte_offset(goals.desired);
  goal_bytes_ = spec.get_byte_offset(goals.achieved + goals.fields) - achieved_offset_;
  reports_termination_ = goals.tell_termination;
  labels_.reserve(ring.slot_count() * kGoalCount);
}

void HindsightRelabeler::add() {
  labels_.resize(ring_.used_slot_count() * kGoalCount);
  const int64_t row = ring_.get_previous_slot(ring_.head());
  std::fill_n(&labels_[row * kGoalCount], ring_.env_count() * kGoalCount, Label());
  for (int64_t env = 0; env < ring_.env_count(); ++env)
    unlabelled_counts_[env] += ring_.is_skipped(row + env) ? 0 : 1;
}

void HindsightRelabeler::relabel(const GoalRewardFunction& compute_rewards) {
  const int64_t max_segment_length =
      std::clamp<int64_t>(ring_.capacity() / ring_.env_count() / 2, 1, GoalQuery::kMaxSteps);
  for (int64_t env = 0; env < ring_.env_count(); ++env) {
    const bool has_ended = ring_.ends_episode(ring_.get_previous_slot(ring_.head() + env));
    if (unlabelled_counts_[env] >= (has_ended ? 1 : max_segment_length))
      relabel_segment(env, compute_rewards);
  }
}

// As in GoalQuery, steps are identified by their age; 0 is the latest.
void HindsightRelabeler::relabel_segment(int64_t env, const GoalRewardFunction& compute_rewards) {
  const int64_t step_count = std::exchange(unlabelled_counts_[env], 0);
  // Stratified sample of goal steps. The last is always age 0, so every step has at least one goal.
  std::array<int64_t, kGoalCount> goal_ages{};
  for (int64_t k = 0; k + 1 < kGoalCount; ++k)
    goal_ages[k] = ((kGoalCount - 1 - k) * step_count + rng_.uniform_int(step_count)) / kGoalCount;
  queries_.clear();
  for (int64_t step_age = 0; step_age < step_count; ++step_age) {
    queries_.insert(queries_.end(), {{step_age, GoalQuery::kOriginalGoal}, {step_age, step_age}});
    for (const int64_t goal_age : goal_ages) {
      if (goal_age <= step_age) queries_.push_back({step_age, goal_age});
    }
  }
  goal_rewards_.resize(queries_.size());
  compute_rewards(env, queries_, goal_rewards_);

  auto result = goal_rewards_.begin();
  for (int64_t step_age = 0, slot = ring_.head() + env; step_age < step_count; ++step_age) {
    slot = ring_.get_previous_slot(slot);
    const GoalReward original = *result++;
    const double success_reward = result++->reward;  // if the achieved goal were the desired one
    const bool terminated = ring_.terminates(slot);
    const bool is_success = original.reward == success_reward;
    success_count_ += is_success ? 1 : 0;
    terminal_success_count_ += is_success && terminated ? 1 : 0;
    rewarded_failure_count_ += !is_success && ring_.reward(slot) > 0 ? 1 : 0;
    // Reward terms outside compute_reward, such as a collision penalty, apply under every goal.
    const double extra_reward = ring_.stored_reward(slot) - ring_.to_stored_reward(original.reward);
    for (int64_t k = 0; k < kGoalCount; ++k) {
      if (goal_ages.at(k) > step_age) continue;
      const GoalReward relabelled = *result++;
      int termination_flags =
          relabelled.terminated != 0 || (terminated && original.terminated == 0) ? kAlways : 0;
      if (!reports_termination_) {
        termination_flags = relabelled.reward == success_reward ? kIfGoalsTerminal : 0;
        if (terminated) termination_flags |= is_success ? kUnlessGoalsTerminal : kAlways;
      }
      labels_[slot * kGoalCount + k] = {
          .reward = ring_.to_stored_reward(
              (ring_.to_stored_reward(relabelled.reward) + extra_reward) * ring_.reward_scale()),
          .goal_distance = static_cast<int16_t>(step_age - goal_ages.at(k)),
          .termination_flags = static_cast<int16_t>(termination_flags)};
    }
  }
}

std::optional<HindsightRelabeler::GoalView> HindsightRelabeler::sample_view(int64_t slot) {
  int64_t first_goal = 0;
  while (first_goal < kGoalCount && get_label(slot, first_goal).goal_distance < 0) ++first_goal;
  if (first_goal == kGoalCount || rng_.uniform() >= kRelabelledFraction) return std::nullopt;
  return GoalView(*this, first_goal + rng_.uniform_int(kGoalCount - first_goal));
}

void HindsightRelabeler::copy_goal(int64_t goal_slot, std::byte* observation) const {
  const std::byte* const goal = ring_.get_next_frame(goal_slot) + achieved_offset_;
  for (int64_t frame = 0; frame < frame_count_; ++frame, observation += frame_bytes_)
    std::memcpy(observation + desired_offset_, goal, goal_bytes_);
}

void HindsightRelabeler::set_goal_to_achieved(std::byte* observation) const {
  for (int64_t frame = 0; frame < frame_count_; ++frame, observation += frame_bytes_)
    std::memcpy(observation + desired_offset_, observation + achieved_offset_, goal_bytes_);
}

void HindsightRelabeler::visit(StateVisitor& state) {
  labels_.resize(ring_.used_slot_count() * kGoalCount);
  state.array("labels", std::as_writable_bytes(std::span(labels_)));
  state.visit_indices("pending", unlabelled_counts_, 0,
                      std::min(GoalQuery::kMaxSteps, ring_.size()) + 1);
  state.visit_count("successes", success_count_);
  state.visit_count("ending_successes", terminal_success_count_);
  state.visit_count("paid_misses", rewarded_failure_count_);
  state.visit_component("random", rng_);
  for (int64_t i = 0; state.restoring() && i < std::ssize(labels_); ++i) {
    const int64_t slot = i / kGoalCount;
    const int64_t distance = labels_[i].goal_distance;
    if (distance < 0 || !ring_.has_transition(slot)) continue;
    // A slot's valid labels must form a suffix of its kGoalCount labels.
    const bool is_suffix = (i + 1) % kGoalCount == 0 || labels_[i + 1].goal_distance >= 0;
    state.require(is_suffix && ring_.has_transition(get_future_slot(slot, distance)), "labels");
  }
}

}  // namespace dqn
