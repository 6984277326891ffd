#pragma once

#include "replay/log.h"

namespace dqn {

// Rates the action of each transition in `subset`; returns empty unless the observation is a single
// category. There nothing generalizes between states, and the maximum of noisy Q-values is usually
// a rare action's. As in safe policy improvement (Laroche et al., 2019), a rare action is
// inconclusive unless count-based value iteration separates it from the state's best action.
std::vector<ActionRating> rate_actions(const LogSubset& subset, double gamma);

}  // namespace dqn
