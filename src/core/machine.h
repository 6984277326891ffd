#pragma once

#include "core/communicator.h"

namespace dqn {

// This rank's share of the usable CPUs, which other ranks on the host may also be allowed to use.
int count_rank_cpus(Communicator& communicator);

// Resources available to this process under its affinity mask, rlimits and cgroup limits.
int count_usable_cpus();
double get_usable_memory_bytes();

// Removes the shared memory file that LLVM's OpenMP runtime creates when it starts, and that
// SIGKILL or std::_Exit would leak.
void remove_openmp_registration();

}  // namespace dqn
