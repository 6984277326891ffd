#pragma once

#include <cstdint>
#include <span>

#include "core/thread_pool.h"
#include "kernels/scratch.h"

namespace dqn::kernels {

constexpr float kLayerNormEpsilon = 1e-5F;
constexpr size_t kMaxDenseLayers = 65;
// Below this many multiply-adds, parallelizing a pass costs more than it saves.
constexpr int64_t kMinParallelWork = 400'000;

// y = weight * x + bias, then LayerNorm if `gain` is non-null, then ReLU if `relu`.
struct DenseLayer {
  int64_t input_size = 0;
  int64_t output_size = 0;
  bool relu = false;
  const float* weight = nullptr;  // [outputs, inputs], as in torch::nn::Linear
  const float* bias = nullptr;
  const float* gain = nullptr;
  const float* shift = nullptr;
  // Outputs of the backward pass; null in a frozen layer.
  float* weight_grad = nullptr;
  float* bias_grad = nullptr;
  float* gain_grad = nullptr;
  float* shift_grad = nullptr;
};

struct DenseStack {
  std::span<const DenseLayer> layers;
  int64_t batch_size = 0;
  bool bf16 = false;
  ThreadPool* thread_pool = nullptr;  // results do not depend on the thread count
  // [batch_size, first layer's output_size], or null: added to that layer's pre-activations.
  const float* addend = nullptr;
  float* addend_grad = nullptr;
  // The input, if it is unchanged until the backward pass; a wide input is then read in place.
  const float* persistent_input = nullptr;
};

// The number of floats that `dense_forward` saves for `dense_backward`.
int64_t get_dense_activation_size(const DenseStack& stack);

// Maps input[batch_size, input_size] to output[batch_size, output_size]. `activations` is null if
// no backward pass follows; otherwise it must be aligned like a ScratchBuffer.
void dense_forward(const DenseStack& stack, const float* input, float* output, float* activations);

// Writes the parameter gradients (adds to them if `accumulate`), and `input_grad` if non-null.
void dense_backward(const DenseStack& stack, float* activations, const float* output_grad,
                    float* input_grad, bool accumulate);

}  // namespace dqn::kernels
