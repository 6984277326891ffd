#pragma once

#include "kernels/dense_stack.h"

namespace dqn::kernels {

// A GRU or LSTM over sequences, in PyTorch's gate order. The state is h, or [h, c] for an LSTM.
struct Recurrence {
  bool is_lstm = false;
  int64_t step_count = 0;
  int64_t hidden_size = 0;
  DenseStack hidden_layer;            // previous output to gates; also holds batch_size
  const float* carry_mask = nullptr;  // [steps, batch], or null: scales the state before each step
};

// Maps the input projections gates[steps, batch, gates] to outputs[steps, batch, hidden_size] and
// advances `state` in place. With `record_tape`, returns the tape for the backward pass.
ScratchBuffer recurrence_forward(const Recurrence& cell, const float* gates, float* state,
                                 float* outputs, bool record_tape);

// Accumulates the hidden layer's gradients, and writes `gates_grad`.
void recurrence_backward(const Recurrence& cell, const ScratchBuffer& tape,
                         const float* outputs_grad, float* gates_grad);

}  // namespace dqn::kernels
