#pragma once

#include "replay/ring_buffer.h"

namespace dqn {

// Hindsight experience replay (Andrychowicz and others, 2017). At the end of an episode, or of a
// segment of a long one, kGoalCount of its steps are sampled as goals, and the environment computes
// the rewards of all steps up to each. Thus the steps of an n-step return or a sequence share one
// goal, and sampling never waits for the environment.
class HindsightRelabeler {
  // Without compute_terminated, are_goals_terminal() is inferred from the original transitions.
  enum TerminationFlag : int16_t { kAlways = 1, kIfGoalsTerminal = 2, kUnlessGoalsTerminal = 4 };
  struct Label {
    float reward = 0;            // scaled as by RingBuffer::to_stored_reward
    int16_t goal_distance = -1;  // steps until the goal's step; -1 if the label is invalid
    int16_t termination_flags = 0;
  };

 public:
  // On average half of these apply to a step, which matches the paper's k = 4.
  static constexpr int64_t kGoalCount = 8;
  static constexpr double kRelabelledFraction = 0.8;
  static constexpr int64_t kBytesPerSlot = sizeof(Label) * kGoalCount;

  using GoalRewardFunction =
      std::function<void(int64_t env, std::span<const GoalQuery>, std::span<GoalReward>)>;

  // The ring buffer's steps under one goal index. Only steps up to the goal's step have a label,
  // and the episode counts as truncated there.
  class GoalView {
   public:
    GoalView(const HindsightRelabeler& relabeler, int64_t goal_index)
        : relabeler_(relabeler), goal_index_(goal_index) {}

    [[nodiscard]] bool has_label(int64_t slot) const {
      return relabeler_.ring_.has_transition(slot) && get_label(slot).goal_distance >= 0;
    }
    [[nodiscard]] float stored_reward(int64_t slot) const { return get_label(slot).reward; }
    [[nodiscard]] bool terminates(int64_t slot) const {
      const int flag = relabeler_.are_goals_terminal() ? kIfGoalsTerminal : kUnlessGoalsTerminal;
      return (get_label(slot).termination_flags & (kAlways | flag)) != 0;
    }
    [[nodiscard]] bool ends_episode(int64_t slot) const {
      return get_label(slot).goal_distance <= 0;
    }
    // Overwrites the desired goal in each frame of `observation` with the goal of `slot`.
    void write_goal(int64_t slot, std::byte* observation) const {
      relabeler_.copy_goal(relabeler_.get_future_slot(slot, get_label(slot).goal_distance),
                           observation);
    }

   private:
    const Label& get_label(int64_t slot) const { return relabeler_.get_label(slot, goal_index_); }

    const HindsightRelabeler& relabeler_;
    int64_t goal_index_;
  };

  HindsightRelabeler(const RingBuffer& ring, const Spec& spec, uint64_t seed);  // needs spec.goals

  // Call after RingBuffer::start. The interrupted episodes keep only their original goals.
  void start() { std::ranges::fill(unlabelled_counts_, 0); }
  // Call both in this order after each RingBuffer::add, before the environments step or reset.
  void add();
  void relabel(const GoalRewardFunction& compute_rewards);

  // Returns nullopt if the step keeps its original goal.
  std::optional<GoalView> sample_view(int64_t slot);

  void set_goal_to_achieved(std::byte* observation) const;

  void visit(StateVisitor& state);

 private:
  // Before the first success, assume that reaching a goal terminates, which keeps Q-values small,
  // unless a failed step had reward > 0: termination would then forfeit future rewards.
  [[nodiscard]] bool are_goals_terminal() const {
    return success_count_ > 0 ? terminal_success_count_ == success_count_
                              : rewarded_failure_count_ == 0;
  }
  void relabel_segment(int64_t env, const GoalRewardFunction& compute_rewards);
  // Writes the goal that the step in `goal_slot` achieved to each frame of `observation`.
  void copy_goal(int64_t goal_slot, std::byte* observation) const;
  const Label& get_label(int64_t slot, int64_t goal_index) const {
    return labels_[slot * kGoalCount + goal_index];
  }
  [[nodiscard]] int64_t get_future_slot(int64_t slot, int64_t step_count) const {
    return (slot + step_count * ring_.env_count()) % ring_.slot_count();
  }

  const RingBuffer& ring_;
  int64_t frame_count_;
  int64_t frame_bytes_;
  int64_t achieved_offset_;  // in bytes within a frame, as is desired_offset_
  int64_t desired_offset_;
  int64_t goal_bytes_;
  bool reports_termination_;
  Random rng_;
  std::vector<Label> labels_;  // [slots in use, kGoalCount], with the nearest goal first
  std::vector<int64_t> unlabelled_counts_;  // per environment: its latest steps without labels
  int64_t success_count_ = 0;               // steps that reached their original goal
  int64_t terminal_success_count_ = 0;
  int64_t rewarded_failure_count_ = 0;  // steps that did not, and had reward > 0
  std::vector<GoalQuery> queries_;
  std::vector<GoalReward> goal_rewards_;
};

}  // namespace dqn
