#pragma once

#include <span>

#include "ops/tensor.h"

// Parameters in one flat buffer, so that optimizer and target updates each take a single pass.
namespace dqn {

// Moves `tensors` into a new buffer, each aligned to a cache line, and returns it. Do not call
// `torch::load` or Module::to afterwards: they would detach the tensors from the buffer.
Tensor move_into_buffer(std::span<const Tensor> tensors, const at::TensorOptions& tensor_options);

// Returns one autograd leaf that spans `adjacent_tensors` and the padding between them.
Tensor make_spanning_leaf(std::span<const Tensor> adjacent_tensors);

// A view of `buffer` with the sizes, strides and storage offset of `parameter`.
inline Tensor view_like(const Tensor& buffer, const Tensor& parameter) {
  return buffer.as_strided(parameter.sizes(), parameter.strides(), parameter.storage_offset());
}

// Copies each gradient to its parameter's offset in `buffer`; an undefined one is written as zeros.
void gather_gradients(std::span<const Tensor> parameters, std::span<const Tensor> gradients,
                      const Tensor& buffer);

}  // namespace dqn
