#include "ops/losses.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/huber_loss.h>
#include <ATen/ops/mse_loss.h>

#include "ops/autograd.h"
#include "ops/rows.h"
#include "ops/temporary.h"

namespace dqn {
namespace {

// [rows]: summed over quantiles[rows, m] at levels[m], averaged over target[rows, n].
Tensor compute_quantile_loss(const Tensor& quantiles, const Tensor& levels, const Tensor& target,
                             double threshold) {
  const Tensor outputs = quantiles.unsqueeze(2).expand({-1, -1, target.size(1)});
  const Tensor targets = target.unsqueeze(1).expand({-1, quantiles.size(1), -1});
  const Tensor asymmetric_weight =
      (levels.unsqueeze(1) - (outputs > targets).to(target.dtype())).abs();
  const Tensor huber = at::huber_loss(outputs, targets, at::Reduction::None, threshold);
  return (asymmetric_weight * huber).mean(2).sum(1) / threshold;
}

// Returns the loss and the TD error of each row; kernels/losses.h describes the parameters.
std::pair<Tensor, Tensor> compute_quantile_losses(const Tensor& selected, const Tensor& target,
                                                  double threshold, double mean_threshold,
                                                  Tensor levels, int64_t tail_count) {
  const int64_t size = target.size(1) - tail_count;
  if (!levels.defined()) levels = (at::arange(size, target.options()) + 0.5) / size;
  const Tensor quantiles = selected.narrow(1, 0, size);
  const Tensor inner_target = target.narrow(1, 0, size);
  const Tensor mean = quantiles.mean(1, /*keepdim=*/true);
  Tensor loss =
      compute_quantile_loss(mean_threshold > 0 ? quantiles - (mean - mean.detach()) : quantiles,
                            levels.narrow(0, 0, size), inner_target, threshold);
  if (mean_threshold == 0) return {loss, loss.detach()};
  for (int64_t tail = 0; tail < tail_count; ++tail) {
    const Tensor level = levels.narrow(0, size + tail, 1);
    const Tensor targets = target.narrow(1, tail_count, size);
    const Tensor bound = selected.narrow(1, tail, 1).detach();
    const Tensor clamped = tail == 0 ? targets.minimum(bound) : targets.maximum(bound);
    loss = loss + size * compute_quantile_loss(selected.narrow(1, size + tail, 1), level, clamped,
                                               threshold);
  }
  const Tensor mean_loss =
      at::huber_loss(mean.squeeze(1), inner_target.mean(1), at::Reduction::None, mean_threshold);
  return {loss + size * mean_loss, loss.detach()};
}

// The same for the other kinds of loss.
std::pair<Tensor, Tensor> compute_row_losses(const Tensor& selected, const Tensor& target,
                                             double threshold, kernels::LossKind kind) {
  if (kind == kernels::LossKind::cross_entropy) {
    const Tensor loss = -(target * selected.log_softmax(1)).sum(1);
    return {loss, (loss.detach() + target.xlogy(target).sum(1).detach()).clamp_min(0)};
  }
  const Tensor loss = kind == kernels::LossKind::huber
                          ? at::huber_loss(selected, target, at::Reduction::None, threshold)
                          : at::mse_loss(selected, target, at::Reduction::None);
  return {loss, (selected - target).detach().abs_().squeeze(1)};
}

}  // namespace

Loss compute_selected_action_loss(const Backend& backend, kernels::LossKind kind, double threshold,
                                  const Tensor& outputs, const Tensor& group_indices,
                                  const Tensor& target, const Tensor& weight, double mean_threshold,
                                  const Tensor& levels, int64_t tail_count) {
  const int64_t row_count = target.size(0);
  const int64_t size = target.size(1);
  if (!backend.can_fuse(outputs) || needs_grad(target) || needs_grad(weight)) {
    const Tensor selected = select_group(Backend{}, outputs, group_indices, size);
    const auto [losses, td_errors] =
        kind == kernels::LossKind::quantile_huber
            ? compute_quantile_losses(selected, target, threshold, mean_threshold, levels,
                                      tail_count)
            : compute_row_losses(selected, target, threshold, kind);
    return {(weight.defined() ? losses.view(-1) * weight : losses).mean(), td_errors};
  }
  Loss loss{make_result_tensor({}, needs_grad(outputs)), make_temporary({row_count})};
  // The forward kernel also computes the derivative, while the rows are in cache.
  Tensor derivative = make_temporary(outputs.sizes());
  *data(loss.mean) =
      kernels::compute_selected_action_loss({.kind = kind,
                                             .threshold = static_cast<float>(threshold),
                                             .mean_threshold = static_cast<float>(mean_threshold),
                                             .levels = data(levels),
                                             .tail_count = tail_count,
                                             .shape = {row_count, outputs.size(1) / size, size},
                                             .outputs = data(*outputs.expect_contiguous()),
                                             .group_indices = data<int64_t>(group_indices),
                                             .branch_count = group_indices.numel() / row_count,
                                             .target = data(*target.expect_contiguous()),
                                             .weight = data(weight)},
                                            data(derivative), data(loss.td_errors));
  if (!needs_grad(outputs)) return loss;
  record_node("SelectedActionLossBackward", loss.mean, {&outputs},
              [derivative = std::move(derivative)](const Tensor& grad, const auto&) {
                return variable_list{*data(grad) == 1 ? derivative : derivative * grad};
              });
  return loss;
}

}  // namespace dqn
