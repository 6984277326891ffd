#pragma once

#include <span>

#include "net/q_function.h"

// A policy that was trained with the option history, as its users run it: it takes the
// environment's own observations, one step at a time, and keeps the history in its state. A row of
// the state is
//   [recurrent cell | History::length frames, oldest first | step index | action]
// and all zeros at an episode's start. The action has one entry per choice, counted from 0.
namespace dqn {

// Returns `network` itself unless `spec`, which is the network's, has a history. The caller must
// write the action that it plays into the state that each call returns.
std::unique_ptr<QFunction> add_history_state(std::unique_ptr<QFunction> network, const Spec& spec);

// `action` is as for Batch::step, and `state` is one row.
void write_history_action(const Spec& spec, std::span<const int64_t> action,
                          std::span<float> state);

}  // namespace dqn
