#pragma once

#include <array>

#include "core/state.h"

namespace dqn {

// A prefix-sum tree over non-negative priorities. A node's 16 children fill one cache line, so a
// million leaves need five levels. Sums are recomputed from the children, so rounding errors do not
// accumulate. Methods process a batch level by level, which overlaps its cache misses.
class SumTree {
 public:
  explicit SumTree(int64_t leaf_count);

  [[nodiscard]] float total() const { return total_; }
  [[nodiscard]] float get_priority(int64_t leaf) const {
    return levels_[0][leaf >> kLog2Fanout].priorities[leaf % kFanout];
  }

  // If a leaf occurs twice, its later priority wins.
  void set_priorities(std::span<const int64_t> leaves, std::span<const float> priorities);

  // Finds, for each target in [0, total], the nonzero leaf whose prefix-sum interval contains it.
  // Overwrites `targets`. float is faster, but resolves only kMaxLeavesForFloat leaves.
  static constexpr int64_t kMaxLeavesForFloat = int64_t{1} << 20;
  template <class Real>
  void find_leaves(std::vector<Real>& targets, std::span<int64_t> leaves) const;

  // The leaves from `used_leaf_count` on must have priority 0.
  void visit_first_leaves(StateVisitor& state, int64_t used_leaf_count);

 private:
  static constexpr int kLog2Fanout = 4;
  static constexpr int kFanout = 1 << kLog2Fanout;
  struct alignas(64) Node {
    std::array<float, kFanout> priorities{};
  };

  void update_parent(size_t level, int64_t node);

  std::vector<std::vector<Node>> levels_;  // from the leaves up to a single node
  float total_ = 0;
};

}  // namespace dqn
