#pragma once

#include "ops/dense.h"

// Operators that reduce the outputs of a linear layer, [rows, groups * group_size], without storing
// them all. The layer has no LayerNorm, ReLU or noise, and its fused kernels always use fp32.
namespace dqn {

// [rows, group_size]: select_group of the layer's outputs, with group_indices[rows]. Fused, both
// passes multiply only the selected group's weights.
Tensor forward_selected_group(const Backend& backend,
                              const std::shared_ptr<const DenseWeights>& weights,
                              const Tensor& input, const Tensor& group_indices, int64_t group_size);

// [rows, groups]: compute_softmax_means of the layer's outputs, with support[group_size].
Tensor forward_softmax_means(const Backend& backend,
                             const std::shared_ptr<const DenseWeights>& weights,
                             const Tensor& input, const Tensor& support);

}  // namespace dqn
