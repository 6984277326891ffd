#pragma once

#include "kernels/dense_stack.h"

// A linear layer whose outputs are groups of `group_size`, one per action, without ever storing the
// outputs of all groups. ops/grouped_linear.h gives the tensor expressions.
namespace dqn::kernels {

struct GroupedLinear {
  DenseLayer layer;  // without LayerNorm or ReLU
  int64_t group_size = 1;
  int64_t batch_size = 0;
  const float* input = nullptr;       // [batch_size, layer.input_size]
  ThreadPool* thread_pool = nullptr;  // results do not depend on the thread count
};

// output[batch_size, group_size]: the outputs of group group_indices[row] for each row.
void selected_group_forward(const GroupedLinear& linear, const int64_t* group_indices,
                            float* output);

// Writes the layer's gradients, which are 0 for an unselected group, and `input_grad`. Each is
// skipped if null.
void selected_group_backward(const GroupedLinear& linear, const int64_t* group_indices,
                             const float* output_grad, float* input_grad);

// means[batch_size, groups]: the mean of support[group_size] under each group's softmax.
void compute_linear_softmax_means(const GroupedLinear& linear, const float* support, float* means);

}  // namespace dqn::kernels
