#pragma once

#include <cstdint>

namespace dqn::kernels {

// Product of a dense layer's weights with one-hot inputs: a sum of the selected columns.
struct Lookup {
  int64_t input_size = 0;  // weights are [output_size, input_size]
  int64_t output_size = 0;
  int64_t batch_size = 0;
  int64_t index_count = 0;
  const int64_t* active_indices = nullptr;  // [batch_size, index_count]; -1 selects no column
};

// Writes sums[batch_size, output_size].
void lookup_forward(const Lookup& lookup, const float* weight, float* sums);
// Accumulates into the selected columns of `weight_grad`.
void lookup_backward(const Lookup& lookup, const float* sums_grad, float* weight_grad);

}  // namespace dqn::kernels
