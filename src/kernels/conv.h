#pragma once

#include <cstdint>

#include "core/thread_pool.h"

namespace dqn::kernels {

// Convolution with a square kernel and an optional ReLU, on channels-last images. output_channels
// must be a multiple of 16, and so must input_channels if the input gradient is required.
struct ConvShape {
  int64_t height = 0;
  int64_t width = 0;
  int64_t input_channels = 0;
  int64_t output_channels = 0;
  int64_t kernel_size = 0;
  int64_t stride = 1;
  int64_t padding = 0;
  bool relu = false;

  [[nodiscard]] int64_t out_height() const {
    return (height + 2 * padding - kernel_size) / stride + 1;
  }
  [[nodiscard]] int64_t out_width() const {
    return (width + 2 * padding - kernel_size) / stride + 1;
  }
  [[nodiscard]] int64_t out_size() const { return out_height() * out_width() * output_channels; }
  // The number of inputs in one output's receptive field.
  [[nodiscard]] int64_t patch_size() const { return kernel_size * kernel_size * input_channels; }
};

struct Conv {
  ConvShape shape;
  int64_t batch_size = 0;
  // Exactly one input is non-null. If `is_planar`, each sample is [channels, height, width].
  const float* float_input = nullptr;
  const uint8_t* byte_input = nullptr;
  bool is_planar = false;
  float input_scale = 1;
  const float* weight = nullptr;  // [outputs, channels, kernel, kernel], as in torch::nn::Conv2d
  const float* bias = nullptr;
  bool bf16 = false;
  ThreadPool* thread_pool = nullptr;  // results do not depend on the thread count
};

void conv_forward(const Conv& conv, float* output);

struct ConvGradients {
  const float* output = nullptr;  // of the forward pass
  const float* output_grad = nullptr;
  float* weight_grad = nullptr;  // this and the next two are overwritten
  float* bias_grad = nullptr;
  float* input_grad = nullptr;  // channels last; may be null
};

void conv_backward(const Conv& conv, const ConvGradients& gradients);

}  // namespace dqn::kernels
