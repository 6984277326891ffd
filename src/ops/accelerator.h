#pragma once

#include <functional>

#include "ops/tensor.h"

namespace dqn {

// A device with its own memory, which executes queued work asynchronously to the host.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  [[nodiscard]] virtual at::Device device() const = 0;
  [[nodiscard]] virtual double get_free_bytes() const = 0;
  [[nodiscard]] virtual bool has_bf16() const { return false; }

  // Returns host memory to fill and pass to `upload`; it must not be accessed afterwards.
  virtual Tensor allocate_staging_buffer(int64_t byte_count) = 0;
  // Copies flat bytes. Takes effect after all queued work, but the transfer may overlap that work.
  virtual void upload(const Tensor& destination, const Tensor& staging_buffer) = 0;

  // Returns a function that replays the operations queued by `work`, which must read no tensor
  // value on the host and must call the same operators on the same memory every time.
  virtual std::function<void()> capture_graph(std::function<void()> work) = 0;

  // Queues both; they may execute concurrently, so neither may write what the other reads.
  virtual void run_concurrently(const std::function<void()>& first_work,
                                const std::function<void()>& second_work) {
    second_work();
    first_work();
  }
};

}  // namespace dqn
