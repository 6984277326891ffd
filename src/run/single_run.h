#pragma once

#include "run/run.h"
#include "storage/run_directory.h"

namespace dqn {

// Trains one seed with up to `cpu_count` threads, from the directory's checkpoint if it has one.
// `options` must be validated. With `is_multi_seed`, the seed gets no report.html of its own.
RunResult run_single_seed(const Options& options, const RunDirectory& directory, const Task& task,
                          const Hooks& hooks, int cpu_count, bool is_multi_seed = false);

// Throws InputError if a run with so many steps and episodes is longer than the options allow.
void check_length(const Options& options, int64_t steps, int64_t episodes);

}  // namespace dqn
