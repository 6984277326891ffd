#pragma once

#include "agent/device_frames.h"
#include "agent/normalization/observation_normalizer.h"
#include "agent/normalization/return_normalizer.h"
#include "agent/updater.h"

namespace dqn {

// What the algorithms with a Q-network share: a learner, the average of its weights, and the
// normalization of observations and returns. A subclass supplies the targets and the batches.
class NetworkAgent : public Agent {
 public:
  QFunction& policy() override { return learner_.online(); }
  QFunction& evaluation_policy() override { return average_ ? *average_ : learner_.online(); }
  void on_weights_loaded() override;

  [[nodiscard]] int64_t count_due_updates(StepRange steps) const override;
  void update(double learning_rate, double progress) override;
  UpdateResult collect_results() override;
  void end_step(StepRange steps) override;
  void visit(StateVisitor& state) override;

 protected:
  NetworkAgent(const AgentContext& context, const TargetEstimatorFactory& make_estimator);

  // The subclass's constructor must call this once. `frames` is for batches that hold references.
  void set_source(ExperienceSource& source, DeviceFrames* frames = nullptr);
  // Adds a learner that trains on the same batches. Its networks, and any `frozen` one, share the
  // observation normalization.
  void add_learner(Learner& learner, Network* frozen = nullptr);
  // The buffer's rewards then follow the return normalization.
  void add_buffer(ReplayBuffer& buffer) { buffers_.push_back(&buffer); }

  // Before the first step: scales the first convolutions to `observations`.
  void initialize_inputs(const Tensor& observations);
  // Sets both normalizations from a whole log, and the next update of that of returns.
  void fit_normalizers(const RingBuffer& log, int64_t next_update_step);
  void apply_input_normalization();
  void update_return_normalization(const RingBuffer& ring, int64_t step,
                                   const HindsightRelabeler* hindsight);
  // Called with each new set of statistics, before the networks are rescaled.
  virtual void on_return_statistics(const RingBuffer& /*ring*/,
                                    const ReturnStatistics& /*statistics*/) {}

  [[nodiscard]] const AgentContext& context() const { return context_; }
  [[nodiscard]] Learner& learner() { return learner_; }
  // Each is null if the config disables it.
  [[nodiscard]] ObservationNormalizer* input_normalizer() const { return input_normalizer_.get(); }
  [[nodiscard]] ReturnNormalizer* return_normalizer() const { return return_normalizer_.get(); }

 private:
  void apply_return_normalization();

  AgentContext context_;
  Learner learner_;
  std::unique_ptr<Network> average_;
  std::unique_ptr<ObservationNormalizer> input_normalizer_;
  std::unique_ptr<ReturnNormalizer> return_normalizer_;
  std::vector<Network*> policy_copies_;  // the online network, its target network and its average
  std::vector<Network*> all_networks_;
  std::vector<ReplayBuffer*> buffers_;
  ExperienceSource* source_ = nullptr;
  DeviceFrames* device_frames_ = nullptr;
  // `learner_` comes last, so that the priorities and the reported loss are its own.
  std::vector<std::pair<Learner*, std::unique_ptr<Updater>>> updaters_;
};

}  // namespace dqn
