#pragma once

#include "ops/accelerator.h"

namespace dqn {

// Exported by cuda.cpp as the symbol dqn_cuda_entries.
struct CudaEntryPoints {
  bool (*has_gpu)();
  std::unique_ptr<Accelerator> (*make_accelerator)(uint64_t seed);
};

bool has_cuda();

// Throws InputError with setup instructions unless has_cuda().
std::unique_ptr<Accelerator> make_cuda(uint64_t seed);

}  // namespace dqn
