#pragma once

#include "config/options.h"
#include "eval/task_kind.h"

// The built-in tasks that have their own data and score.
namespace dqn {

std::span<const TaskKind* const> list_task_kinds();

// Null for an env that is none of them.
const TaskKind* find_task_kind(const std::string& env);

// Calls validate_options, and each kind's check_config.
void check_options(const Options& options);

}  // namespace dqn
