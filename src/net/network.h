#pragma once

#include "core/communicator.h"
#include "net/heads/head.h"

namespace dqn {

// Each observation element x becomes (x - mean) * scale.
struct InputNormalization {
  std::vector<float> mean;
  std::vector<float> scale;
};

// The Q-network, implemented as a torch::nn::Module in network.cpp. This interface keeps that
// header, which takes about 15 s to compile, out of other files.
class Network : public QFunction {
 public:
  // Returns [batch, actions * atoms]. Tensors are on the network's device, and autograd records.
  virtual Tensor forward(const Tensor& observations, Random* noise,
                         RecurrentState* recurrent_state = nullptr) = 0;
  [[nodiscard]] virtual const Head& head() const = 0;

  // Changes the value normalization and rescales the output layer to preserve the Q-values (PopArt:
  // van Hasselt et al., 2016).
  virtual void rescale(const ValueNormalization& normalization) = 0;

  // He-normal weights and normal hidden biases. The user's torso keeps its saved parameters.
  virtual void initialize(Random& random) = 0;

  // Call after `initialize`. If uint8 images use at most 1/4 of their declared range, divides the
  // first convolution's weights by the maximum scaled pixel of `observations` over all ranks.
  virtual void calibrate_pixel_scale(const Tensor& observations, Communicator& communicator) = 0;

  // The parameters, in order: the leaves of the autograd graph. With fused kernels each dense layer
  // is one leaf, which aliases the tensors of `get_named_tensors`.
  [[nodiscard]] virtual const std::vector<Tensor>& leaves() const = 0;
  // The flat buffer that all parameters are views of.
  [[nodiscard]] virtual const Tensor& weights() const = 0;

  // Require Layout::normalizes_inputs. Categorical elements are not normalized.
  [[nodiscard]] virtual InputNormalization get_input_normalization() const = 0;
  virtual void set_input_normalization(const InputNormalization& input_normalization) = 0;

  // Whether the next three methods may be called. They split `forward` before the output layer, so
  // that a head with many atoms computes only the outputs that are needed.
  [[nodiscard]] virtual bool has_separable_output() const = 0;
  // [batch, features]: the output layer's input.
  virtual Tensor forward_hidden(const Tensor& observations, Random* noise,
                                RecurrentState* recurrent_state) = 0;
  // [batch, atoms]: the outputs of action[batch].
  [[nodiscard]] virtual Tensor forward_action(const Tensor& hidden, const Tensor& action) const = 0;
  // [batch, actions]: Head::compute_values of all outputs.
  [[nodiscard]] virtual Tensor forward_values(const Tensor& hidden) const = 0;
};

// A null `head` is constructed from `config.head`.
std::unique_ptr<Network> make_network(const Backend& backend, const NetworkConfig& config,
                                      const Spec& spec, std::shared_ptr<Head> head = {});

}  // namespace dqn
