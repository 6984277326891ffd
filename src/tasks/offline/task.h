#pragma once

#include "eval/task_kind.h"
#include "tasks/offline/config.h"

namespace dqn {

// Offline RL: the env "data", which trains on logged decisions only.
const TaskKind& get_offline_task();

// Reads the log in `config.data` as demonstrations for an environment with `spec`.
LogSubset read_demonstrations(const LogConfig& config, const Spec& spec,
                              const WarningCallback& warn);

}  // namespace dqn
