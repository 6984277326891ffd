#pragma once

#include "tasks/offline/episodes.h"

// Detection of time limits that a log does not mark as truncation. Both functions report to `warn`.
namespace dqn {

// Time limits also set Gym's `done`: clears `terminated` there, unless an input reveals the limit.
void truncate_done_at_limit(const LogRows& rows, EpisodeLayout& layout,
                            const WarningCallback& warn);

// With only a termination flag, a truncated episode merges with the next. Splits episodes where the
// observation returns to the initial distribution at a fixed period.
void split_at_unmarked_limit(const LogRows& rows, EpisodeLayout& layout,
                             const WarningCallback& warn);

}  // namespace dqn
