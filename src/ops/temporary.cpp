#include "ops/temporary.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <vector>

namespace dqn {
namespace {

constexpr size_t kMaxPooledTensors = 48;
constexpr size_t kMaxPooledBytes = size_t{64} << 20;

// The previous user may have kept a view, reshaped it in place, or added it to an autograd graph.
bool is_reusable(const c10::TensorImpl& tensor, at::IntArrayRef shape, at::ScalarType type) {
  return tensor.sizes() == shape && tensor.dtype() == type && tensor.autograd_meta() == nullptr &&
         tensor.unsafe_storage().use_count() == 1 && tensor.is_contiguous();
}

}  // namespace

Tensor make_temporary(at::IntArrayRef shape, at::ScalarType type) {
  thread_local std::vector<Tensor> thread_local_pool;
  std::vector<Tensor>& tensors = thread_local_pool;  // avoids a TLS lookup per access
  const int64_t element_count = c10::multiply_integers(shape);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const c10::TensorImpl& candidate = *tensors[i].unsafeGetTensorImpl();
    if (candidate.numel() != element_count || tensors[i].use_count() > 1 ||
        !is_reusable(candidate, shape, type))
      continue;
    // Transpose heuristic: frequently used tensors move ahead of stale shapes from an evaluation.
    if (i == 0) return tensors[i];
    std::swap(tensors[i], tensors[i - 1]);
    return tensors[i - 1];
  }
  Tensor tensor = make_host_tensor(shape, type);
  if (tensor.nbytes() > kMaxPooledBytes / 4) return tensor;
  size_t total_bytes = tensor.nbytes();
  for (const Tensor& pooled : tensors) total_bytes += pooled.nbytes();
  if (tensors.size() == kMaxPooledTensors || total_bytes > kMaxPooledBytes) tensors.clear();
  tensors.push_back(tensor);
  return tensor;
}

const Tensor& ReusableTensor::get(int64_t size) {
  if (tensor_.use_count() != 1 || !tensor_.defined() ||
      !is_reusable(*tensor_.unsafeGetTensorImpl(), {size}, at::kFloat) || tensor_._version() != 0) {
    tensor_ = make_host_tensor({size});
    std::fill_n(data(tensor_), size, 0.0F);
  }
  return tensor_;
}

}  // namespace dqn
