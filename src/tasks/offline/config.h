#pragma once

#include "config/config.h"

namespace dqn {

struct LogConfig : TaskConfig {
  explicit LogConfig(const Config& config) : TaskConfig(config.task) {}

#define DQN_SECTION(title)
#define DQN_OPTION(type, name, initial, rule, help) type name = get_option<type>(#name);
#define DQN_REQUIRES(names, condition, requirement)
#include "tasks/offline/options.inc"
#undef DQN_REQUIRES
#undef DQN_OPTION
#undef DQN_SECTION
};

}  // namespace dqn
