#pragma once

#include "net/dense_layers.h"
#include "ops/recurrence.h"

namespace dqn {

// A GRU or LSTM. The preceding dense layers compute the input gate terms for all steps at once.
class RecurrentCell : public torch::nn::Module {
 public:
  // `shape` describes the hidden-to-gates layer.
  RecurrentCell(const Backend& backend, const LayerShape& shape)
      : backend_(backend),
        hidden_size_(shape.input_count),
        hidden_layer_(register_module("hidden", std::make_shared<DenseLayer>(shape))) {}

  Tensor forward(const Tensor& gates, RecurrentState& recurrent_state) const {
    return forward_recurrent(backend_, hidden_layer_->weights(), gates, recurrent_state);
  }

  // The second gate is the GRU's update gate or the LSTM's forget gate; a bias of 1 retains state.
  void initialize(Random& random) {
    hidden_layer_->initialize(random, 0);
    hidden_layer_->weights()->bias.detach().narrow(0, hidden_size_, hidden_size_).fill_(1);
  }

 private:
  Backend backend_;
  int64_t hidden_size_;
  std::shared_ptr<DenseLayer> hidden_layer_;
};

}  // namespace dqn
