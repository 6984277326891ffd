#pragma once

#include "net/network.h"
#include "replay/transitions.h"

// Forward passes over a batch of either transitions or sequences.
namespace dqn {

// Network::forward or Network::forward_hidden.
using ForwardMethod = Tensor (Network::*)(const Tensor&, Random*, RecurrentState*);

// Whether a pass over `batch` can compute only one action's outputs per row.
inline bool can_select_action(const Network& network, const Transitions& batch) {
  return network.has_separable_output() && batch.action.dim() == 1;
}

// R2D2 (Kapturowski and others, 2019): starts from the stored state, runs the burn-in without
// gradients, and returns the outputs of the next `step_count` steps.
inline Tensor unroll_sequences(Network& network, const BatchConfig& config,
                               const Transitions& batch, Random& noise_rng, int64_t step_count,
                               ForwardMethod forward) {
  const int64_t width = batch.state.size(0);  // sequences, and so rows per step
  RecurrentState state{batch.state};
  const auto forward_steps = [&](int64_t first_step, int64_t count) {
    state.carry_mask = batch.carry.narrow(0, first_step, count);
    const Tensor observations = batch.observation.narrow(0, first_step * width, count * width);
    return (network.*forward)(observations, &noise_rng, &state);
  };
  if (config.burn_in > 0) {
    const c10::NoGradGuard no_grad;
    forward_steps(0, config.burn_in);
  }
  return forward_steps(config.burn_in, step_count);
}

inline Tensor forward_current_observations(Network& network, const BatchConfig& config,
                                           const Transitions& batch, Random& noise_rng,
                                           ForwardMethod forward = &Network::forward) {
  if (!batch.state.defined()) return (network.*forward)(batch.observation, &noise_rng, nullptr);
  return unroll_sequences(network, config, batch, noise_rng, config.sequence_length, forward);
}

inline Tensor forward_next_observations(Network& network, const BatchConfig& config,
                                        const Transitions& batch, Random& noise_rng,
                                        ForwardMethod forward = &Network::forward) {
  if (!batch.state.defined())
    return (network.*forward)(batch.next_observation, &noise_rng, nullptr);
  const int64_t step_count = config.sequence_length + config.max_n_step;
  return unroll_sequences(network, config, batch, noise_rng, step_count, forward)
      .index_select(0, batch.next_row);
}

// The action masks for the rows of `forward_current_observations`.
inline Tensor get_current_masks(const BatchConfig& config, const Transitions& batch) {
  if (!batch.state.defined() || !batch.mask.defined()) return batch.mask;
  return batch.mask.narrow(0, config.burn_in * batch.state.size(0), batch.action.size(0));
}

}  // namespace dqn
