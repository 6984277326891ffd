#include "kernels/scratch.h"

#include <new>
#include <vector>

namespace dqn::kernels {
namespace {

// A block joins the pool of the thread that releases it. Without a limit, a thread that destroys
// another thread's autograd graphs would accumulate their blocks.
constexpr size_t kMaxPooledBlocks = 64;

std::vector<ScratchBuffer::Block>& get_thread_local_pool() {
  thread_local std::vector<ScratchBuffer::Block> blocks;
  return blocks;
}

}  // namespace

ScratchBuffer::ScratchBuffer(int64_t float_count) {
  if (float_count == 0) return;
  if (auto& blocks = get_thread_local_pool(); !blocks.empty()) {
    block_ = std::move(blocks.back());
    blocks.pop_back();
  }
  if (block_.size >= float_count) return;
  block_ = {hwy::AllocateAligned<float>(float_count), float_count};
  if (!block_.memory) throw std::bad_alloc();
}

void ScratchBuffer::return_to_pool() {
  auto& blocks = get_thread_local_pool();
  if (blocks.size() < kMaxPooledBlocks) blocks.push_back(std::move(block_));
}

}  // namespace dqn::kernels
