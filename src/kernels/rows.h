#pragma once

#include <cstdint>

// Kernels on contiguous row-major arrays. ops/rows.h gives the tensor expression of each.
namespace dqn::kernels {

// Shape of an array of [row_count, group_count, group_size].
struct GroupedShape {
  int64_t row_count = 0;
  int64_t group_count = 1;
  int64_t group_size = 1;
};

// Index of each row's first allowed maximum, or 0 if none is allowed. `mask` may be null.
void masked_argmax(const float* values, const bool* mask, int64_t row_count, int64_t column_count,
                   int64_t* out);

void softmax(const float* logits, int64_t row_count, int64_t column_count, float* out);

// out[row] = dot(softmax(logits[row]), support)
void compute_softmax_means(const float* logits, const float* support, int64_t row_count,
                           int64_t column_count, float* out);

// Atoms evenly spaced in [low, high], and a normal density's standard deviation in atom spacings.
struct NormalOnSupport {
  float low = 0;
  float high = 1;
  int64_t atom_count = 2;
  float stddev = 1;
};

// out[row] = the density around means[row], clamped to the support, normalized over the atoms.
void discretize_normal(const float* means, int64_t row_count, NormalOnSupport normal, float* out);

// softmax(values / temperature) over the allowed entries, and -temperature * its logarithm. Both
// are 0 at masked entries, except that a fully masked row gets uniform probs. `mask` may be null.
void masked_softmax(const float* values, const bool* mask, int64_t row_count, int64_t column_count,
                    float temperature, float* probs, float* neg_log_pi);

// out[row] = dot(values[row], weights)
void compute_weighted_sums(const float* values, const float* weights, int64_t row_count,
                           int64_t column_count, float* out);

// out[row] = values[row][group_indices[row]]
void select_group(const float* values, const int64_t* group_indices, GroupedShape shape,
                  float* out);

// out[row] = the mean over i < count of values[row][group_indices[row][i]]
void average_selected_groups(const float* values, const int64_t* group_indices, int64_t count,
                             GroupedShape shape, float* out);

// out[row] = the sum over groups of probs[row][group] * values[row][group]
void sum_weighted_groups(const float* values, const float* probs, GroupedShape shape, float* out);

// out[row][g] = base[row] + values[row][g] - the mean over g of values[row]. A null `base` is 0.
void center_groups(const float* values, const float* base, GroupedShape shape, float* out);

// out[row][i] = base[row] + factor[row] * values[row * stride + i]
void scale_rows(const float* values, int64_t stride, const float* factor, const float* base,
                int64_t row_count, int64_t column_count, float* out);

// out[row][i] = (values[row][i] - mean[i]) * scale[i], clamped to [-bound, bound]
void standardize(const float* values, const float* mean, const float* scale, float bound,
                 int64_t row_count, int64_t column_count, float* out);

// out[r][i] = base[r][i] + values[r][i] * row_factor[r] * column_factor[i]. A null `base` is 0.
void add_outer_scaled(const float* base, const float* values, const float* row_factor,
                      const float* column_factor, int64_t row_count, int64_t column_count,
                      float* out);

// Splits the mass at each position between its two nearest atoms, evenly spaced in [low, high].
void project_distribution(const float* mass, const float* positions, float low, float high,
                          int64_t row_count, int64_t column_count, float* out);

}  // namespace dqn::kernels
