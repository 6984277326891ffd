#pragma once

#include <cstdint>

#include "kernels/rows.h"

namespace dqn::kernels {

enum class LossKind : uint8_t { huber, squared, cross_entropy, quantile_huber };

// The weighted mean over rows of a loss between each row's selected group and its target.
struct SelectedActionLoss {
  LossKind kind = LossKind::huber;
  float threshold = 1;  // delta of the Huber and quantile Huber losses
  // If positive, a Huber loss with this threshold fits the quantiles' mean to the target's mean,
  // and the quantile loss fits only their offsets from that mean.
  float mean_threshold = 0;
  // [group_size]: the level of each quantile, or null for (i + 1/2) / group_size.
  const float* levels = nullptr;
  // 0, or 2 with a mean_threshold. Quantiles 0 and 1 are then the lowest and highest of those in
  // the mean, and the last two are tails at more extreme levels. A tail has only the quantile loss,
  // against targets [2, group_size), and the same weight as the mean, whose noise would otherwise
  // dominate. Its targets are clamped at quantile 0 or 1, which covers unresolvably rare outcomes.
  int64_t tail_count = 0;
  GroupedShape shape;
  const float* outputs = nullptr;
  const int64_t* group_indices = nullptr;  // [rows, branches]
  int64_t branch_count = 1;                // see ops/losses.h
  const float* target = nullptr;           // [rows, size]
  const float* weight = nullptr;           // [rows], or null
};

// Returns the loss. Writes its derivative to `gradient`, shaped like `outputs`, and to `td_error`
// each row's absolute TD error or, for a distribution, its KL divergence or quantile loss.
float compute_selected_action_loss(const SelectedActionLoss& loss, float* gradient,
                                   float* td_error);

}  // namespace dqn::kernels
