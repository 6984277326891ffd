#include "ops/optimizer_step.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/util/SmallVector.h>

#include <cmath>

#include "kernels/optimizer_step.h"
#include "ops/flat.h"
#include "ops/temporary.h"

namespace dqn {
namespace {

constexpr double kRmsPropBeta = 0.99;
constexpr double kCenteredBeta = 0.95;

// LibTorch's Adam takes the step count t, which is recovered from beta2^t.
double infer_step_count(const StepSettings& settings) {
  return std::round(std::log(std::max(settings.beta2_power, 1e-20)) / std::log(kAdamBeta2));
}

// Updates the elements [begin, end) of the buffers.
void apply_rule_stock(const StepSettings& settings, const OptimizerBuffers& buffers, int64_t begin,
                      int64_t end) {
  const auto slice_buffer = [&](const Tensor& buffer) {
    return buffer.defined() ? buffer.slice(0, begin, end) : buffer;
  };
  const Tensor weights = slice_buffer(buffers.weights);
  const Tensor gradient = slice_buffer(buffers.gradient);
  const Tensor first_moment = slice_buffer(buffers.first_moment);
  const Tensor second_moment = slice_buffer(buffers.second_moment);
  const bool has_schedule = settings.schedule.defined();
  const Tensor learning_rate =
      has_schedule ? settings.schedule[0] : at::scalar_tensor(settings.learning_rate, at::kDouble);
  if (settings.kind == OptimizerKind::adam) {
    const Tensor step_count = has_schedule
                                  ? settings.schedule[1]
                                  : at::scalar_tensor(infer_step_count(settings), at::kFloat);
    at::_fused_adam_({weights}, {gradient}, {first_moment}, {second_moment}, {}, {step_count},
                     learning_rate, kAdamBeta1, kAdamBeta2, /*weight_decay=*/0, settings.epsilon,
                     /*amsgrad=*/false, /*maximize=*/false);
    return;
  }
  Tensor direction = gradient;
  if (settings.kind == OptimizerKind::rmsprop) {
    second_moment.lerp_(gradient.square(), 1 - kRmsPropBeta);
    direction = gradient / second_moment.sqrt().add_(settings.epsilon);
  } else if (settings.kind == OptimizerKind::centered_rmsprop) {
    first_moment.lerp_(gradient, 1 - kCenteredBeta);
    second_moment.lerp_(gradient.square(), 1 - kCenteredBeta);
    const Tensor variance = second_moment.addcmul(first_moment, first_moment, -1).relu_();
    direction = gradient / variance.add_(settings.epsilon).sqrt_();
  }
  weights.sub_(direction.mul_(learning_rate));
}

Tensor step_optimizer_stock(const StepSettings& settings, OptimizerBuffers& buffers,
                            std::span<const Tensor> gradients) {
  if (!buffers.gradient.defined())
    buffers.gradient = buffers.weights.new_zeros(buffers.weights.sizes());
  gather_gradients(buffers.parameters, gradients, buffers.gradient);
  Tensor norm = buffers.gradient.norm();
  if (settings.clip_norm > 0) buffers.gradient.div_((norm / settings.clip_norm).clamp_min_(1));
  const auto get_offset = [&](size_t i) {
    return i < gradients.size() ? buffers.parameters[i].storage_offset() : buffers.weights.numel();
  };
  // One call per contiguous range of trainable parameters; usually there is only one range.
  for (size_t begin = 0, end = 0; begin < gradients.size(); begin = ++end) {
    while (end < gradients.size() && gradients[end].defined()) ++end;
    if (end > begin) apply_rule_stock(settings, buffers, get_offset(begin), get_offset(end));
  }
  if (settings.tau > 0) buffers.target.lerp_(buffers.weights, settings.tau);
  return norm;
}

kernels::StepRule make_kernel_rule(const StepSettings& settings) {
  kernels::StepRule rule{.learning_rate = settings.learning_rate,
                         .beta2 = kRmsPropBeta,
                         .epsilon = settings.epsilon,
                         .clip_norm = settings.clip_norm,
                         .centered = settings.kind == OptimizerKind::centered_rmsprop,
                         .tau = settings.tau};
  if (rule.centered) rule.beta1 = rule.beta2 = kCenteredBeta;
  if (settings.kind != OptimizerKind::adam) return rule;
  rule.beta1 = kAdamBeta1;
  rule.beta2 = kAdamBeta2;
  rule.learning_rate /= 1 - settings.beta1_power;
  rule.bias_correction = 1 / std::sqrt(1 - settings.beta2_power);
  return rule;
}

}  // namespace

void StepSettings::write_schedule(float* destination) const {
  destination[0] = static_cast<float>(learning_rate);
  destination[1] = static_cast<float>(infer_step_count(*this));
}

Tensor step_optimizer(const Backend& backend, const StepSettings& settings,
                      OptimizerBuffers& buffers, std::span<const Tensor> gradients) {
  TORCH_CHECK(gradients.size() == buffers.parameters.size(), "optimizer step expected ",
              buffers.parameters.size(), " gradients from a backward pass, got ", gradients.size());
  if (!backend.can_fuse(buffers.weights) || settings.schedule.defined())
    return step_optimizer_stock(settings, buffers, gradients);
  c10::SmallVector<Tensor, 8> copies;  // a stock operator's gradient may have any strides
  c10::SmallVector<kernels::GradientSegment, 16> segments;
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Tensor& gradient = gradients[i];
    const bool is_contiguous = !gradient.defined() || gradient.is_contiguous();
    const int64_t begin = buffers.parameters[i].storage_offset();
    segments.push_back(
        {begin, begin + buffers.parameters[i].numel(),
         data(is_contiguous ? gradient : copies.emplace_back(gradient.contiguous()))});
  }
  Tensor norm = make_temporary({});
  *data(norm) = kernels::step_optimizer(make_kernel_rule(settings),
                                        {.size = buffers.weights.numel(),
                                         .weights = data(buffers.weights),
                                         .gradient = {segments.data(), segments.size()},
                                         .first_moment = data(buffers.first_moment),
                                         .second_moment = data(buffers.second_moment),
                                         .target = data(buffers.target)},
                                        *backend.thread_pool);
  return norm;
}

}  // namespace dqn
