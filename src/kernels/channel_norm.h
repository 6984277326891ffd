#pragma once

#include <cstdint>

#include "core/thread_pool.h"

namespace dqn::kernels {

// LayerNorm over the channels of each pixel, then a ReLU, on [pixel_count, channel_count].
struct ChannelNorm {
  int64_t pixel_count = 0;
  int64_t channel_count = 0;  // a multiple of 16
  const float* input = nullptr;
  const float* gain = nullptr;
  const float* shift = nullptr;
  ThreadPool* thread_pool = nullptr;  // results do not depend on the thread count
};

// Writes each pixel's mean and 1 / stddev to moments[2, pixel_count], for the backward pass.
void channel_norm_forward(const ChannelNorm& norm, float* output, float* moments);

struct ChannelNormGradients {
  const float* moments = nullptr;
  const float* output_grad = nullptr;
  float* input_grad = nullptr;  // this and the next two are overwritten
  float* gain_grad = nullptr;
  float* shift_grad = nullptr;
};

void channel_norm_backward(const ChannelNorm& norm, const ChannelNormGradients& gradients);

}  // namespace dqn::kernels
