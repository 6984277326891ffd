#pragma once

#include "config/options.h"
#include "eval/task_kind.h"

// The option baseline. `trust` lets a policy's torso run that this user has not run before.
namespace dqn {

// Gives the batches of `make_batch` the input names and the baseline of `options`. `is_callers` if
// a C++ program supplied them.
BatchMaker apply_task_options(BatchMaker make_batch, const Options& options, bool is_callers,
                              bool trust);

// The baseline of a task with its own score; nullopt if it has none.
std::optional<TaskKind::Baseline> load_task_baseline(const Options& options, bool trust);

}  // namespace dqn
