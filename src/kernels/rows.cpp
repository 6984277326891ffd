#include "kernels/rows.h"

#include <cmath>
#include <numeric>
#include <span>

#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"
#include "kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {

// Up to this row length, scalar code is faster than SIMD.
constexpr int64_t kMaxScalarRowLength = 8;

// out[i] = values[i], or -infinity where a non-null `mask` is false.
HWY_INLINE void apply_mask(const float* values, const bool* mask, int64_t count, float* out) {
  const hn::Rebind<uint8_t, Tag> byte_tag;
  const hn::RebindToSigned<Tag> int_tag;
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector value = load(values + i, count - i);
    if (mask != nullptr) {
      const auto flags = hn::LoadN(byte_tag, reinterpret_cast<const uint8_t*>(mask) + i, count - i);
      const auto is_allowed = hn::PromoteTo(int_tag, flags) != hn::Zero(int_tag);
      value = hn::IfThenElse(hn::RebindMask(kTag, is_allowed), value, splat(kNegativeInfinity));
    }
    store(value, out + i, count - i);
  }
}

// Branchless, because a data-dependent branch would be mispredicted in most rows.
template <bool kMasked>
HWY_INLINE int64_t find_argmax_scalar(const float* values, const bool* mask, int64_t count) {
  int64_t best_index = 0;
  float max_value = kNegativeInfinity;
  for (int64_t i = 0; i < count; ++i) {
    const float value = !kMasked || mask[i] ? values[i] : kNegativeInfinity;
    best_index += (i - best_index) * static_cast<int64_t>(value > max_value);
    max_value = std::max(max_value, value);
  }
  return best_index;
}

HWY_INLINE int64_t find_argmax_simd(const float* values, int64_t count) {
  const Vector max_value = splat(find_max(values, count));
  for (int64_t i = 0; i < count; i += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(kTag, load_padded(values + i, count - i) == max_value);
    if (lane >= 0) return std::min(i + lane, count - 1);
  }
  return 0;
}

void masked_argmax(const float* values, const bool* mask, int64_t row_count, int64_t column_count,
                   int64_t* out) {
  const bool use_simd = column_count > kMaxScalarRowLength;
  const ScratchBuffer masked_values(mask != nullptr && use_simd ? column_count : 0);
  for (int64_t row = 0; row < row_count; ++row, values += column_count) {
    if (mask == nullptr) {
      out[row] = use_simd ? find_argmax_simd(values, column_count)
                          : find_argmax_scalar<false>(values, nullptr, column_count);
    } else if (use_simd) {
      apply_mask(values, mask + row * column_count, column_count, masked_values.data());
      out[row] = find_argmax_simd(masked_values.data(), column_count);
    } else {
      out[row] = find_argmax_scalar<true>(values, mask + row * column_count, column_count);
    }
  }
}

void softmax(const float* logits, int64_t row_count, int64_t column_count, float* out) {
  for (int64_t offset = 0; offset < row_count * column_count; offset += column_count)
    softmax_row(logits + offset, column_count, out + offset);
}

void compute_softmax_means(const float* logits, const float* support, int64_t row_count,
                           int64_t column_count, float* out) {
  // A separate pass for the maxima lets the CPU overlap the rows' dependency chains.
  for (int64_t row = 0; row < row_count; ++row)
    out[row] = find_max(logits + row * column_count, column_count);
  for (int64_t row = 0; row < row_count; ++row, logits += column_count) {
    const Vector max_logit = splat(out[row]);
    Vector sums = hn::Zero(kTag);
    Vector weighted_sums = hn::Zero(kTag);
    for (int64_t i = 0; i < column_count; i += kLanes) {
      const Vector term = exp_clamped(load_padded(logits + i, column_count - i) - max_logit);
      sums += term;
      weighted_sums = hn::MulAdd(term, load(support + i, column_count - i), weighted_sums);
    }
    out[row] = hn::ReduceSum(kTag, weighted_sums) / hn::ReduceSum(kTag, sums);
  }
}

