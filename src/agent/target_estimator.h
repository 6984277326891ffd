#pragma once

#include <functional>
#include <memory>

#include "net/network.h"
#include "replay/transitions.h"

namespace dqn {

// Computes the regression targets for the online network.
class TargetEstimator {
 public:
  virtual ~TargetEstimator() = default;

  // Returns [batch, atoms]. Runs without autograd, possibly concurrently with the online pass.
  virtual Tensor compute_targets(const Transitions& batch,
                                 const ScaledHyperparameters& hyperparameters) = 0;
  [[nodiscard]] virtual int forward_pass_count() const = 0;

  // The target network, or null if there is none.
  [[nodiscard]] virtual Network* target_network() const { return nullptr; }
  virtual void visit(StateVisitor& /*state*/) {}
};

using TargetEstimatorFactory = std::function<std::unique_ptr<TargetEstimator>(
    const Backend&, const LearnerConfig&, const Spec&, Network& online)>;

std::unique_ptr<TargetEstimator> make_target_network(const Backend& backend,
                                                     const LearnerConfig& config, const Spec& spec,
                                                     Network& online);

}  // namespace dqn
