#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>

#include "agent/cuda_module.h"

namespace dqn {
namespace {

using c10::cuda::CUDAStream;

// Up to this size, a copy takes less time than synchronizing with a second stream.
constexpr size_t kMaxDirectCopyBytes = size_t{1} << 18;
// cuDNN benchmarking and workspace allocation occur in the first calls and cannot be captured.
constexpr int kWarmUpCalls = 3;

void add_stream_dependency(const CUDAStream& producer, const CUDAStream& consumer) {
  c10::Event event(at::kCUDA);
  event.record(producer.unwrap());
  event.block(consumer.unwrap());
}

class CapturedGraph {
 public:
  explicit CapturedGraph(std::function<void()> task) : task_(std::move(task)) {}

  void run() {
    // The default stream cannot be captured, and the warm-up must run on the capture stream.
    if (call_count_ <= kWarmUpCalls) {
      const CUDAStream main_stream = c10::cuda::getCurrentCUDAStream();
      add_stream_dependency(main_stream, capture_stream_);
      {
        const c10::cuda::CUDAStreamGuard guard(capture_stream_);
        call_count_++ < kWarmUpCalls ? task_() : capture();
      }
      add_stream_dependency(capture_stream_, main_stream);
    }
    if (call_count_ > kWarmUpCalls) graph_.replay();
  }

 private:
  void capture() {
    c10::cuda::device_synchronize();
    graph_.capture_begin();
    task_();
    graph_.capture_end();
  }

  std::function<void()> task_;
  CUDAStream capture_stream_ = c10::cuda::getStreamFromPool();
  at::cuda::CUDAGraph graph_;
  int call_count_ = 0;
};

class CudaAccelerator final : public Accelerator {
 public:
  [[nodiscard]] at::Device device() const override {
    return {at::kCUDA, c10::cuda::current_device()};
  }

  [[nodiscard]] double get_free_bytes() const override {
    size_t free_size = 0;
    size_t total_size = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free_size, &total_size));
    return static_cast<double>(free_size);
  }

  // GPUs before Ampere (compute capability 8) only emulate bf16.
  [[nodiscard]] bool has_bf16() const override {
    int major_version = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&major_version, cudaDevAttrComputeCapabilityMajor,
                                          device().index()));
    return major_version >= 8;
  }

  // LibTorch reuses pinned memory only after all copies from it have completed.
  Tensor allocate_staging_buffer(int64_t byte_count) override {
    return at::empty({byte_count}, at::TensorOptions(at::kByte).pinned_memory(true));
  }

  void upload(const Tensor& destination, const Tensor& pinned_buffer) override {
    if (pinned_buffer.nbytes() <= kMaxDirectCopyBytes) {
      destination.copy_(pinned_buffer, /*non_blocking=*/true);
      return;
    }
    // Queued kernels may still read `destination`, so upload to a temporary device buffer first.
    const CUDAStream main_stream = c10::cuda::getCurrentCUDAStream();
    Tensor device_buffer;
    {
      const c10::cuda::CUDAStreamGuard guard(copy_stream_);
      device_buffer = pinned_buffer.to(device(), at::kByte, /*non_blocking=*/true);
    }
    add_stream_dependency(copy_stream_, main_stream);
    destination.copy_(device_buffer, /*non_blocking=*/true);
    c10::cuda::CUDACachingAllocator::recordStream(device_buffer.storage().data_ptr(), main_stream);
  }

  std::function<void()> capture_graph(std::function<void()> task) override {
    return [graph = std::make_shared<CapturedGraph>(std::move(task))] { graph->run(); };
  }

  // Memory freed by `second_task` is reused on `side_stream_` only in a later call, which first
  // waits for the main stream.
  void run_concurrently(const std::function<void()>& first_task,
                        const std::function<void()>& second_task) override {
    const CUDAStream main_stream = c10::cuda::getCurrentCUDAStream();
    add_stream_dependency(main_stream, side_stream_);
    {
      const c10::cuda::CUDAStreamGuard guard(side_stream_);
      second_task();
    }
    first_task();
    add_stream_dependency(side_stream_, main_stream);
  }

 private:
  CUDAStream side_stream_ = c10::cuda::getStreamFromPool(/*isHighPriority=*/true);
  CUDAStream copy_stream_ = c10::cuda::getStreamFromPool();
};

bool has_gpu() {
  return c10::cuda::device_count() > 0;
}

std::unique_ptr<Accelerator> make_cuda_accelerator(uint64_t seed) {
  at::Context& context = at::globalContext();
  context.lazyInitDevice(at::kCUDA);
  context.setBenchmarkCuDNN(true);
  context.setAllowTF32CuDNN(false);  // TF32 would reduce fp32 precision.
  at::Generator generator = context.defaultGenerator({at::kCUDA, c10::cuda::current_device()});
  generator.set_current_seed(seed);
  return std::make_unique<CudaAccelerator>();
}

}  // namespace

extern "C" const CudaEntryPoints dqn_cuda_entries{has_gpu, make_cuda_accelerator};

}  // namespace dqn
