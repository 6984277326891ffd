#include "net/dense_layers.h"

#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include "ops/flat.h"

namespace dqn {
namespace {

void fill_normal(const Tensor& tensor, double stddev, Random& random) {
  const Tensor samples = make_host_tensor(tensor.sizes());
  std::generate_n(data(samples), samples.numel(), [&] { return random.normal() * stddev; });
  tensor.copy_(samples);
}

}  // namespace

void fill_he_normal(const Tensor& weight, double gain, Random& random) {
  const double fan_in = static_cast<double>(weight.numel()) / static_cast<double>(weight.size(0));
  fill_normal(weight, std::numbers::sqrt2 / std::sqrt(fan_in) * gain, random);
}

DenseLayer::DenseLayer(const LayerShape& shape) : shape_(shape) {
  const int64_t width = shape.output_count;
  const auto linear = register_module("linear", torch::nn::Linear(shape.input_count, width));
  *weights_ = {.weight = linear->weight,
               .bias = linear->bias,
               .relu = shape.relu,
               .is_output = shape.is_output};
  if (shape.layer_norm) {
    const auto norm = register_module("norm", torch::nn::LayerNorm(std::vector{width}));
    weights_->gain = norm->weight;
    weights_->shift = norm->bias;
  }
  if (shape.noisy) {
    weights_->weight_sigma = register_parameter("weight_sigma", torch::zeros_like(linear->weight));
    weights_->bias_sigma = register_parameter("bias_sigma", torch::zeros({width}));
  }
}

void DenseLayer::fuse_parameters(const Backend& backend) {
  if (!weights_->make_fused_leaf(backend, parameters())) return;
  for (const std::string& child : named_children().keys()) unregister_module(child);
  parameters_.clear();
  register_parameter("flat", weights_->leaf);
}

void DenseLayer::initialize(Random& random, double noisy_sigma) {
  const torch::NoGradGuard no_grad;
  const double sqrt_fan_in = std::sqrt(static_cast<double>(shape_.input_count));
  fill_he_normal(weights_->weight, shape_.gain, random);
  weights_->bias.zero_();
  // With zero biases, a zero input activates no ReLU, and LayerNorm discards the input's magnitude.
  if (shape_.bias_stddev > 0) fill_normal(weights_->bias, shape_.bias_stddev, random);
  if (!shape_.noisy) return;
  weights_->weight_sigma.fill_(noisy_sigma / sqrt_fan_in);
  weights_->bias_sigma.fill_(noisy_sigma / sqrt_fan_in);
}

DenseStack::DenseStack(const Backend& backend, const std::vector<LayerShape>& shapes)
    : backend_(backend) {
  for (const LayerShape& shape : shapes) {
    layers_.push_back(
        register_module(std::to_string(layers_.size()), std::make_shared<DenseLayer>(shape)));
    weights_.push_back(layers_.back()->weights());
  }
}

Tensor DenseStack::forward_with_activations(Tensor input,
                                            std::vector<LayerActivations>& views) const {
  for (const auto& weights : weights_) {
    input = forward_layer_stock(*weights, {input}, nullptr);
    views.push_back({"dense", input, weights->weight.detach(), weights->relu});
  }
  return input;
}

void DenseStack::initialize(Random& random, double noisy_sigma) {
  for (const auto& layer : layers_) layer->initialize(random, noisy_sigma);
}

Tensor flatten_parameters(const Backend& backend, torch::nn::Module& module) {
  Tensor buffer = move_into_buffer(module.parameters(), backend.get_tensor_options());
  for (const auto& submodule : module.modules(/*include_self=*/false)) {
    if (auto* layer = dynamic_cast<DenseLayer*>(submodule.get())) layer->fuse_parameters(backend);
  }
  return buffer;
}

}  // namespace dqn
