#pragma once

#include "config/config.h"
#include "env/environment.h"
#include "ops/accelerator.h"
#include "ops/backend.h"
#include "replay/log.h"

namespace dqn {

// Throws InputError if this machine cannot run `trainer_count` such trainers concurrently.
void check_resources(const Config& config, const Spec& spec, int64_t trainer_count,
                     const LogSubset& log);

// The thread count for the network of `config`, limited by `cpu_count` and the option threads.
int choose_thread_count(const Config& config, const Spec& spec, int cpu_count);

// Also sets LibTorch's process-wide thread count.
Backend make_backend(const ComputeConfig& config, ThreadPool& thread_pool,
                     Accelerator* accelerator = nullptr);

// Restores LibTorch's thread count, which belongs to the library's caller, on destruction.
class TorchThreadGuard {
 public:
  TorchThreadGuard();
  TorchThreadGuard(const TorchThreadGuard&) = delete;
  TorchThreadGuard& operator=(const TorchThreadGuard&) = delete;
  ~TorchThreadGuard();

 private:
  int thread_count_;
};

}  // namespace dqn
