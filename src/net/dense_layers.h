#pragma once

#include <torch/nn/module.h>

#include "net/layout.h"
#include "net/q_function.h"
#include "ops/dense.h"

namespace dqn {

// He-normal initialization (He et al., 2015) of weight[outputs, ...], multiplied by `gain`.
void fill_he_normal(const Tensor& weight, double gain, Random& random);

// torch::nn::Linear, followed by LayerNorm and ReLU if the LayerShape enables them.
class DenseLayer : public torch::nn::Module {
 public:
  explicit DenseLayer(const LayerShape& shape);

  void initialize(Random& random, double noisy_sigma);
  [[nodiscard]] std::shared_ptr<const DenseWeights> weights() const { return weights_; }

  // For the fused kernels: replaces the parameters by one leaf, "flat", that aliases them.
  void fuse_parameters(const Backend& backend);

 private:
  LayerShape shape_;
  std::shared_ptr<DenseWeights> weights_ = std::make_shared<DenseWeights>();
};

// A sequence of dense layers; the identity if empty.
class DenseStack : public torch::nn::Module {
 public:
  DenseStack(const Backend& backend, const std::vector<LayerShape>& shapes);

  Tensor forward(const LayerInput& input, Random* noise = nullptr) const {
    return forward_dense_stack(backend_, weights_, input, noise);
  }
  [[nodiscard]] DenseLayers weights() const { return weights_; }
  [[nodiscard]] bool empty() const { return layers_.empty(); }
  // Uses the stock operators, and appends each layer's activations to `views`.
  Tensor forward_with_activations(Tensor input, std::vector<LayerActivations>& views) const;
  void initialize(Random& random, double noisy_sigma);
  [[nodiscard]] const DenseWeights& last_layer() const { return *weights_.back(); }

 private:
  Backend backend_;
  std::vector<std::shared_ptr<DenseLayer>> layers_;
  std::vector<std::shared_ptr<const DenseWeights>> weights_;
};

// Moves the parameters of `module` into the returned buffer, and fuses those of each DenseLayer.
Tensor flatten_parameters(const Backend& backend, torch::nn::Module& module);

}  // namespace dqn
