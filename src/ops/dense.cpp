#include "ops/dense.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randn.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <functional>

#include "kernels/lookup.h"
#include "kernels/rows.h"
#include "ops/autograd.h"
#include "ops/flat.h"
#include "ops/noise.h"

namespace dqn {
namespace {

using kernels::ScratchBuffer;

// On a GPU, sample on the device: host samples would become constants in a captured graph.
Tensor sample_noise_factors(const Tensor& weight, int64_t count, Random& random) {
  if (!weight.is_cpu()) {
    const Tensor normal = at::randn({count}, weight.options());
    return normal.sign() * normal.abs().sqrt();
  }
  const Tensor factors = make_host_tensor({count});
  sample_noise(random, {data(factors), static_cast<size_t>(count)});
  return factors.to(weight.dtype());
}

// One sample of a noisy layer's parameters. The kernel treats it as a plain layer, whose gradient
// equals the gradient of the means.
class NoisyLayerSample {
 public:
  NoisyLayerSample(const DenseWeights& weights, kernels::DenseLayer& layer, Random& random,
                   ThreadPool& thread_pool)
      : thread_pool_(&thread_pool),
        input_size_(layer.input_size),
        output_size_(layer.output_size),
        buffer_(get_parameter_count() + input_size_ + output_size_) {
    sample_noise(random, {get_noise(), static_cast<size_t>(input_size_ + output_size_)});
    float* const bias = buffer_.data() + output_size_ * input_size_;
    add_noise(layer.weight, layer.bias, data(weights.weight_sigma), data(weights.bias_sigma),
              buffer_.data(), bias);
    layer.weight = buffer_.data();
    layer.bias = bias;
  }

  void compute_sigma_gradients(const kernels::DenseLayer& layer, float* weight_out,
                               float* bias_out) const {
    add_noise(nullptr, nullptr, layer.weight_grad, layer.bias_grad, weight_out, bias_out);
  }

 private:
  int64_t get_parameter_count() const { return output_size_ * (input_size_ + 1); }
  float* get_noise() const { return buffer_.data() + get_parameter_count(); }

  void add_noise(const float* weight, const float* bias, const float* weight_scale,
                 const float* bias_scale, float* weight_out, float* bias_out) const {
    const float unit_factor = 1;
    const float* output_noise = get_noise() + input_size_;
    const bool is_large = get_parameter_count() >= kernels::kMinParallelWork / 8;
    thread_pool_->parallel_for_if(is_large, output_size_, [&](int64_t begin, int64_t end) {
      const int64_t offset = begin * input_size_;
      kernels::add_outer_scaled(weight != nullptr ? weight + offset : nullptr,
                                weight_scale + offset, output_noise + begin, get_noise(),
                                end - begin, input_size_, weight_out + offset);
    });
    kernels::add_outer_scaled(bias, bias_scale, &unit_factor, output_noise, 1, output_size_,
                              bias_out);
  }

  ThreadPool* thread_pool_;
  int64_t input_size_;
  int64_t output_size_;
  ScratchBuffer buffer_;  // weight, bias, input noise, output noise
};

// Handles the first layer's one-hot inputs. The kernel multiplies only the numeric inputs, and
// receives the sum of the selected weight columns as DenseStack::addend.
class OneHotLookup {
 public:
  OneHotLookup(const LayerInput& input, kernels::DenseLayer& layer)
      : active_indices_(input.active_indices),
        encoding_(input.encoding),
        lookup_{layer.input_size, layer.output_size, active_indices_.size(0),
                active_indices_.size(1), data<int64_t>(active_indices_)},
        numeric_weight_(layer.output_size * std::ssize(encoding_->numeric_indices())),
        sums_(lookup_.batch_size * layer.output_size + 1) {
    kernels::lookup_forward(lookup_, layer.weight, sums_.data());
    for_each_numeric_weight(
        [&](int64_t i, int64_t j) { numeric_weight_.data()[i] = layer.weight[j]; });
    layer.input_size = std::ssize(encoding_->numeric_indices());
    layer.weight = numeric_weight_.data();
  }

  const float* sums() const { return sums_.data(); }

  // Runs the stack's backward pass, `run_kernel`, and writes the full layer.weight_grad.
  // `dirty_columns` lists the one-hot columns that the previous call wrote there.
  template <class Kernel>
  void backward(kernels::DenseStack stack, kernels::DenseLayer& layer,
                std::vector<int64_t>& dirty_columns, const Kernel& run_kernel) const {
    if (layer.weight_grad == nullptr) return run_kernel(stack);
    const ScratchBuffer compact_grad(layer.output_size * layer.input_size);
    const ScratchBuffer sums_grad(lookup_.batch_size * layer.output_size);
    float* const full_grad = std::exchange(layer.weight_grad, compact_grad.data());
    stack.addend_grad = sums_grad.data();
    run_kernel(stack);
    layer.weight_grad = full_grad;
    zero_columns(dirty_columns, full_grad);
    dirty_columns.assign(lookup_.active_indices, lookup_.active_indices + active_indices_.numel());
    for_each_numeric_weight([&](int64_t i, int64_t j) { full_grad[j] += compact_grad.data()[i]; });
    kernels::lookup_backward(lookup_, sums_grad.data(), full_grad);
  }

