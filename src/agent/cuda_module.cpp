#include "agent/cuda_module.h"

#include <dlfcn.h>

#include "core/error.h"

namespace dqn {
namespace {

// Loads cuda.cpp on demand: LibTorch's CUDA libraries are slow to load and may be absent.
struct CudaModule {
  const CudaEntryPoints* entry_points = nullptr;
  std::string load_error;

  CudaModule() {
    if (void* module = dlopen("libdqn_cuda.so", RTLD_NOW | RTLD_GLOBAL))
      entry_points = static_cast<const CudaEntryPoints*>(dlsym(module, "dqn_cuda_entries"));
    if (entry_points == nullptr) load_error = dlerror();
  }
};

const CudaModule& get_cuda_module() {
  static const CudaModule module;
  return module;
}

}  // namespace

bool has_cuda() {
  return get_cuda_module().entry_points != nullptr && get_cuda_module().entry_points->has_gpu();
}

std::unique_ptr<Accelerator> make_cuda(uint64_t seed) {
  const auto& [entry_points, load_error] = get_cuda_module();
  if (entry_points == nullptr) {
    throw InputError(
        "device cuda needs a build with CUDA: run `DQN_CUDA=1 scripts/dqn ...`, or see docs/gpu.md "
        "(" +
        load_error + ")");
  }
  if (!has_cuda()) {
    throw InputError(
        "device cuda: this build has CUDA, but finds no GPU; check the driver with nvidia-smi");
  }
  return entry_points->make_accelerator(seed);
}

}  // namespace dqn
