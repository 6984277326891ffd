#pragma once

#include <atomic>

#include "config/config.h"
#include "env/batch.h"

namespace dqn {

// Resolves config.name, or throws InputError with the closest name, which may be in `other_names`.
// A batch uses up to `cpu_count` processes. `render` enables rendering. `stop_signal`: see Timeout.
BatchMaker find_environment(const EnvConfig& config, int cpu_count = 1, bool render = false,
                            const std::atomic<int>* stop_signal = nullptr,
                            std::vector<std::string> other_names = {});

}  // namespace dqn