 private:
  void zero_columns(std::span<const int64_t> columns, float* gradient) const {
    // Each column entry is in a separate cache line, so for many columns a full fill is faster.
    constexpr int64_t kCacheLineFloats = 16;
    if (std::ssize(columns) * kCacheLineFloats >= lookup_.input_size) {
      std::fill_n(gradient, lookup_.output_size * lookup_.input_size, 0.0F);
      return;
    }
    for (int64_t output = 0; output < lookup_.output_size; ++output) {
      float* const row = gradient + output * lookup_.input_size;
      for (const int64_t column : columns) row[std::max<int64_t>(column, 0)] = 0;
      for (const int64_t column : encoding_->numeric_indices()) row[column] = 0;
    }
  }

  // Calls callback(index in numeric_weight_, index in the full weight matrix).
  template <class Callback>
  void for_each_numeric_weight(const Callback& callback) const {
    for (int64_t output = 0, compact_index = 0; output < lookup_.output_size; ++output) {
      for (const int64_t input : encoding_->numeric_indices())
        callback(compact_index++, output * lookup_.input_size + input);
    }
  }

  Tensor active_indices_;
  std::shared_ptr<const CategoricalEncoding> encoding_;
  kernels::Lookup lookup_;
  ScratchBuffer numeric_weight_;
  ScratchBuffer sums_;
};

// State shared by the forward and backward pass of one call.
struct DenseStackContext {
  DenseStackContext(const Backend& backend, DenseLayers dense_layers, const LayerInput& input,
                    Random* noise)
      : bf16(backend.bf16),
        thread_pool(backend.thread_pool),
        batch_size(input.numeric_values.sizes()[0]),
        numeric_values(input.numeric_values.contiguous()) {
    for (const auto& weights : dense_layers) {
      layers.push_back(weights->make_kernel_layer());
      if (noise == nullptr || !weights->weight_sigma.defined()) continue;
      noisy_samples.reserve(dense_layers.size());
      noisy_samples.emplace_back(*weights, layers.back(), *noise, *thread_pool);
    }
    if (input.encoding) one_hot_lookup = std::make_unique<OneHotLookup>(input, layers.front());
  }

  kernels::DenseStack make_stack() const {
    return {.layers = {layers.data(), layers.size()},
            .batch_size = batch_size,
            .bf16 = bf16,
            .thread_pool = thread_pool,
            .addend = one_hot_lookup ? one_hot_lookup->sums() : nullptr,
            .persistent_input = data(numeric_values)};
  }

  variable_list backward(const Tensor& output_grad, const FusedNode& node) {
    variable_list grads(node.num_outputs());
    if (node.should_compute_output(0))
      grads[0] = make_temporary({batch_size, layers[0].input_size});
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!node.should_compute_output(1 + i)) continue;
      grads[1 + i] = saved_weights[i]->leaf_grad.get(saved_weights[i]->leaf.numel());
      saved_weights[i]->bind_gradients(layers[i], grads[1 + i]);
    }
    const auto run_kernel = [&](const kernels::DenseStack& stack) {
      kernels::dense_backward(stack, activations.data(), data(output_grad), data(grads[0]),
                              /*accumulate=*/false);
    };
    one_hot_lookup ? one_hot_lookup->backward(make_stack(), layers[0],
                                              saved_weights[0]->dirty_columns, run_kernel)
                   : run_kernel(make_stack());
    for (size_t i = 0, noisy_index = 0; i < layers.size(); ++i) {
      if (!saved_weights[i]->weight_sigma.defined()) continue;
      if (grads[1 + i].defined()) compute_sigma_gradients(i, noisy_index, grads[1 + i]);
      ++noisy_index;
    }
    return grads;
  }

  void compute_sigma_gradients(size_t i, size_t noisy_index, const Tensor& gradient) const {
    const DenseWeights& weights = *saved_weights[i];
    float* const weight = weights.get_gradient_pointer(gradient, weights.weight_sigma);
    float* const bias = weights.get_gradient_pointer(gradient, weights.bias_sigma);
    if (noisy_samples.empty()) {
      std::fill_n(weight, weights.weight_sigma.numel(), 0.0F);
      std::fill_n(bias, weights.bias_sigma.numel(), 0.0F);
    } else {
      noisy_samples[noisy_index].compute_sigma_gradients(layers[i], weight, bias);
    }
  }

  bool bf16;
  ThreadPool* thread_pool;
  int64_t batch_size;
  Tensor numeric_values;
  c10::SmallVector<kernels::DenseLayer, 4> layers;
  std::vector<NoisyLayerSample> noisy_samples;  // one per noisy layer; empty if `noise` is null
  std::unique_ptr<OneHotLookup> one_hot_lookup;
  // Set only if a backward pass follows.
  ScratchBuffer activations;
  c10::SmallVector<std::shared_ptr<const DenseWeights>, 4> saved_weights;
};

