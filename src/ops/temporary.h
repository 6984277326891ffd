#pragma once

#include "ops/tensor.h"

namespace dqn {

// An uninitialized host tensor for a fused operator's result, from a thread-local pool of
// unreferenced tensors: allocation costs more than most of those operators.
Tensor make_temporary(at::IntArrayRef shape, at::ScalarType type = at::kFloat);

// A pooled tensor would keep its graph alive, so with `requires_grad` only its storage is shared.
inline Tensor make_result_tensor(at::IntArrayRef shape, bool requires_grad) {
  return requires_grad ? make_temporary(shape).variable_data() : make_temporary(shape);
}

// A one-tensor pool for one owner, with no size limit. Elements that were never written are zero.
class ReusableTensor {
 public:
  const Tensor& get(int64_t size);

 private:
  Tensor tensor_;
};

}  // namespace dqn