// Only a window of atoms around each mean has an exponent above kMinExponent.
void discretize_normal(const float* means, int64_t row_count, NormalOnSupport normal, float* out) {
  const int64_t atom_count = normal.atom_count;
  const auto last_index = static_cast<float>(atom_count - 1);
  const float atoms_per_unit = last_index / (normal.high - normal.low);
  const float exponent_scale = -0.5F / (normal.stddev * normal.stddev);
  const auto radius = static_cast<int64_t>(std::sqrt(kMinExponent / exponent_scale));
  const int64_t window_size = std::min(atom_count, round_up(2 * radius + 2, kLanes));
  const ScratchBuffer terms(round_up(window_size, kLanes));
  std::fill_n(out, row_count * atom_count, 0.0F);
  for (int64_t row = 0; row < row_count; ++row) {
    const float position = std::clamp((means[row] - normal.low) * atoms_per_unit, 0.0F, last_index);
    // This argument order maps a NaN position to 0, which is a valid index.
    const int64_t first_atom = std::clamp<int64_t>(
        static_cast<int64_t>(std::max(0.0F, position)) - radius, 0, atom_count - window_size);
    Vector sums = hn::Zero(kTag);
    for (int64_t i = 0; i < window_size; i += kLanes) {
      const Vector distance = hn::Iota(kTag, static_cast<float>(first_atom + i)) - splat(position);
      const Vector exponent = distance * distance * splat(exponent_scale);
      const Vector term =
          hn::IfThenElseZero(hn::AndNot(exponent < splat(kMinExponent),
                                        hn::FirstN(kTag, std::min(kLanes, window_size - i))),
                             exp_clamped(exponent));
      hn::Store(term, kTag, terms.data() + i);
      sums += term;
    }
    const Vector scale = splat(1 / hn::ReduceSum(kTag, sums));
    float* const window = out + row * atom_count + first_atom;
    for (int64_t i = 0; i < window_size; i += kLanes)
      store(hn::Load(kTag, terms.data() + i) * scale, window + i, window_size - i);
  }
}

// Rows are usually short, so the exponentials are computed over the whole array at once.
void masked_softmax(const float* values, const bool* mask, int64_t row_count, int64_t column_count,
                    float temperature, float* probs, float* neg_log_pi) {
  const int64_t count = row_count * column_count;
  apply_mask(values, mask, count, neg_log_pi);
  for (float* row = neg_log_pi; row != neg_log_pi + count; row += column_count) {
    const float max_value = column_count > kMaxScalarRowLength
                                ? find_max(row, column_count)
                                : *std::max_element(row, row + column_count);
    const float shift = max_value == kNegativeInfinity ? 0 : max_value;
    for (int64_t i = 0; i < column_count; ++i) row[i] = shift - row[i];
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector exponent = load(neg_log_pi + i, count - i) * splat(-1 / temperature);
    store(exp_nonpositive(exponent), probs + i, count - i);
  }
  for (int64_t offset = 0; offset < count; offset += column_count) {
    float sum = column_count > kMaxScalarRowLength
                    ? sum_row(probs + offset, column_count)
                    : std::accumulate(probs + offset, probs + offset + column_count, 0.0F);
    if (sum == 0) {
      std::fill_n(probs + offset, column_count, 1.0F);
      sum = static_cast<float>(column_count);
    }
    const float log_normalizer = temperature * std::log(sum);
    for (int64_t i = offset; i < offset + column_count; ++i) {
      probs[i] /= sum;
      neg_log_pi[i] += log_normalizer;
    }
  }
  for (int64_t i = 0; mask != nullptr && i < count; i += kLanes) {
    const Vector value = load(neg_log_pi + i, count - i);
    store(hn::IfThenZeroElse(hn::IsInf(value), value), neg_log_pi + i, count - i);
  }
}

void average_selected_groups(const float* values, const int64_t* group_indices, int64_t count,
                             GroupedShape shape, float* out) {
  const auto [row_count, group_count, group_size] = shape;
  const Vector inverse_count = splat(1 / static_cast<float>(count));
  for (int64_t row = 0; row < row_count; ++row, group_indices += count) {
    for (int64_t i = 0; i < group_size; i += kLanes) {
      Vector sum = hn::Zero(kTag);
      for (const int64_t group : std::span(group_indices, count))
        sum += load(values + (row * group_count + group) * group_size + i, group_size - i);
      store(sum * inverse_count, out + row * group_size + i, group_size - i);
    }
  }
}

void compute_weighted_sums(const float* values, const float* weights, int64_t row_count,
                           int64_t column_count, float* out) {
  std::fill_n(out, row_count, 0.0F);
  add_dot_products({.x = weights,
                    .rows = values,
                    .row_count = row_count,
                    .row_stride = column_count,
                    .length = column_count,
                    .out = out});
}

// Calls callback(tag, i, lane count) for each vector of `size` floats. If `size` is 1, it passes a
// one-lane tag, because masked loads and stores would cost several times as much.
template <class Callback>
HWY_INLINE void for_each_row_vector(int64_t size, const Callback& callback) {
  if (size == 1) {
    callback(hn::CappedTag<float, 1>(), 0, 1);
    return;
  }
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) callback(kTag, i, kLanes);
  if (i < size) callback(kTag, i, size - i);
}

