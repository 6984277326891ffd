#include "train/resources.h"

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>

#include "agent/cuda_module.h"
#include "algorithms/registry.h"
#include "core/error.h"
#include "core/machine.h"
#include "eval/best_policy_tracker.h"
#include "kernels/simd.h"
#include "net/layout.h"
#include "replay/log_buffer.h"

namespace dqn {

void check_resources(const Config& config, const Spec& spec, int64_t trainer_count,
                     const LogSubset& log) {
  const bool needs_bf16 = config.compute.precision == Precision::bf16;
  if (needs_bf16 && !config.compute.uses_cuda && !kernels::has_bf16()) {
    throw InputError(fmt::format(
        "precision bf16 needs a CPU with bf16 dot products (AVX512-BF16), and the kernels here run "
        "on {}; use fp32",
        kernels::get_simd_target()));
  }
  if (needs_bf16 && config.compute.uses_cuda && !make_cuda(0)->has_bf16())
    throw InputError("precision bf16 needs a GPU of compute capability 8 or later; use fp32");
  if (config.env.hindsight == true && !spec.goals) {
    throw InputError(
        "hindsight needs a Gymnasium environment with the method compute_reward, and with "
        "achieved_goal and desired_goal in a Dict observation");
  }
  if (config.learner.network.is_table()) return;

  struct Allocation {
    double bytes;
    std::string_view component;
    std::string_view option;
  };
  const Layout layout(config.learner.network, spec);
  constexpr int kCopiesForExport = 3;
  const double weight_copy_count =
      count_weight_copies(config.agent) * static_cast<int>(config.count_members()) +
      kCopiesForExport + (config.evaluation.interval > 0 ? BestPolicyTracker::kMaxCandidates : 0);
  const auto sample_count =
      static_cast<double>(config.learner.batch.get_observation_count() + config.env.count);
  const double sample_bytes =
      4 * 3 * layout.count_activations() + 2 * static_cast<double>(spec.observation_bytes());
  const ReplayConfig& replay = config.replay;
  const std::vector<Allocation> allocations{
      {config.task.is_offline ? 0 : ReplayBuffer::estimate_bytes(spec, replay), "replay",
       replay.capacity_option},
      {log.log ? LogBuffer::estimate_bytes(log, spec, replay) : 0, "the log", "the rows of data"},
      {4 * weight_copy_count * layout.count_parameters(), "the network", "hidden"},
      {sample_count * sample_bytes, "a batch", "batch_size"}};
  const auto copies = static_cast<double>(trainer_count);
  double total_bytes = 0;
  for (const Allocation& allocation : allocations) total_bytes += allocation.bytes * copies;
  const double usable_bytes = get_usable_memory_bytes();
  if (total_bytes <= usable_bytes) return;
  const Allocation& largest = *std::ranges::max_element(allocations, {}, &Allocation::bytes);
  throw InputError(fmt::format(
      "{} {:.0f} bytes ({:.1f} GB) of memory, {:.0f} of them for {}, and {:.0f} bytes ({:.1f} GB) "
      "are available; lower {}{}",
      trainer_count > 1 ? fmt::format("{} seeds or ranks at once need", trainer_count)
                        : "this run needs",
      total_bytes, total_bytes / 1e9, largest.bytes * copies, largest.component, usable_bytes,
      usable_bytes / 1e9, largest.option, trainer_count > 1 ? " or threads" : ""));
}

int choose_thread_count(const Config& config, const Spec& spec, int cpu_count) {
  const ComputeConfig& compute = config.compute;
  const NetworkConfig& network = config.learner.network;
  if (!compute.uses_fused_kernels || compute.uses_cuda || network.is_table()) return 1;
  if (compute.threads > 0) return std::min(static_cast<int>(compute.threads), cpu_count);
  // The optimizer's pass over the weights costs about as much as eight samples.
  const double multiply_adds =
      Layout(network, spec).count_multiply_adds() *
      static_cast<double>(config.learner.batch.get_observation_count() + 8);
  // Each thread adds synchronization cost, so the optimal count grows as the work's square root.
  constexpr double kMultiplyAddsPerThread = 70'000;
  constexpr int kMaxThreads = 8;
  // A user torso is slow for its parameter count, and its two passes can run in parallel.
  const double min_count =
      std::max<double>(network.has_user_torso() ? 2 : 1, config.count_members());
  const double optimum = std::max(std::sqrt(multiply_adds / kMultiplyAddsPerThread), min_count);
  return static_cast<int>(std::min<double>(optimum, std::min(cpu_count, kMaxThreads)));
}

static void set_torch_thread_count(int count) {
  at::set_num_threads(count);
  remove_openmp_registration();  // that call started OpenMP
}

Backend make_backend(const ComputeConfig& config, ThreadPool& thread_pool,
                     Accelerator* accelerator) {
  const bool is_fused = config.uses_fused_kernels;
  // LibTorch's threads busy-wait, and its reductions depend on the thread count.
  set_torch_thread_count(is_fused ? 1 : std::max(1, static_cast<int>(config.threads)));
  return {.fused = is_fused,
          .bf16 = is_fused && config.precision != Precision::fp32 &&
                  (accelerator != nullptr ? accelerator->has_bf16() : kernels::has_bf16()),
          .thread_pool = &thread_pool,
          .device = accelerator != nullptr ? accelerator->device() : at::kCPU,
          .accelerator = accelerator};
}

TorchThreadGuard::TorchThreadGuard() : thread_count_(at::get_num_threads()) {
  set_torch_thread_count(thread_count_);  // reading the count has started OpenMP too
}

TorchThreadGuard::~TorchThreadGuard() {
  at::set_num_threads(thread_count_);
}

}  // namespace dqn
