#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/random.h"
#include "kernels/dense_stack.h"
#include "ops/categories.h"
#include "ops/temporary.h"

namespace dqn {

// Parameters of y = ReLU(LayerNorm(weight x + bias)). Unused LayerNorm and noise are undefined.
struct DenseWeights {
  Tensor weight;
  Tensor bias;
  Tensor gain;
  Tensor shift;
  Tensor weight_sigma;
  Tensor bias_sigma;
  bool relu = false;
  bool is_output = false;  // disables autocast: bf16 would round close Q-values to ties

  // One autograd leaf spanning all tensors above, because the engine's cost is per leaf. Undefined
  // on the stock path, which differentiates the individual tensors.
  Tensor leaf;
  mutable ReusableTensor leaf_grad;
  mutable std::vector<int64_t> dirty_columns;  // one-hot columns of leaf_grad that may be nonzero

  // Creates `leaf` if the backend can fuse; returns whether it did. `tensors` must be adjacent.
  bool make_fused_leaf(const Backend& backend, std::span<const Tensor> tensors);

  [[nodiscard]] kernels::DenseLayer make_kernel_layer() const;
  // Points the gradient fields of `kernel_layer` into `gradient`, which has the layout of `leaf`.
  void bind_gradients(kernels::DenseLayer& kernel_layer, const Tensor& gradient) const;
  [[nodiscard]] float* get_gradient_pointer(const Tensor& gradient, const Tensor& parameter) const;
};

// A noisy layer (Fortunato et al., 2018) uses weight + weight_sigma * outer(output noise, input
// noise). It samples the input noise first; a null `noise` disables sampling.
Tensor forward_layer_stock(const DenseWeights& weights, const LayerInput& input, Random* noise);

// Applied in order. Fused, they are one node with an edge to the numeric input and to each leaf.
using DenseLayers = std::span<const std::shared_ptr<const DenseWeights>>;
Tensor forward_dense_stack(const Backend& backend, DenseLayers layers, const LayerInput& input,
                           Random* noise);

}  // namespace dqn
