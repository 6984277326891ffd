#include "kernels/losses.h"

#include <cmath>

#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/losses.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

// One row's selected group. `gradient` receives the derivative of the row's loss, times `weight`.
struct LossRow {
  const float* output;
  const float* target;
  int64_t size;
  float threshold;
  float mean_threshold;
  float weight;
  float* gradient;
  const float* levels = nullptr;
  int64_t tail_count = 0;
};

struct RowLoss {
  float loss;
  float td_error;
};

// With c = `clamped`, the Huber loss is c (error - c / 2), and its derivative is c.
template <class V>
HWY_INLINE V evaluate_huber(V error, V clamped) {
  return clamped * hn::NegMulAdd(hn::Set(hn::DFromV<V>(), 0.5F), clamped, error);
}

HWY_INLINE RowLoss compute_huber_loss(const LossRow& row) {
  const hn::CappedTag<float, 1> tag;
  const auto error = hn::Set(tag, *row.output - *row.target);
  const auto clamped = hn::Clamp(error, hn::Set(tag, -row.threshold), hn::Set(tag, row.threshold));
  *row.gradient = hn::GetLane(clamped) * row.weight;
  return {hn::GetLane(evaluate_huber(error, clamped)), std::abs(hn::GetLane(error))};
}

HWY_INLINE RowLoss compute_squared_loss(const LossRow& row) {
  const float error = *row.output - *row.target;
  *row.gradient = 2 * error * row.weight;
  return {error * error, std::abs(error)};
}

// row.target must sum to 1.
HWY_INLINE RowLoss compute_cross_entropy_loss(const LossRow& row) {
  const auto [max_logit, sum] = softmax_row(row.output, row.size, row.gradient);
  const Vector log_normalizer = splat(max_logit + std::log(sum));
  Vector loss = hn::Zero(kTag);
  Vector entropy = hn::Zero(kTag);
  for (int64_t i = 0; i < row.size; i += kLanes) {
    const int64_t count = row.size - i;
    const Vector target = load(row.target + i, count);
    loss = hn::MulAdd(target, log_normalizer - load(row.output + i, count), loss);
    entropy = hn::NegMulAdd(target, hn::Log(kTag, hn::Max(target, splat(1e-30F))), entropy);
    store((load(row.gradient + i, count) - target) * splat(row.weight), row.gradient + i, count);
  }
  return {hn::ReduceSum(kTag, loss), std::max(0.0F, hn::ReduceSum(kTag, loss - entropy))};
}

// Summed over the row's outputs, averaged over `target_count` targets.
HWY_INLINE RowLoss compute_pairwise_quantile_loss(const LossRow& row, int64_t target_count) {
  const float inverse_count = 1 / static_cast<float>(target_count);
  const float scale = inverse_count / row.threshold;
  Vector total = hn::Zero(kTag);
  for (int64_t i = 0; i < row.size; i += kLanes) {
    const int64_t count = row.size - i;
    const Vector output = load(row.output + i, count);
    const Vector level = row.levels != nullptr
                             ? load(row.levels + i, count)
                             : hn::Iota(kTag, static_cast<float>(i) + 0.5F) * splat(inverse_count);
    Vector loss = hn::Zero(kTag);
    Vector gradient = hn::Zero(kTag);
    for (int64_t j = 0; j < target_count; ++j) {
      const Vector error = output - splat(row.target[j]);
      const Vector clamped = hn::Clamp(error, splat(-row.threshold), splat(row.threshold));
      const Vector weight = hn::IfThenElse(error > hn::Zero(kTag), splat(1) - level, level);
      loss = hn::MulAdd(weight, evaluate_huber(error, clamped), loss);
      gradient = hn::MulAdd(weight, clamped, gradient);
    }
    store(gradient * splat(scale * row.weight), row.gradient + i, count);
    total += hn::IfThenElseZero(hn::FirstN(kTag, std::min(count, kLanes)), loss);
  }
  const float loss = hn::ReduceSum(kTag, total) * scale;
  return {loss, loss};
}

HWY_INLINE RowLoss compute_quantile_huber_loss(const LossRow& row) {
  return compute_pairwise_quantile_loss(row, row.size);
}

HWY_INLINE float compute_mean(const float* values, int64_t size) {
  return sum_row(values, size) / static_cast<float>(size);
}

// `tail_index` is 0 for the lower tail and 1 for the upper.
float compute_tail_loss(const LossRow& row, int64_t tail_index) {
  const int64_t size = row.size - row.tail_count;
  const int64_t index = size + tail_index;
  const float bound = row.output[tail_index];
  const ScratchBuffer targets(size);
  const float* const source = row.target + row.tail_count;
  for (int64_t i = 0; i < size; ++i)
    targets.data()[i] = tail_index == 0 ? std::min(source[i], bound) : std::max(source[i], bound);
  const auto weight = static_cast<float>(size);
  const LossRow tail{.output = row.output + index,
                     .target = targets.data(),
                     .size = 1,
                     .threshold = row.threshold,
                     .weight = weight * row.weight,
                     .gradient = row.gradient + index,
                     .levels = row.levels + index};
  return weight * compute_pairwise_quantile_loss(tail, size).loss;
}

