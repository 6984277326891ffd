#pragma once

#include "agent/network_agent.h"
#include "agent/replay_tuner.h"

namespace dqn {

// An exploration method that has a learner of its own, trained on the agent's batches.
class ExplorationStrategy {
 public:
  virtual ~ExplorationStrategy() = default;

  [[nodiscard]] virtual Learner& learner() = 0;
  // A further network that sees observations but is not trained; may be null.
  [[nodiscard]] virtual Network* frozen_network() const = 0;
  virtual std::span<const int64_t> override_actions(std::span<const int64_t> actions,
                                                    const Observations& observations) = 0;
  virtual void observe(const Step& step) = 0;
  virtual void visit(StateVisitor& state) = 0;
};

// What the online algorithms share: the environments' steps go into a replay buffer, and the
// normalizers follow it.
class ReplayAgent : public NetworkAgent {
 public:
  void set_exploration(std::unique_ptr<ExplorationStrategy> exploration);

  [[nodiscard]] const ReplayBuffer* replay() const override { return &buffer_; }
  void start_episodes(const Observations& first) override;
  std::span<const int64_t> override_actions(const Actor& actor, std::span<const int64_t> actions,
                                            const Observations& observations) override;
  void observe(std::span<const int64_t> actions, const Tensor& states, const Step& step,
               StepRange steps) override;
  void relabel_goals(EnvRunner& environments) override;
  [[nodiscard]] int64_t count_due_updates(StepRange steps) const override;
  void visit(StateVisitor& state) override;

 protected:
  ReplayAgent(const AgentContext& context, const TargetEstimatorFactory& make_estimator);

  [[nodiscard]] ReplayBuffer& buffer() { return buffer_; }
  void set_source(ExperienceSource& source) {
    NetworkAgent::set_source(source, device_frames_.get());
  }
  // Called once, at the first observations and before any checkpoint is restored.
  virtual void on_first_reset() {}

 private:
  void on_return_statistics(const RingBuffer& ring, const ReturnStatistics& statistics) override {
    tuner_.update(ring, statistics, policy());
  }
  void add_observation_statistics(const Observations& observations);

  ReplayBuffer buffer_;
  ReplayTuner tuner_;
  std::unique_ptr<DeviceFrames> device_frames_;       // may be null
  std::unique_ptr<ExplorationStrategy> exploration_;  // null for epsilon-greedy alone
  std::vector<std::byte> relabelled_observation_;
  bool has_started_ = false;
};

}  // namespace dqn
