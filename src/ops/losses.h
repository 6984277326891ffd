#pragma once

#include "kernels/losses.h"
#include "ops/backend.h"

namespace dqn {

struct Loss {
  Tensor mean;       // a scalar, differentiable with respect to the outputs
  Tensor td_errors;  // [rows], unweighted: see kernels/losses.h
};

// The mean over rows of weight[row] * loss(selected group of outputs[row], target[row]), with
// outputs[rows, groups * size] and target[rows, size]; `weight` may be undefined. With
// group_indices[rows, branches], the selected groups are averaged. kernels/losses.h has the rest.
Loss compute_selected_action_loss(const Backend& backend, kernels::LossKind kind, double threshold,
                                  const Tensor& outputs, const Tensor& group_indices,
                                  const Tensor& target, const Tensor& weight,
                                  double mean_threshold = 0, const Tensor& levels = {},
                                  int64_t tail_count = 0);

}  // namespace dqn
