#include "ops/conv.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/max_pool2d.h>

#include "kernels/channel_norm.h"
#include "kernels/dense_stack.h"
#include "kernels/pooling.h"
#include "ops/autograd.h"
#include "ops/temporary.h"

namespace dqn {
namespace {

// The fused kernels process channels in whole SIMD vectors.
constexpr int64_t kChannelMultiple = 16;

// LibTorch's operators take NCHW dimensions, and preserve a channels-last memory layout.
Tensor to_nchw(const Tensor& images) {
  return images.permute({0, 3, 1, 2});
}

Tensor to_nhwc(const Tensor& images) {
  return images.permute({0, 2, 3, 1});
}

Tensor convolve_stock(const kernels::ConvShape& shape, const Tensor& input, double scale,
                      const Tensor& weight, const Tensor& bias) {
  Tensor images = input;
  // Under autocast, the input of a later layer is bf16 and is not converted.
  if (input.scalar_type() != at::kBFloat16)
    images = input.to(weight.dtype(), false, false, at::MemoryFormat::Contiguous);
  if (scale != 1) images = images * scale;
  const Tensor output =
      to_nhwc(at::conv2d(to_nchw(images), weight, bias, {shape.stride, shape.stride},
                         {shape.padding, shape.padding}, {1, 1}));
  return shape.relu ? output.relu() : output;
}

}  // namespace

Tensor convolve(const Backend& backend, const kernels::ConvShape& shape, const Tensor& input,
                double scale, const Tensor& weight, const Tensor& bias) {
  const bool has_whole_vectors = shape.input_channels % kChannelMultiple == 0;
  if (!backend.can_fuse(weight) || (needs_grad(input) && !has_whole_vectors))
    return convolve_stock(shape, input, scale, weight, bias);
  const int64_t batch_size = input.size(0);
  const bool is_uint8 = input.scalar_type() == at::kByte;
  const std::array expected_shape{batch_size, shape.height, shape.width, shape.input_channels};
  TORCH_CHECK(
      input.sizes().equals(expected_shape) && (is_uint8 || input.scalar_type() == at::kFloat),
      "convolution input must be uint8 or float32 ", at::IntArrayRef(expected_shape), ", got ",
      input.toString(), input.sizes());
  const bool is_planar = !input.is_contiguous() && to_nchw(input).is_contiguous();
  const Tensor images = is_planar ? input : input.contiguous();
  const kernels::Conv conv{.shape = shape,
                           .batch_size = batch_size,
                           .float_input = is_uint8 ? nullptr : data(images),
                           .byte_input = is_uint8 ? data<uint8_t>(images) : nullptr,
                           .is_planar = is_planar,
                           .input_scale = static_cast<float>(scale),
                           .weight = data(weight),
                           .bias = data(bias),
                           .bf16 = backend.bf16,
                           .thread_pool = backend.thread_pool};
  const bool requires_grad = needs_grad(input) || needs_grad(weight) || needs_grad(bias);
  Tensor output = make_result_tensor(
      {batch_size, shape.out_height(), shape.out_width(), shape.output_channels}, requires_grad);
  kernels::conv_forward(conv, data(output));
  if (!requires_grad) return output;
  // Captures only the output's storage, because the tensor would form a cycle.
  auto backward = [conv, images, weight, storage = output.storage()](const Tensor& grad,
                                                                     const FusedNode& node) {
    variable_list grads{node.should_compute_output(0) ? make_temporary(images.sizes()) : Tensor(),
                        make_host_tensor(weight.sizes()),
                        make_host_tensor({conv.shape.output_channels})};
    kernels::conv_backward(conv, {static_cast<const float*>(storage.data()), data(grad),
                                  data(grads[1]), data(grads[2]), data(grads[0])});
    return grads;
  };
  FusedNode& node =
      record_node("ConvBackward", output, {&input, &weight, &bias}, std::move(backward));
  node.track_version(images);
  node.track_version(weight);
  if (shape.relu) node.track_version(output);
  return output;
}

Tensor channel_norm(const Backend& backend, const Tensor& images, const Tensor& gain,
                    const Tensor& shift) {
  const int64_t channel_count = gain.numel();
  if (!backend.can_fuse(images) || channel_count % kChannelMultiple != 0)
    return at::layer_norm(images, {channel_count}, gain, shift, kernels::kLayerNormEpsilon).relu();
  const std::array inputs{images.contiguous(), gain, shift};
  const int64_t pixel_count = images.numel() / channel_count;
  const kernels::ChannelNorm norm{pixel_count, channel_count, data(inputs[0]),
                                  data(gain),  data(shift),   backend.thread_pool};
  const bool requires_grad = std::ranges::any_of(inputs, needs_grad);
  Tensor output = make_result_tensor(images.sizes(), requires_grad);
  kernels::ScratchBuffer moments(2 * pixel_count);
  kernels::channel_norm_forward(norm, data(output), moments.data());
  if (!requires_grad) return output;
  // `inputs` own the memory that `norm` points to.
  auto backward = [norm, inputs, moments = std::move(moments)](const Tensor& grad, const auto&) {
    variable_list grads{make_temporary(inputs[0].sizes()), make_host_tensor({norm.channel_count}),
                        make_host_tensor({norm.channel_count})};
    kernels::channel_norm_backward(
        norm, {moments.data(), data(grad), data(grads[0]), data(grads[1]), data(grads[2])});
    return grads;
  };
  FusedNode& node =
      record_node("ChannelNormBackward", output, {&images, &gain, &shift}, std::move(backward));
  for (const Tensor& input : inputs) node.track_version(input);
  return output;
}

Tensor max_pool(const Backend& backend, const Tensor& images) {
  if (!backend.can_fuse(images) || images.size(3) % kChannelMultiple != 0) {
    return to_nhwc(at::max_pool2d(to_nchw(images), /*kernel_size=*/{3, 3}, /*stride=*/{2, 2},
                                  /*padding=*/{1, 1}, {1, 1}));
  }
  const kernels::Pooling pooling{images.size(0), images.size(1), images.size(2), images.size(3),
                                 backend.thread_pool};
  const bool requires_grad = needs_grad(images);
  Tensor output = make_result_tensor(
      {pooling.batch_size, pooling.out_height(), pooling.out_width(), pooling.channel_count},
      requires_grad);
  Tensor argmax_indices = requires_grad ? make_temporary(output.sizes(), at::kByte) : Tensor();
  kernels::pool_forward(pooling, data(*images.expect_contiguous()), data(output),
                        data<uint8_t>(argmax_indices));
  if (!requires_grad) return output;
  record_node("PoolBackward", output, {&images}, [=](const Tensor& output_grad, const auto&) {
    const Tensor grad =
        make_temporary({pooling.batch_size, pooling.height, pooling.width, pooling.channel_count});
    kernels::pool_backward(pooling, data<uint8_t>(argmax_indices), data(output_grad), data(grad));
    return variable_list{grad};
  });
  return output;
}

}  // namespace dqn
