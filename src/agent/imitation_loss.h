#pragma once

#include "ops/losses.h"

namespace dqn {

// The mean over a batch of weight * (logsumexp(scores) - the score of the action taken), which is
// the cross-entropy of taking that action. An action's branches count equally. `weight` may be
// undefined.
inline Tensor compute_imitation_loss(const Backend& backend, const Tensor& scores,
                                     const Tensor& action, const Tensor& weight) {
  const Tensor columns = action.view({scores.size(0), -1});
  const Tensor one_hot = scores.new_zeros(scores.sizes())
                             .scatter_(1, columns, 1 / static_cast<double>(columns.size(1)));
  return compute_selected_action_loss(backend, kernels::LossKind::cross_entropy, 1, scores,
                                      action.new_zeros({scores.size(0)}), one_hot, weight)
      .mean;
}

}  // namespace dqn