Tensor forward_stack_fused(const Backend& backend, DenseLayers layers,
                           const LayerInput& layer_input, Random* noise) {
  const Tensor& input = layer_input.numeric_values;
  const auto& encoding = layer_input.encoding;
  const at::IntArrayRef shape = input.sizes();
  const int64_t input_size =
      encoding ? std::ssize(encoding->numeric_indices()) : layers[0]->weight.size(1);
  TORCH_CHECK(backend.can_fuse(input) && shape.size() == 2 && shape[1] == input_size,
              "input must be float32 [batch, ", input_size, "], got ", input.toString(), shape);
  c10::SmallVector<const Tensor*, 6> edges{&input};
  for (const auto& weights : layers) edges.push_back(&weights->leaf);
  const bool requires_grad =
      at::GradMode::is_enabled() && std::ranges::any_of(edges, &Tensor::requires_grad);
  TORCH_CHECK(shape[0] > 0 || !requires_grad,
              "batch size must be positive to record a gradient, got 0");
  DenseStackContext context(backend, layers, layer_input, noise);
  Tensor output = make_result_tensor({shape[0], context.layers.back().output_size}, requires_grad);
  if (shape[0] == 0) return output;
  if (requires_grad)
    context.activations = ScratchBuffer(kernels::get_dense_activation_size(context.make_stack()));
  kernels::dense_forward(context.make_stack(), data(context.numeric_values), data(output),
                         context.activations.data());
  if (!requires_grad) return output;
  context.saved_weights.assign(layers.begin(), layers.end());
  FusedNode& node = record_node("DenseStackBackward", output, edges,
                                std::bind_front(&DenseStackContext::backward, std::move(context)));
  node.track_version(input);
  for (const auto& weights : layers) node.track_version(weights->leaf);
  return output;
}

}  // namespace

bool DenseWeights::make_fused_leaf(const Backend& backend, std::span<const Tensor> tensors) {
  if (!backend.can_fuse(weight)) return false;
  leaf = make_spanning_leaf(tensors);
  for (const Tensor& tensor : tensors) tensor.set_requires_grad(false);
  return true;
}

kernels::DenseLayer DenseWeights::make_kernel_layer() const {
  const at::IntArrayRef shape = weight.sizes();
  return {.input_size = shape[1],
          .output_size = shape[0],
          .relu = relu,
          .weight = data(weight),
          .bias = data(bias),
          .gain = data(gain),
          .shift = data(shift)};
}

float* DenseWeights::get_gradient_pointer(const Tensor& gradient, const Tensor& parameter) const {
  return parameter.defined() ? data(gradient) + (parameter.storage_offset() - leaf.storage_offset())
                             : nullptr;
}

void DenseWeights::bind_gradients(kernels::DenseLayer& kernel_layer, const Tensor& gradient) const {
  kernel_layer.weight_grad = get_gradient_pointer(gradient, weight);
  kernel_layer.bias_grad = get_gradient_pointer(gradient, bias);
  kernel_layer.gain_grad = get_gradient_pointer(gradient, gain);
  kernel_layer.shift_grad = get_gradient_pointer(gradient, shift);
}

Tensor forward_layer_stock(const DenseWeights& weights, const LayerInput& input, Random* noise) {
  const c10::impl::ExcludeDispatchKeyGuard autocast_guard(
      weights.is_output ? c10::autocast_dispatch_keyset : c10::DispatchKeySet());
  Tensor weight = weights.weight;
  Tensor bias = weights.bias;
  if (weights.weight_sigma.defined() && noise != nullptr) {
    const auto factors = sample_noise_factors(weight, weight.size(1) + weight.size(0), *noise)
                             .split_with_sizes({weight.size(1), weight.size(0)});
    weight = weight.addcmul(weights.weight_sigma, factors[1].outer(factors[0]));
    bias = bias.addcmul(weights.bias_sigma, factors[1]);
  }
  Tensor values = input.numeric_values;
  if (weights.is_output && values.dtype() != weight.dtype()) values = values.to(weight.dtype());
  Tensor output = input.encoding
                      ? input.encoding->linear({values, input.active_indices}, weight, bias)
                      : at::linear(values, weight, bias);
  if (weights.gain.defined()) {
    output = at::layer_norm(output, {weights.gain.numel()}, weights.gain, weights.shift,
                            kernels::kLayerNormEpsilon);
  }
  return weights.relu ? output.relu() : output;
}

Tensor forward_dense_stack(const Backend& backend, DenseLayers layers, const LayerInput& input,
                           Random* noise) {
  if (!layers.empty() && layers.front()->leaf.defined())
    return forward_stack_fused(backend, layers, input, noise);
  LayerInput layer_input = input;
  for (const auto& weights : layers)
    layer_input = {forward_layer_stock(*weights, layer_input, noise)};
  return layer_input.numeric_values;
}

}  // namespace dqn
