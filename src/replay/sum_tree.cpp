#include "replay/sum_tree.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <utility>

namespace dqn {

SumTree::SumTree(int64_t leaf_count) {
  for (int64_t node_count = leaf_count; levels_.empty() || node_count > 1;) {
    node_count = (node_count + kFanout - 1) / kFanout;
    levels_.emplace_back(node_count);
  }
}

void SumTree::update_parent(size_t level, int64_t node) {
  const auto& children = levels_[level][node].priorities;
  std::array<float, 4> sums{};  // four partial sums, so that compilers vectorize the additions
  for (size_t i = 0; i < 4; ++i)
    sums[i] = (children[i] + children[i + 4]) + (children[i + 8] + children[i + 12]);
  const float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
  if (level + 1 == levels_.size()) {
    total_ = sum;
  } else {
    levels_[level + 1][node >> kLog2Fanout].priorities[node % kFanout] = sum;
  }
}

void SumTree::set_priorities(std::span<const int64_t> leaves, std::span<const float> priorities) {
  for (size_t i = 0; i < leaves.size(); ++i)
    levels_[0][leaves[i] >> kLog2Fanout].priorities[leaves[i] % kFanout] = priorities[i];
  for (size_t level = 0; level < levels_.size(); ++level) {
    int64_t previous_node = -1;
    for (const int64_t leaf : leaves) {
      const int64_t node = leaf >> (kLog2Fanout * (level + 1));
      // Sorted leaves share most upper nodes.
      if (std::exchange(previous_node, node) != node) update_parent(level, node);
    }
  }
}

template <class Real>
void SumTree::find_leaves(std::vector<Real>& targets, std::span<int64_t> leaves) const {
  std::ranges::fill(leaves, 0);
  for (size_t level = levels_.size(); level-- > 0;) {
    for (size_t i = 0; i < targets.size(); ++i) {
      const auto& priorities = levels_[level][leaves[i]].priorities;
      std::array<Real, kFanout> prefix_sums;  // NOLINT(*-member-init)
      Real sum = 0;
      int child = -1;
      for (int c = 0; c < kFanout; ++c) {
        prefix_sums[c] = sum;
        child += sum <= targets[i] ? 1 : 0;
        sum += priorities[c];
      }
      child = std::max(child, 0);  // if the target is NaN
      // A target at or, by rounding, above the total lands past the last nonzero priority.
      while (child > 0 && priorities[child] == 0) --child;
      targets[i] -= prefix_sums[child];
      leaves[i] = leaves[i] * kFanout + child;
      if (level > 0) hwy::Prefetch(&levels_[level - 1][leaves[i]]);
    }
  }
}

template void SumTree::find_leaves(std::vector<float>&, std::span<int64_t>) const;
template void SumTree::find_leaves(std::vector<double>&, std::span<int64_t>) const;

void SumTree::visit_first_leaves(StateVisitor& state, int64_t used_leaf_count) {
  static_assert(sizeof(Node) == kFanout * sizeof(float));
  if (state.restoring()) std::ranges::fill(levels_[0], Node());
  state.array("masses", std::span(reinterpret_cast<float*>(levels_[0].data()), used_leaf_count));
  for (size_t level = 0; state.restoring() && level < levels_.size(); ++level) {
    for (int64_t node = 0; node < std::ssize(levels_[level]); ++node) update_parent(level, node);
  }
}

}  // namespace dqn
