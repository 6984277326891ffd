#pragma once

#include "ops/dense.h"
#include "ops/recurrent_state.h"

namespace dqn {

// PyTorch's GRU (3 gates) or LSTM (4). Maps the input projections gates[steps * sequences, gates]
// to every step's output; `hidden_layer` projects the previous output. BPTT stops between calls.
Tensor forward_recurrent(const Backend& backend,
                         const std::shared_ptr<const DenseWeights>& hidden_layer,
                         const Tensor& gates, RecurrentState& recurrent_state);

}  // namespace dqn