HWY_INLINE RowLoss compute_quantile_and_mean_loss(const LossRow& full_row) {
  LossRow row = full_row;
  row.size -= full_row.tail_count;
  float quantile_loss = compute_quantile_huber_loss(row).loss;
  for (int64_t tail_index = 0; tail_index < full_row.tail_count; ++tail_index)
    quantile_loss += compute_tail_loss(full_row, tail_index);
  const float output = compute_mean(row.output, row.size);
  const float target = compute_mean(row.target, row.size);
  float gradient = 0;
  const RowLoss mean_loss =
      compute_huber_loss({&output, &target, 1, row.mean_threshold, 0, row.weight, &gradient});
  const Vector shift = splat(gradient - compute_mean(row.gradient, row.size));
  for (int64_t i = 0; i < row.size; i += kLanes)
    store(load(row.gradient + i, row.size - i) + shift, row.gradient + i, row.size - i);
  return {quantile_loss + static_cast<float>(row.size) * mean_loss.loss, quantile_loss};
}

template <RowLoss (*kRowLoss)(const LossRow&)>
float compute_branched_loss(const SelectedActionLoss& args, float* gradient, float* td_error) {
  const auto [row_count, group_count, group_size] = args.shape;
  const ScratchBuffer means(row_count * group_size);
  kernels::average_selected_groups(args.outputs, args.group_indices, args.branch_count, args.shape,
                                   means.data());
  std::fill_n(gradient, row_count * group_count * group_size, 0.0F);
  float total = 0;
  for (int64_t row = 0; row < row_count; ++row) {
    const int64_t* const groups = args.group_indices + row * args.branch_count;
    float* const row_gradient = gradient + row * group_count * group_size;
    float* const first_gradient = row_gradient + groups[0] * group_size;
    const float weight =
        (args.weight != nullptr ? args.weight[row] : 1) / static_cast<float>(row_count);
    const RowLoss result = kRowLoss(
        {means.data() + row * group_size, args.target + row * group_size, group_size,
         args.threshold, args.mean_threshold, weight / static_cast<float>(args.branch_count),
         first_gradient, args.levels, args.tail_count});
    for (int64_t branch = 1; branch < args.branch_count; ++branch)
      std::copy_n(first_gradient, group_size, row_gradient + groups[branch] * group_size);
    total += weight * result.loss;
    td_error[row] = result.td_error;
  }
  return total;
}

template <RowLoss (*kRowLoss)(const LossRow&)>
float compute_mean_loss(const SelectedActionLoss& loss, float* gradient, float* td_error) {
  if (loss.branch_count > 1) return compute_branched_loss<kRowLoss>(loss, gradient, td_error);
  const SelectedActionLoss args = loss;  // a local copy, which stores cannot alias
  const auto [row_count, group_count, group_size] = args.shape;
  std::fill_n(gradient, row_count * group_count * group_size, 0.0F);
  const float inverse_count = 1 / static_cast<float>(row_count);
  float total = 0;
  for (int64_t row = 0; row < row_count; ++row) {
    const int64_t offset = (row * group_count + args.group_indices[row]) * group_size;
    const float weight = args.weight != nullptr ? args.weight[row] * inverse_count : inverse_count;
    const RowLoss result =
        kRowLoss({args.outputs + offset, args.target + row * group_size, group_size, args.threshold,
                  args.mean_threshold, weight, gradient + offset, args.levels, args.tail_count});
    total += weight * result.loss;
    td_error[row] = result.td_error;
  }
  return total;
}

}  // namespace

float compute_selected_action_loss(const SelectedActionLoss& loss, float* gradient,
                                   float* td_error) {
  switch (loss.kind) {
    case LossKind::huber:
      return compute_mean_loss<compute_huber_loss>(loss, gradient, td_error);
    case LossKind::squared:
      return compute_mean_loss<compute_squared_loss>(loss, gradient, td_error);
    case LossKind::cross_entropy:
      return compute_mean_loss<compute_cross_entropy_loss>(loss, gradient, td_error);
    case LossKind::quantile_huber:
      return loss.mean_threshold > 0
                 ? compute_mean_loss<compute_quantile_and_mean_loss>(loss, gradient, td_error)
                 : compute_mean_loss<compute_quantile_huber_loss>(loss, gradient, td_error);
  }
  HWY_UNREACHABLE;
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(compute_selected_action_loss);
float compute_selected_action_loss(const SelectedActionLoss& loss, float* gradient,
                                   float* td_error) {
  return HWY_DYNAMIC_DISPATCH(compute_selected_action_loss)(loss, gradient, td_error);
}

}  // namespace dqn::kernels
#endif
