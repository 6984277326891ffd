#pragma once

#include "env/batch.h"

// The option history. A frame is the previous action (one value per branch), the step index and the
// environment's observation. The network sees a frame stack of the current frame and
// History::length earlier ones, so replay stores each frame once.
namespace dqn {

// The previous action in an episode's first frame.
constexpr int64_t kNoPreviousAction = -1;

// Returns `make_batch` if `length` is 0. `max_step_index` is that of a trained policy; by default
// it follows from the environment's time limit.
BatchMaker add_history(BatchMaker make_batch, int64_t length,
                       std::optional<int64_t> max_step_index = {});

// Throws InputError if the observations are already stacks, or would become too large.
Spec make_history_spec(const Spec& env_spec, int64_t length,
                       std::optional<int64_t> max_step_index = {});
// The inverse of make_history_spec.
Spec remove_history(Spec spec);

// The number of leading fields of a frame that are not the environment's. Each is one float.
inline int64_t count_history_fields(const Spec& spec) {
  return spec.history.length > 0 ? spec.branch_count() + 1 : 0;
}

}  // namespace dqn
