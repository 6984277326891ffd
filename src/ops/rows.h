#pragma once

#include "ops/backend.h"

// Operators on [rows, columns] tensors; a row consists of groups of `group_size` columns. A mask is
// bool, and an undefined mask allows every column.
namespace dqn {

// A [rows, groups, group_size] view, whose trace is valid for any row count.
Tensor view_as_groups(const Tensor& values, int64_t group_size);

// Repeats each row `repeat_count` times, contiguously. Undefined if `rows` is.
Tensor repeat_rows(const Tensor& rows, int64_t repeat_count);

// [row_count] zeros on the host: the group indices for rows that have only one group.
Tensor make_zero_indices(int64_t row_count);

// [rows]: index of the first maximum among the allowed columns, or 0 if none is allowed.
Tensor masked_argmax(const Backend& backend, const Tensor& values, const Tensor& mask);

struct SoftmaxPolicy {
  Tensor probs;       // softmax(values / temperature) over the allowed columns; uniform if none is
  Tensor neg_log_pi;  // -temperature * log(probs) where allowed, else 0
};
SoftmaxPolicy masked_softmax(const Backend& backend, const Tensor& values, const Tensor& mask,
                             double temperature);

Tensor softmax_groups(const Backend& backend, const Tensor& logits, int64_t group_size);

// [rows, groups]: the mean of support[group_size] under each group's softmax.
Tensor compute_softmax_means(const Backend& backend, const Tensor& logits, const Tensor& support);

// [rows, atom_count]: for each of means[rows], clamped to [low, high], a normal density at atoms
// evenly spaced in that range, normalized to sum to 1. `stddev` is in atom spacings, at least 0.1.
Tensor discretize_normal(const Backend& backend, const Tensor& means, double low, double high,
                         int64_t atom_count, double stddev);

// Conditions each group's distribution on its lowest `tail_mass` of probability.
Tensor condition_on_lower_tail(const Backend& backend, const Tensor& probs, int64_t group_size,
                               double tail_mass);

// [rows, groups]: each group's dot product with weights[group_size].
Tensor dot_groups(const Backend& backend, const Tensor& values, const Tensor& weights);

// [rows, count, group_size]: the groups group_indices[row, :] of each row; stock path only.
Tensor gather_groups(const Tensor& values, const Tensor& group_indices, int64_t group_size);

// [rows, group_size]: group group_indices[row] of each row, or the mean over group_indices[row, :].
Tensor select_group(const Backend& backend, const Tensor& values, const Tensor& group_indices,
                    int64_t group_size);

// [rows, group_size]: the sum of each row's groups, weighted by probs[rows, groups].
Tensor sum_weighted_groups(const Backend& backend, const Tensor& values, const Tensor& probs,
                           int64_t group_size);

// base[rows, group_size] + each group of `values` - the mean of the row's groups.
Tensor center_groups(const Backend& backend, const Tensor& values, const Tensor& base);

// base[row] + factor[row] * values[row, :]. `values` of shape [columns] is broadcast over rows.
Tensor scale_rows(const Backend& backend, const Tensor& values, const Tensor& factor,
                  const Tensor& base);

// base + scale * min(values, max_value), in the shape of `base`.
Tensor add_clamped(const Backend& backend, const Tensor& base, const Tensor& values, double scale,
                   double max_value);

// (values - mean[column]) * scale[column], clamped to [-bound, bound].
Tensor standardize(const Backend& backend, const Tensor& values, const Tensor& mean,
                   const Tensor& scale, double bound);

// Splits the mass at each position between its two nearest atoms, evenly spaced in [low, high].
Tensor project_distribution(const Backend& backend, const Tensor& mass, const Tensor& positions,
                            double low, double high);

}  // namespace dqn
