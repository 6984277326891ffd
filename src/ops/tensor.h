#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <string_view>

#include "core/state.h"

namespace dqn {

using at::Tensor;

// Data pointer of a contiguous host tensor; null if it is undefined.
template <class T = float>
T* data(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  // data_ptr() without its checks, because an update calls this about 50 times.
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  auto* const start = static_cast<std::byte*>(impl.unsafe_storage().data_ptr().get());
  return reinterpret_cast<T*>(start + impl.storage_offset() * impl.dtype().itemsize());
}

// Uninitialized; bypasses the dispatcher.
inline Tensor make_host_tensor(at::IntArrayRef shape, at::ScalarType type = at::kFloat) {
  return at::detail::empty_cpu(shape, type);
}

Tensor make_index_tensor(std::span<const int64_t> values, at::Device device = at::kCPU);

// Whether autograd would record an operator on this tensor now.
inline bool needs_grad(const Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

// Visits a contiguous tensor on any device; skips an undefined one.
void visit_tensor(StateVisitor& state, std::string_view name, const Tensor& tensor);

}  // namespace dqn
