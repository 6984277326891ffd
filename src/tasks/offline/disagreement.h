#pragma once

#include <nlohmann/json_fwd.hpp>

#include "tasks/offline/episode_sample.h"

namespace dqn {

// Report data: where the policy's `actions` differ from the logged ones, and their coverage.
nlohmann::ordered_json summarize_disagreement(const EpisodeSample& sample,
                                              std::span<const int64_t> actions);

}  // namespace dqn
