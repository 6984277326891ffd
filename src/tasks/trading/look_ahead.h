#pragma once

#include "tasks/trading/bars.h"

namespace dqn {

// Throws InputError, naming the feature, if one is almost determined by later bars and not by
// earlier ones. Tests the bars up to `last_bar`. A feature that is merely predictive passes.
void check_no_look_ahead(const Bars& bars, int64_t last_bar);

}  // namespace dqn
