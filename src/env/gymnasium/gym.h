#pragma once

#include "config/config.h"
#include "env/batch.h"
#include "env/timeout.h"

namespace dqn {

// For `env = "gym:ID"`. Each batch uses up to `cpu_count` processes; `render` enables rendering.
BatchMaker make_gym_factory(const EnvConfig& env, const Timeout& timeout, int cpu_count,
                            bool render);

}  // namespace dqn
