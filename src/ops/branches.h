#pragma once

#include <vector>

#include "ops/rows.h"

namespace dqn {

// Decoupled Q-networks (Seyde et al., 2023). A row of values concatenates the branches, an action
// selects one column a_d per branch d, and Q(s, a) = mean_d values[a_d], so the argmax is taken per
// branch. Actions are [rows, branches], or [rows] with one branch, which is plain DQN.
class ActionBranches {
 public:
  ActionBranches(const Backend& backend, std::vector<int64_t> sizes);

  [[nodiscard]] const Backend& backend() const { return backend_; }
  [[nodiscard]] const std::vector<int64_t>& sizes() const { return sizes_; }
  [[nodiscard]] int64_t branch_count() const { return std::ssize(sizes_); }
  // [branch_count, max_size]: each branch's column indices, padded with its first index.
  [[nodiscard]] const Tensor& columns() const { return columns_; }

  // masked_argmax within each branch.
  [[nodiscard]] Tensor argmax(const Tensor& values, const Tensor& mask) const;

  // The softmax over joint actions, which factorizes by branch. An action's neg_log_pi is the mean
  // over its columns; probs are divided by branch_count, so dot(probs, row) is the expectation.
  [[nodiscard]] SoftmaxPolicy softmax(const Tensor& values, const Tensor& mask,
                                      double temperature) const;

 private:
  // Returns [rows * branch_count, max_size].
  [[nodiscard]] Tensor split_by_branch(const Tensor& values) const;

  Backend backend_;
  std::vector<int64_t> sizes_;
  Tensor columns_;
  Tensor valid_mask_;      // false at the padding entries of columns_
  Tensor padded_indices_;  // index of each column in the flattened columns_
};

}  // namespace dqn
