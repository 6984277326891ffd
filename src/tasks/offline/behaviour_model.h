#pragma once

#include "tasks/offline/episode_sample.h"

namespace dqn {

// Behaviour cloning: fits the logging policy on `training`, and sets `behaviour_probs` in each
// `held_out` sample, to measure action coverage. Returns each training transition's leverage.
std::vector<float> fit_behaviour_model(int64_t frame_stack, const EpisodeSample& training,
                                       std::span<EpisodeSample* const> held_out);

}  // namespace dqn
