#pragma once

#include "agent/optimizer.h"
#include "agent/target_estimator.h"
#include "core/communicator.h"
#include "ops/gradients.h"

namespace dqn {

// Every rank receives the root rank's initial weights.
std::unique_ptr<Network> make_initial_network(const Backend& backend, const LearnerConfig& config,
                                              const Spec& spec, Communicator& ranks,
                                              std::shared_ptr<Head> head = {});

// The online network and its update. Batches are on the device; no value is read on the host.
// Learners with separate thread pools may update concurrently, each on any one thread at a time.
class Learner {
 public:
  Learner(const Backend& backend, const LearnerConfig& config, const Spec& spec,
          Communicator& ranks = Communicator::single_process(),
          const TargetEstimatorFactory& make_estimator = make_target_network,
          std::shared_ptr<Head> head = {});

  // A further term of the loss, from the online network's outputs on the batch.
  using Penalty = std::function<Tensor(const Head&, const Tensor& outputs, const Transitions&,
                                       const ScaledHyperparameters&)>;
  void set_penalty(Penalty penalty) { penalty_ = std::move(penalty); }

  [[nodiscard]] Network& online() const { return *online_; }
  [[nodiscard]] TargetEstimator& target_estimator() const { return *estimator_; }
  [[nodiscard]] Optimizer& optimizer() { return optimizer_; }

  // The loss of `batch`, with an autograd graph to the online network's leaves.
  Loss compute_loss(const Transitions& batch);
  // Gradient of the loss, averaged over ranks, per leaf; undefined for a frozen leaf.
  std::vector<Tensor> compute_gradients(const Loss& loss);

  struct UpdateOutput {
    Loss loss;
    Tensor gradient_norm;
  };
  // Computes the loss and gradients, then steps the optimizer. Call `begin_step` on it first.
  UpdateOutput update(const Transitions& batch);

  // Rescales the hyperparameters to `statistics`. Returns whether any of them changed.
  bool set_reward_statistics(const RewardStatistics& statistics);

  void visit(StateVisitor& visitor);

 private:
  [[nodiscard]] bool should_overlap_passes() const;

  Backend backend_;
  LearnerConfig config_;
  Communicator& ranks_;
  std::unique_ptr<Network> online_;
  double multiply_add_count_;  // multiply-adds of one pass
  Penalty penalty_;            // may be empty
  std::unique_ptr<TargetEstimator> estimator_;
  ScaledHyperparameters hyperparameters_;
  GradientEngine gradient_engine_;
  Optimizer optimizer_;
  Random noise_rng_;
  Tensor rank_weight_;       // 1 / rank count
  Tensor reduced_gradient_;  // Flat buffer for the all-reduce.
};

}  // namespace dqn
