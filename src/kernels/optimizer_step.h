#pragma once

#include <cstdint>
#include <span>

#include "core/thread_pool.h"

namespace dqn::kernels {

// One step of Adam, RMSProp or SGD, selected by which moments are non-null. lr is learning_rate.
//   g = gradient, scaled down to a norm of at most clip_norm
//   m = beta1 m + (1 - beta1) g, or g without a first moment
//   v = beta2 v + (1 - beta2) g^2
//   weight -= lr m / (bias_correction sqrt(v) + epsilon), or lr m without a second moment
//   if centered: weight -= lr g / sqrt(v - m^2 + epsilon) instead
//   target += tau (weight - target)
struct StepRule {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double bias_correction = 1;
  double epsilon = 0;
  double clip_norm = 0;   // 0: no clipping
  bool centered = false;  // needs both moments
  double tau = 0;         // 0: no target update
};

// The gradient of weights [begin, end); `values` is null if they are frozen.
struct GradientSegment {
  int64_t begin = 0;
  int64_t end = 0;
  const float* values = nullptr;
};

struct StepBuffers {
  int64_t size = 0;
  float* weights = nullptr;
  std::span<const GradientSegment> gradient;  // sorted; gaps are padding
  float* first_moment = nullptr;              // may be null; requires second_moment
  float* second_moment = nullptr;             // may be null
  float* target = nullptr;
};

// Returns the gradient norm before clipping. Independent of the thread count and the segmentation.
float step_optimizer(const StepRule& rule, const StepBuffers& buffers, ThreadPool& thread_pool);

}  // namespace dqn::kernels
