#pragma once

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <memory>

#include "core/communicator.h"
#include "core/error.h"

namespace dqn {

// Joins the launcher's MPI job, or returns a single-process communicator if there is none. Throws
// InputError if this build cannot join the job.
inline std::unique_ptr<Communicator> create_communicator() {
  // Set by the launchers of MPICH, Open MPI, and Slurm with PMI-2 or PMIx.
  const char* world_size = std::getenv("PMI_SIZE");
  if (world_size == nullptr) world_size = std::getenv("OMPI_COMM_WORLD_SIZE");
  if (world_size == nullptr && std::getenv("PMIX_RANK") != nullptr)
    world_size = std::getenv("SLURM_STEP_NUM_TASKS");
  if (world_size == nullptr || std::string_view(world_size) == "1")
    return std::make_unique<Communicator>();

  void* const module = dlopen("libdqn_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  if (module == nullptr) {
    throw InputError(fmt::format(
        "this dqn cannot use MPI; docs/building.md says how to add it ({})", dlerror()));
  }
  std::unique_ptr<Communicator> communicator(
      reinterpret_cast<Communicator* (*)()>(dlsym(module, "dqn_join_mpi"))());
  if (communicator->size() == 1)
    throw InputError("MPI world size is 1: the launcher is from another MPI than this dqn build");
  return communicator;
}

}  // namespace dqn
