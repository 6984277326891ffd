#pragma once

#include "env/batch.h"

namespace dqn {

// Forwards every call to another batch. A subclass overrides those that it changes.
class BatchWrapper : public Batch {
 public:
  explicit BatchWrapper(std::unique_ptr<Batch> inner) : inner_(std::move(inner)) {}

  [[nodiscard]] const Spec& spec() const override { return inner_->spec(); }
  [[nodiscard]] int64_t size() const override { return inner_->size(); }

  void reset(uint64_t seed, Observations& out) override { inner_->reset(seed, out); }
  void step(std::span<const int64_t> actions, Step& out) override { inner_->step(actions, out); }
  bool begin_step(std::span<const int64_t> actions) override { return inner_->begin_step(actions); }
  void compute_goal_rewards(int64_t env, std::span<const GoalQuery> queries,
                            std::span<GoalReward> out) override {
    inner_->compute_goal_rewards(env, queries, out);
  }
  bool select_baseline_actions(std::span<int64_t> actions) override {
    return inner_->select_baseline_actions(actions);
  }

  [[nodiscard]] std::optional<uint64_t> get_episode_seed(int64_t env) const override {
    return inner_->get_episode_seed(env);
  }
  void set_episode_seed(uint64_t seed) override { inner_->set_episode_seed(seed); }
  [[nodiscard]] std::span<const double> get_metrics(int64_t env) const override {
    return inner_->get_metrics(env);
  }

  bool visit(StateVisitor& state) override { return inner_->visit(state); }
  [[nodiscard]] std::string render() const override { return inner_->render(); }

 protected:
  [[nodiscard]] Batch& inner() const { return *inner_; }

 private:
  std::unique_ptr<Batch> inner_;
};

}  // namespace dqn
