#include "ops/grouped_linear.h"

#include "kernels/grouped_linear.h"
#include "ops/autograd.h"
#include "ops/rows.h"

namespace dqn {
namespace {

// `input` must be contiguous, and outlive the result.
kernels::GroupedLinear make_grouped_linear(const Backend& backend, const DenseWeights& weights,
                                           const Tensor& input, int64_t group_size) {
  const kernels::DenseLayer layer = weights.make_kernel_layer();
  TORCH_CHECK(backend.can_fuse(input) && input.dim() == 2 && input.size(1) == layer.input_size,
              "input must be float32 [batch, ", layer.input_size, "], got ", input.toString(),
              input.sizes());
  return {layer, group_size, input.size(0), data(input), backend.thread_pool};
}

}  // namespace

Tensor forward_selected_group(const Backend& backend,
                              const std::shared_ptr<const DenseWeights>& weights,
                              const Tensor& input, const Tensor& group_indices,
                              int64_t group_size) {
  if (!weights->leaf.defined()) {
    return select_group(backend, forward_layer_stock(*weights, {input}, nullptr), group_indices,
                        group_size);
  }
  Tensor saved_input = input.contiguous();
  Tensor saved_indices = group_indices.contiguous();
  const auto linear = make_grouped_linear(backend, *weights, saved_input, group_size);
  TORCH_CHECK(group_indices.numel() == linear.batch_size, "group_indices must be [",
              linear.batch_size, "], got ", group_indices.sizes());
  const bool requires_grad = needs_grad(input) || needs_grad(weights->leaf);
  Tensor output = make_result_tensor({linear.batch_size, group_size}, requires_grad);
  kernels::selected_group_forward(linear, data<int64_t>(saved_indices), data(output));
  if (!requires_grad) return output;
  auto backward = [linear, weights, saved_input = std::move(saved_input),
                   saved_indices = std::move(saved_indices)](const Tensor& grad,
                                                             const FusedNode& node) {
    variable_list grads(2);
    kernels::GroupedLinear backward_linear = linear;
    if (node.should_compute_output(0)) grads[0] = make_temporary(saved_input.sizes());
    if (node.should_compute_output(1)) {
      grads[1] = weights->leaf_grad.get(weights->leaf.numel());
      weights->bind_gradients(backward_linear.layer, grads[1]);
    }
    kernels::selected_group_backward(backward_linear, data<int64_t>(saved_indices), data(grad),
                                     data(grads[0]));
    return grads;
  };
  FusedNode& node =
      record_node("SelectedGroupBackward", output, {&input, &weights->leaf}, std::move(backward));
  for (const Tensor* tensor : {&input, &group_indices, &weights->leaf}) node.track_version(*tensor);
  return output;
}

Tensor forward_softmax_means(const Backend& backend,
                             const std::shared_ptr<const DenseWeights>& weights,
                             const Tensor& input, const Tensor& support) {
  // The kernel has one row per lane, so with fewer rows most of its arithmetic would be padding.
  constexpr int64_t kMinRowCount = 9;
  if (!weights->leaf.defined() || !backend.can_fuse_without_grad(input, weights->leaf, support) ||
      input.size(0) < kMinRowCount) {
    const Tensor logits = forward_dense_stack(backend, {&weights, 1}, {input}, nullptr);
    return compute_softmax_means(backend, logits, support);
  }
  const Tensor contiguous_input = input.contiguous();
  const auto linear = make_grouped_linear(backend, *weights, contiguous_input, support.size(0));
  Tensor means = make_temporary({linear.batch_size, linear.layer.output_size / linear.group_size});
  kernels::compute_linear_softmax_means(linear, data(*support.expect_contiguous()), data(means));
  return means;
}

}  // namespace dqn
