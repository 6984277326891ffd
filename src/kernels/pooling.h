#pragma once

#include <cstdint>

#include "core/thread_pool.h"

namespace dqn::kernels {

// 3x3 max pooling with stride 2 and padding 1, on [batch_size, height, width, channel_count].
struct Pooling {
  int64_t batch_size = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channel_count = 0;  // a multiple of 16
  ThreadPool* thread_pool = nullptr;

  [[nodiscard]] int64_t out_height() const { return (height + 1) / 2; }
  [[nodiscard]] int64_t out_width() const { return (width + 1) / 2; }
};

// `argmax_indices`, if non-null, receives the index of the first maximum in each window.
void pool_forward(const Pooling& pooling, const float* input, float* output,
                  uint8_t* argmax_indices);

void pool_backward(const Pooling& pooling, const uint8_t* argmax_indices, const float* output_grad,
                   float* input_grad);

}  // namespace dqn::kernels
