#pragma once

#include <limits>

#include "agent/agent.h"
#include "replay/replay_buffer.h"

namespace dqn {

// Trains a learner for each of Config::members from one replay buffer. They take turns to act,
// since a learner that never acts does worse than the one whose data it shares
// (Ostrovski and others, 2021). Evaluation ranks them by their undiscounted return, and the worst
// are dropped, as in successive halving (Jamieson and Talwalkar, 2016).
class PopulationAgent final : public Agent {
 public:
  using MemberFactory = std::unique_ptr<Agent> (*)(const AgentContext&);
  PopulationAgent(const AgentContext& context, MemberFactory make_member);

  QFunction& policy() override { return members_[acting_index_].agent->policy(); }
  QFunction& evaluation_policy() override {
    return get_member(list_members().front()).evaluation_policy();
  }
  [[nodiscard]] const ReplayBuffer* replay() const override {
    return members_[acting_index_].agent->replay();
  }

  [[nodiscard]] std::vector<int64_t> list_members() const override;
  Agent& get_member(int64_t index) override { return *members_[index].agent; }
  void on_evaluation(std::span<const double> scores, double progress) override;

  void start_episodes(const Observations& first) override;
  void observe(std::span<const int64_t> actions, const Tensor& states, const Step& step,
               StepRange steps) override;
  void relabel_goals(EnvRunner& environments) override;

  [[nodiscard]] int64_t count_due_updates(StepRange steps) const override {
    return active_agents_.front()->count_due_updates(steps);
  }
  void update(double learning_rate, double progress) override;
  UpdateResult collect_results() override;
  void end_step(StepRange steps) override;
  void visit(StateVisitor& state) override;

 private:
  struct Member {
    std::unique_ptr<Agent> agent;  // null if the member does not suit the spec
    int64_t is_active = 0;
    double mean_score = 0;  // exponential moving average of its evaluations
    double max_score = -std::numeric_limits<double>::infinity();

    // The mean predicts its later policies, and the maximum is the one that it could export now.
    [[nodiscard]] double get_score() const { return mean_score + max_score; }
  };

  void collect_active_agents();
  void count_episodes(int64_t count);
  void start_next_turn();

  AgentContext context_;
  ReplayBuffer buffer_;
  std::vector<Member> members_;
  std::vector<Agent*> active_agents_;
  int64_t initial_member_count_ = 0;
  int64_t acting_index_ = 0;
  int64_t is_mid_episode_ = 0;  // 1 if the latest step ended no episode
  int64_t turn_episode_count_ = 0;
};

}  // namespace dqn