void select_group(const float* values, const int64_t* group_indices, GroupedShape shape,
                  float* out) {
  const auto [row_count, group_count, group_size] = shape;
  for (int64_t row = 0; row < row_count; ++row, out += group_size) {
    const float* selected = values + (row * group_count + group_indices[row]) * group_size;
    for_each_row_vector(group_size, [&](auto tag, int64_t i, int64_t count) HWY_ATTR {
      store(tag, load(tag, selected + i, count), out + i, count);
    });
  }
}

void sum_weighted_groups(const float* values, const float* probs, GroupedShape shape, float* out) {
  for (int64_t row = 0; row < shape.row_count; ++row, out += shape.group_size) {
    const int64_t begin = row * shape.group_count;
    if (shape.group_size == 1 && shape.group_count > 4 * kMaxScalarRowLength) {
      compute_weighted_sums(values + begin, probs + begin, 1, shape.group_count, out);
      continue;
    }
    for_each_row_vector(shape.group_size, [&](auto tag, int64_t i, int64_t count) HWY_ATTR {
      auto sum = hn::Zero(tag);
      for (int64_t g = begin; g < begin + shape.group_count; ++g) {
        const auto value = load(tag, values + g * shape.group_size + i, count);
        sum = hn::MulAdd(hn::Set(tag, probs[g]), value, sum);
      }
      store(tag, sum, out + i, count);
    });
  }
}

void center_groups(const float* values, const float* base, GroupedShape shape, float* out) {
  const int64_t size = shape.group_size;
  const int64_t width = shape.group_count * size;
  const float inverse_count = 1 / static_cast<float>(shape.group_count);
  for (int64_t row = 0; row < shape.row_count; ++row, values += width, out += width) {
    for_each_row_vector(size, [&](auto tag, int64_t i, int64_t count) HWY_ATTR {
      auto sum = hn::Zero(tag);
      for (int64_t j = i; j < width; j += size) sum += load(tag, values + j, count);
      auto shift = base != nullptr ? load(tag, base + row * size + i, count) : hn::Zero(tag);
      shift = hn::NegMulAdd(sum, hn::Set(tag, inverse_count), shift);
      for (int64_t j = i; j < width; j += size)
        store(tag, load(tag, values + j, count) + shift, out + j, count);
    });
  }
}

void scale_rows(const float* values, int64_t stride, const float* factor, const float* base,
                int64_t row_count, int64_t column_count, float* out) {
  for (int64_t row = 0; row < row_count; ++row, values += stride, out += column_count) {
    for_each_row_vector(column_count, [&](auto tag, int64_t i, int64_t count) HWY_ATTR {
      const auto x = load(tag, values + i, count);
      store(tag, hn::MulAdd(hn::Set(tag, factor[row]), x, hn::Set(tag, base[row])), out + i, count);
    });
  }
}

void standardize(const float* values, const float* mean, const float* scale, float bound,
                 int64_t row_count, int64_t column_count, float* out) {
  for (int64_t row = 0; row < row_count; ++row, values += column_count, out += column_count) {
    for_each_row_vector(column_count, [&](auto tag, int64_t i, int64_t count) HWY_ATTR {
      const auto centered = load(tag, values + i, count) - load(tag, mean + i, count);
      const auto scaled = centered * load(tag, scale + i, count);
      store(tag, hn::Clamp(scaled, hn::Set(tag, -bound), hn::Set(tag, bound)), out + i, count);
    });
  }
}

void add_outer_scaled(const float* base, const float* values, const float* row_factor,
                      const float* column_factor, int64_t row_count, int64_t column_count,
                      float* out) {
  for (int64_t row = 0; row < row_count; ++row) {
    for_each_row_vector(column_count, [&](auto tag, int64_t i, int64_t count) HWY_ATTR {
      const int64_t j = row * column_count + i;
      const auto factor = hn::Set(tag, row_factor[row]) * load(tag, column_factor + i, count);
      const auto addend = base != nullptr ? load(tag, base + j, count) : hn::Zero(tag);
      store(tag, hn::MulAdd(load(tag, values + j, count), factor, addend), out + j, count);
    });
  }
}

