#pragma once

#include "ops/tensor.h"

namespace dqn {

// Recurrent state of a batch of sequences, whose rows are ordered [step, sequence].
struct RecurrentState {
  Tensor state;       // [sequences, size]: the initial state; a forward pass stores the final one
  Tensor carry_mask;  // [steps, sequences]: 0 at an episode start, else 1; undefined for one step
};

}  // namespace dqn
