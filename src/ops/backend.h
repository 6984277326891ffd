#pragma once

#include "core/thread_pool.h"
#include "ops/tensor.h"

namespace dqn {

class Accelerator;

// Device, dtype and kernel selection. Each operator is defined by a stock tensor expression and
// also has a fused kernel; only ops/ selects between the two.
struct Backend {
  bool fused = false;
  bool bf16 = false;
  ThreadPool* thread_pool = nullptr;  // Required if `fused`. Not owned; must outlive this Backend.
  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  Accelerator* accelerator = nullptr;  // Null on the CPU. Not owned; must outlive this Backend.

  [[nodiscard]] at::TensorOptions get_tensor_options() const {
    return at::TensorOptions(dtype).device(device);
  }

  [[nodiscard]] bool can_fuse(const Tensor& tensor) const {
    return fused && tensor.is_cpu() && tensor.scalar_type() == at::kFloat;
  }

  // For kernels without a backward pass: if a gradient is needed, the stock expression runs.
  template <class... Others>
  [[nodiscard]] bool can_fuse_without_grad(const Tensor& tensor, const Others&... others) const {
    return can_fuse(tensor) && !(needs_grad(tensor) || ... || needs_grad(others));
  }
};

}  // namespace dqn
