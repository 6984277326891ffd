#include "ops/branches.h"

#include <ATen/TensorOperators.h>

#include <algorithm>

#include "ops/temporary.h"

namespace dqn {

ActionBranches::ActionBranches(const Backend& backend, std::vector<int64_t> sizes)
    : backend_(backend), sizes_(std::move(sizes)) {
  if (branch_count() == 1) return;
  const int64_t max_size = std::ranges::max(sizes_);
  std::vector<int64_t> columns;
  std::vector<int64_t> padded_indices;
  for (const int64_t size : sizes_) {
    const int64_t offset = std::ssize(padded_indices);
    for (int64_t i = 0; i < max_size; ++i) {
      if (i < size) padded_indices.push_back(std::ssize(columns));
      columns.push_back(i < size ? offset + i : offset);
    }
  }
  columns_ = make_index_tensor(columns, backend.device).view({branch_count(), max_size});
  padded_indices_ = make_index_tensor(padded_indices, backend.device);
  valid_mask_ =
      columns_.new_zeros({columns_.numel()}, at::kBool).index_fill_(0, padded_indices_, true);
}

Tensor ActionBranches::split_by_branch(const Tensor& values) const {
  if (!values.defined()) return values;
  return values.index_select(1, columns_.view(-1)).view({-1, columns_.size(1)});
}

Tensor ActionBranches::argmax(const Tensor& values, const Tensor& mask) const {
  if (branch_count() == 1) return masked_argmax(backend_, values, mask);
  if (!backend_.can_fuse(values)) {
    const Tensor indices = masked_argmax(backend_, split_by_branch(values), split_by_branch(mask));
    return columns_.gather(1, indices.view({-1, branch_count()}).t()).t().contiguous();
  }
  Tensor out = make_temporary({values.size(0), branch_count()}, at::kLong);
  const Tensor input = values.contiguous();
  const float* const source = data(input);
  const bool* const legal_mask = data<bool>(mask);
  auto* best_column = data<int64_t>(out);
  for (int64_t i = 0, value_count = input.numel(); i < value_count;) {
    for (int64_t column = 0; const int64_t size : sizes_) {
      float max_value = -std::numeric_limits<float>::infinity();
      *best_column = column;
      for (const int64_t column_end = column + size; column < column_end; ++column, ++i) {
        const bool is_better = (legal_mask == nullptr || legal_mask[i]) && source[i] > max_value;
        *best_column = is_better ? column : *best_column;
        max_value = is_better ? source[i] : max_value;
      }
      ++best_column;
    }
  }
  return out;
}

// exp(Q / temperature) = the product over branches of exp(value / (branch_count * temperature)).
SoftmaxPolicy ActionBranches::softmax(const Tensor& values, const Tensor& mask,
                                      double temperature) const {
  if (branch_count() == 1) return masked_softmax(backend_, values, mask, temperature);
  const Tensor valid_mask = valid_mask_.repeat({values.size(0)}).view({-1, columns_.size(1)});
  const SoftmaxPolicy policy =
      masked_softmax(backend_, split_by_branch(values),
                     mask.defined() ? split_by_branch(mask) & valid_mask : valid_mask,
                     temperature * static_cast<double>(branch_count()));
  const auto merge_branches = [&](const Tensor& padded_values) {
    return padded_values.view({-1, columns_.numel()}).index_select(1, padded_indices_);
  };
  return {merge_branches(policy.probs) / branch_count(), merge_branches(policy.neg_log_pi)};
}

}  // namespace dqn
