#pragma once

#include "config/config.h"
#include "ops/optimizer_step.h"

namespace dqn {

// Gradient clipping, the update rule and the target network's soft update, in one step.
//   Adam (Kingma and Ba, 2015): weight -= lr * m / (sqrt(v) + epsilon), on bias-corrected moments
//   Polyak (Lillicrap and others, 2016): target += tau * (weight - target)
class Optimizer {
 public:
  // `parameters` are views of `weights`. `target` has the same layout, or is undefined.
  Optimizer(const Backend& backend, const OptimizerConfig& config, Tensor weights,
            std::vector<Tensor> parameters, Tensor target)
      : backend_(backend),
        settings_{.kind = config.kind,
                  .epsilon = config.epsilon,
                  .tau = target.defined() ? config.tau : 0},
        buffers_{std::move(weights), std::move(parameters), std::move(target)} {
    const auto make_zeros = [&] { return buffers_.weights.new_zeros(buffers_.weights.sizes()); };
    if (settings_.kind == OptimizerKind::sgd) return;
    if (settings_.kind != OptimizerKind::rmsprop) buffers_.first_moment = make_zeros();
    buffers_.second_moment = make_zeros();
  }

  // Advances Adam's bias correction and sets the learning rate of the next step.
  void begin_step(double learning_rate) {
    settings_.learning_rate = learning_rate;
    if (settings_.kind != OptimizerKind::adam) return;
    // A negligible power is flushed to 0 to avoid denormal arithmetic.
    const auto decay = [](double& power, double beta) { power = power < 1e-20 ? 0 : power * beta; };
    decay(settings_.beta1_power, kAdamBeta1);
    decay(settings_.beta2_power, kAdamBeta2);
  }

  // Takes one gradient per parameter (undefined if frozen). Returns the norm before clipping.
  Tensor step(std::span<const Tensor> gradients) {
    return step_optimizer(backend_, settings_, buffers_, gradients);
  }

  // For a captured graph: the host writes the two scalars that vary per step, and the step reads
  // them from `schedule`, on the device.
  void set_device_schedule(Tensor schedule) { settings_.schedule = std::move(schedule); }
  void write_schedule(float* destination) const { settings_.write_schedule(destination); }

  void set_clip_norm(double clip_norm) { settings_.clip_norm = clip_norm; }

  void visit(StateVisitor& visitor) {
    visit_tensor(visitor, "first_moment", buffers_.first_moment);
    visit_tensor(visitor, "second_moment", buffers_.second_moment);
    visitor.value("beta1_power", settings_.beta1_power);
    visitor.value("beta2_power", settings_.beta2_power);
  }

 private:
  Backend backend_;
  StepSettings settings_;
  OptimizerBuffers buffers_;
};

}  // namespace dqn
