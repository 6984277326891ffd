#pragma once

#include "tasks/offline/episodes.h"

namespace dqn {

// Throws TableError for an input column that holds information from after its row's action, unless
// the user assigned its role explicitly. Calls `warn` if a leak is only possible.
void check_leaks(const LogRows& rows, const EpisodeLayout& layout, const WarningCallback& warn);

// Throws TableError unless propensities are in (0, 1] and, if auto-detected, calibrated.
void check_propensities(const LogRows& rows);

}  // namespace dqn
