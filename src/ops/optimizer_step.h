#pragma once

#include <span>
#include <vector>

#include "config/config.h"
#include "ops/backend.h"

namespace dqn {

constexpr double kAdamBeta1 = 0.9;
constexpr double kAdamBeta2 = 0.999;

// See kernels/optimizer_step.h for the equations.
struct StepSettings {
  OptimizerKind kind = OptimizerKind::adam;
  double learning_rate = 0;
  double epsilon = 0;
  double clip_norm = 0;  // 0 for no clipping
  double tau = 0;        // 0 for no target update
  // beta^t, where t is the step count including this step.
  double beta1_power = 1;
  double beta2_power = 1;
  // If defined, {learning rate, step count} on the device, so a captured graph sees updates.
  Tensor schedule;

  void write_schedule(float* destination) const;  // writes the two floats of `schedule`
};

// Flat buffers, all with the layout of `weights`.
struct OptimizerBuffers {
  Tensor weights;
  std::vector<Tensor> parameters;  // views of the weights, in order
  Tensor target;                   // may be undefined if tau is 0
  Tensor first_moment;             // Adam and centered RMSProp only
  Tensor second_moment;            // undefined for SGD
  Tensor gradient;                 // stock path only; allocated on first use
};

// Clips the gradients by global norm, updates the weights, and applies the Polyak target update.
// Skips parameters whose gradient is undefined. Returns the norm before clipping.
Tensor step_optimizer(const Backend& backend, const StepSettings& settings,
                      OptimizerBuffers& buffers, std::span<const Tensor> gradients);

}  // namespace dqn
