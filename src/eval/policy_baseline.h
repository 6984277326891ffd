#pragma once

#include "env/batch.h"
#include "net/q_function.h"

namespace dqn {

// A trained policy, and how its inputs derive from the environment's observations.
struct PolicyBaseline {
  int64_t frame_stack = 1;
  History history;
  std::function<std::unique_ptr<QFunction>(const Backend&, const Spec&)> load;
};

// Makes `baseline` the baseline of each batch. If it is recurrent, it must be asked at every step
// from the start of an episode.
BatchMaker add_policy_baseline(BatchMaker make_batch, PolicyBaseline baseline);

}  // namespace dqn