void project_distribution(const float* mass, const float* positions, float low, float high,
                          int64_t row_count, int64_t column_count, float* out) {
  const auto last_index = static_cast<float>(column_count - 1);
  const float atoms_per_unit = last_index / (high - low);
  std::fill_n(out, row_count * column_count, 0.0F);
  // Column-major order: adjacent entries of a row add to the same atoms, a store-load dependency.
  constexpr int64_t kRowBlockSize = 16;
  for (int64_t first_row = 0; first_row < row_count; first_row += kRowBlockSize) {
    const int64_t end = std::min(row_count, first_row + kRowBlockSize) * column_count;
    for (int64_t i = 0; i < column_count; ++i) {
      for (int64_t offset = first_row * column_count; offset < end; offset += column_count) {
        // This argument order maps a NaN position to 0, which is a valid index.
        const float atom =
            std::min(last_index, std::max(0.0F, (positions[offset + i] - low) * atoms_per_unit));
        const int64_t lower_atom = std::min(static_cast<int64_t>(atom), column_count - 2);
        const float upper_mass = mass[offset + i] * (atom - static_cast<float>(lower_atom));
        out[offset + lower_atom] += mass[offset + i] - upper_mass;
        out[offset + lower_atom + 1] += upper_mass;
      }
    }
  }
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(masked_argmax);
void masked_argmax(const float* values, const bool* mask, int64_t row_count, int64_t column_count,
                   int64_t* out) {
  HWY_DYNAMIC_DISPATCH(masked_argmax)(values, mask, row_count, column_count, out);
}

HWY_EXPORT(softmax);
void softmax(const float* logits, int64_t row_count, int64_t column_count, float* out) {
  HWY_DYNAMIC_DISPATCH(softmax)(logits, row_count, column_count, out);
}

HWY_EXPORT(compute_softmax_means);
void compute_softmax_means(const float* logits, const float* support, int64_t row_count,
                           int64_t column_count, float* out) {
  HWY_DYNAMIC_DISPATCH(compute_softmax_means)(logits, support, row_count, column_count, out);
}

HWY_EXPORT(discretize_normal);
void discretize_normal(const float* means, int64_t row_count, NormalOnSupport normal, float* out) {
  HWY_DYNAMIC_DISPATCH(discretize_normal)(means, row_count, normal, out);
}

HWY_EXPORT(masked_softmax);
void masked_softmax(const float* values, const bool* mask, int64_t row_count, int64_t column_count,
                    float temperature, float* probs, float* neg_log_pi) {
  HWY_DYNAMIC_DISPATCH(masked_softmax)(values, mask, row_count, column_count, temperature, probs,
                                       neg_log_pi);
}

HWY_EXPORT(compute_weighted_sums);
void compute_weighted_sums(const float* values, const float* weights, int64_t row_count,
                           int64_t column_count, float* out) {
  HWY_DYNAMIC_DISPATCH(compute_weighted_sums)(values, weights, row_count, column_count, out);
}

HWY_EXPORT(select_group);
void select_group(const float* values, const int64_t* group_indices, GroupedShape shape,
                  float* out) {
  HWY_DYNAMIC_DISPATCH(select_group)(values, group_indices, shape, out);
}

HWY_EXPORT(average_selected_groups);
void average_selected_groups(const float* values, const int64_t* group_indices, int64_t count,
                             GroupedShape shape, float* out) {
  HWY_DYNAMIC_DISPATCH(average_selected_groups)(values, group_indices, count, shape, out);
}

HWY_EXPORT(sum_weighted_groups);
void sum_weighted_groups(const float* values, const float* probs, GroupedShape shape, float* out) {
  HWY_DYNAMIC_DISPATCH(sum_weighted_groups)(values, probs, shape, out);
}

HWY_EXPORT(center_groups);
void center_groups(const float* values, const float* base, GroupedShape shape, float* out) {
  HWY_DYNAMIC_DISPATCH(center_groups)(values, base, shape, out);
}

HWY_EXPORT(scale_rows);
void scale_rows(const float* values, int64_t stride, const float* factor, const float* base,
                int64_t row_count, int64_t column_count, float* out) {
  HWY_DYNAMIC_DISPATCH(scale_rows)(values, stride, factor, base, row_count, column_count, out);
}

HWY_EXPORT(standardize);
void standardize(const float* values, const float* mean, const float* scale, float bound,
                 int64_t row_count, int64_t column_count, float* out) {
  HWY_DYNAMIC_DISPATCH(standardize)(values, mean, scale, bound, row_count, column_count, out);
}

HWY_EXPORT(add_outer_scaled);
void add_outer_scaled(const float* base, const float* values, const float* row_factor,
                      const float* column_factor, int64_t row_count, int64_t column_count,
                      float* out) {
  HWY_DYNAMIC_DISPATCH(add_outer_scaled)(base, values, row_factor, column_factor, row_count,
                                         column_count, out);
}

HWY_EXPORT(project_distribution);
void project_distribution(const float* mass, const float* positions, float low, float high,
                          int64_t row_count, int64_t column_count, float* out) {
  HWY_DYNAMIC_DISPATCH(project_distribution)(mass, positions, low, high, row_count, column_count,
                                             out);
}

}  // namespace dqn::kernels
#endif
