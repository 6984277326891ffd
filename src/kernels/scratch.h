#pragma once

#include <hwy/aligned_allocator.h>

#include <cstdint>
#include <utility>

namespace dqn::kernels {

// Aligned, uninitialized floats from a thread-local LIFO pool, so that a steady-state loop
// allocates nothing and reuses cached memory.
class ScratchBuffer {
 public:
  ScratchBuffer() = default;
  explicit ScratchBuffer(int64_t float_count);
  ~ScratchBuffer() {
    if (block_.memory) return_to_pool();
  }
  ScratchBuffer(ScratchBuffer&&) = default;
  ScratchBuffer& operator=(ScratchBuffer&& other) noexcept {
    std::swap(block_, other.block_);  // `other` returns the previous block to the pool
    return *this;
  }

  [[nodiscard]] float* data() const { return block_.memory.get(); }

  struct Block {
    hwy::AlignedFreeUniquePtr<float[]> memory;
    int64_t size = 0;
  };

 private:
  void return_to_pool();

  Block block_;
};

}  // namespace dqn::kernels
