#include "ops/flat.h"

#include <ATen/ops/zeros.h>

namespace dqn {
namespace {

int64_t round_up_to_cache_line(int64_t float_count) {
  return (float_count + 15) / 16 * 16;
}

}  // namespace

Tensor move_into_buffer(std::span<const Tensor> tensors, const at::TensorOptions& tensor_options) {
  int64_t size = 0;
  for (const Tensor& tensor : tensors) size += round_up_to_cache_line(tensor.numel());
  Tensor buffer = at::zeros({size}, tensor_options);
  for (int64_t offset = 0; const Tensor& tensor : tensors) {
    tensor.set_data(
        buffer.narrow(0, offset, tensor.numel()).view(tensor.sizes()).copy_(tensor.detach()));
    offset += round_up_to_cache_line(tensor.numel());
  }
  return buffer;
}

Tensor make_spanning_leaf(std::span<const Tensor> adjacent_tensors) {
  const Tensor& first = adjacent_tensors.front();
  int64_t size = 0;
  for (const Tensor& tensor : adjacent_tensors) {
    TORCH_CHECK(
        tensor.is_alias_of(first) && tensor.storage_offset() == first.storage_offset() + size,
        "leaf tensors must be adjacent in one buffer: expected storage offset ",
        first.storage_offset() + size, ", got ", tensor.storage_offset());
    size += round_up_to_cache_line(tensor.numel());
  }
  return first.detach().as_strided({size}, {1}).variable_data().requires_grad_();
}

void gather_gradients(std::span<const Tensor> parameters, std::span<const Tensor> gradients,
                      const Tensor& buffer) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor view = view_like(buffer, parameters[i]);
    gradients[i].defined() ? view.copy_(gradients[i]) : view.zero_();
  }
}

}  // namespace dqn
