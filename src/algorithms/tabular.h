#pragma once

#include <algorithm>

#include "agent/agent.h"
#include "net/q_table.h"

namespace dqn {

// Q-learning (Watkins, 1989), in which each transition moves one entry, once:
// Q(s, a) += lr * td_error, where td_error = r + gamma * max Q(s', .) - Q(s, a)
class TabularAgent final : public Agent {
 public:
  explicit TabularAgent(const AgentContext& context)
      : table_(context.backend, context.config.learner.network.table_bins, context.spec),
        gamma_(context.config.replay.gamma),
        warmup_(context.config.agent.warmup),
        rows_(context.config.env.count),
        transitions_(rows_.size()) {}

  QFunction& policy() override { return table_; }

  void start_episodes(const Observations& first) override {
    for (int64_t env = 0; env < std::ssize(rows_); ++env) rows_[env] = find_row(first, env);
  }

  void observe(std::span<const int64_t> actions, const Tensor& /*states*/, const Step& step,
               StepRange /*steps*/) override {
    for (int64_t env = 0; env < std::ssize(rows_); ++env) {
      transitions_[env] = {rows_[env], actions[env], step.outcomes[env],
                           find_row(step.has_ended(env) ? step.last : step.next, env)};
    }
    start_episodes(step.next);
  }

  [[nodiscard]] int64_t count_due_updates(StepRange steps) const override {
    return steps.after > warmup_ ? 1 : 0;
  }

  void update(double learning_rate, double /*progress*/) override {
    double squared_error = 0;
    for (const auto& [row, action, outcome, next_row] : transitions_) {
      const double next_value = outcome.terminated ? 0 : std::ranges::max(table_.get_row(next_row));
      float& value = table_.get_row(row)[action];
      const double td_error = outcome.reward + gamma_ * next_value - value;
      value += static_cast<float>(learning_rate * td_error);
      squared_error += td_error * td_error;
    }
    result_.loss += squared_error / static_cast<double>(transitions_.size());
  }

  UpdateResult collect_results() override { return std::exchange(result_, {}); }

  void visit(StateVisitor& state) override {
    state.visit_component("online", table_);
    state.visit_indices("rows", rows_, 0, table_.row_count());
  }

 private:
  struct Transition {
    int64_t row = 0;
    int64_t action = 0;
    Outcome outcome;
    int64_t next_row = 0;
  };

  [[nodiscard]] int64_t find_row(const Observations& observations, int64_t env) const {
    return table_.get_row_index(reinterpret_cast<const float*>(observations.bytes(env)));
  }

  QTable table_;
  double gamma_;
  int64_t warmup_;
  std::vector<int64_t> rows_;  // of the observations that await their actions
  std::vector<Transition> transitions_;
  UpdateResult result_;
};

}  // namespace dqn
