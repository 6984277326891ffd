// Cross-lane kernels: dot products and transposition. Included once per Highway target.
#if defined(DQN_KERNELS_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DQN_KERNELS_LANES_INL_H
#undef DQN_KERNELS_LANES_INL_H
#else
#define DQN_KERNELS_LANES_INL_H
#endif

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {

template <class D>
HWY_INLINE hn::Vec128<float> sum_blocks(D /*tag*/, hn::Vec<D> values) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return values;
  } else {
    const hn::Half<D> half_tag;
    return sum_blocks(half_tag, hn::LowerHalf(half_tag, values) + hn::UpperHalf(half_tag, values));
  }
}

// The horizontal sums of four vectors, at little more than the cost of one.
HWY_INLINE hn::Vec128<float> sum_four_vectors(const Vector (&vectors)[4]) {
  const Vector even = hn::InterleaveLower(kTag, vectors[0], vectors[2]) +
                      hn::InterleaveUpper(kTag, vectors[0], vectors[2]);
  const Vector odd = hn::InterleaveLower(kTag, vectors[1], vectors[3]) +
                     hn::InterleaveUpper(kTag, vectors[1], vectors[3]);
  return sum_blocks(kTag,
                    hn::InterleaveLower(kTag, even, odd) + hn::InterleaveUpper(kTag, even, odd));
}

// out[r] += dot(x, rows[r]); x and each row consist of `segment_count` segments of `length` floats.
struct DotProductArgs {
  const float* x = nullptr;
  int64_t x_segment_stride = 0;
  const float* rows = nullptr;
  int64_t row_count = 0;
  int64_t row_stride = 0;
  int64_t row_segment_stride = 0;
  int64_t length = 0;
  int64_t segment_count = 1;
  float* out = nullptr;
  int64_t out_stride = 1;
};

// A nonzero kLength overrides `length` at compile time, which unrolls the inner loop.
template <int64_t kLength = 0>
HWY_NOINLINE void add_dot_products(const DotProductArgs& dot_args) {
  const DotProductArgs args = dot_args;  // a local copy, which stores cannot alias
  const int64_t length = kLength != 0 ? kLength : args.length;
  const hn::Full128<float> tag4;
  for (int64_t first_row = 0; first_row < args.row_count; first_row += 4) {
    const int64_t valid_count = std::min<int64_t>(4, args.row_count - first_row);
    const float* rows[4];
    Vector sums[4];
    DQN_UNROLL
    for (int r = 0; r < 4; ++r) {
      rows[r] = args.rows + (first_row + std::min<int64_t>(r, valid_count - 1)) * args.row_stride;
      sums[r] = hn::Zero(kTag);
    }
    for (int64_t segment = 0; segment < args.segment_count; ++segment) {
      const auto accumulate_vector = [&](int64_t k, int64_t lane_count) HWY_ATTR {
        const Vector x = load(args.x + segment * args.x_segment_stride + k, lane_count);
        DQN_UNROLL
        for (int r = 0; r < 4; ++r) {
          const Vector row = load(rows[r] + segment * args.row_segment_stride + k, lane_count);
          sums[r] = hn::MulAdd(x, row, sums[r]);
        }
      };
      int64_t k = 0;
      for (; k + kLanes <= length; k += kLanes) accumulate_vector(k, kLanes);
      if (k < length) accumulate_vector(k, length % kLanes);
    }
    float* out = args.out + first_row * args.out_stride;
    if (valid_count == 4 && args.out_stride == 1) {
      hn::StoreU(hn::LoadU(tag4, out) + sum_four_vectors(sums), tag4, out);
    } else {
      HWY_ALIGN float totals[4];
      hn::Store(sum_four_vectors(sums), tag4, totals);
      for (int64_t r = 0; r < valid_count; ++r) out[r * args.out_stride] += totals[r];
    }
  }
}

// out[c][r] = source[r][c] for a tile of at most kLanes x kLanes. Each row of `out` is written
// `out_width` wide, with zeros from `row_count` on.
HWY_INLINE void transpose_tile(const float* source, int64_t source_stride, int64_t row_count,
                               int64_t column_count, float* out, int64_t out_stride,
                               int64_t out_width) {
  Vector vectors[kLanes];
  DQN_UNROLL
  for (int64_t r = 0; r < kLanes; ++r) {
    vectors[r] = r < row_count ? load(source + r * source_stride, column_count) : hn::Zero(kTag);
  }
  // log2(kLanes) perfect shuffles transpose the tile.
  DQN_UNROLL
  for (int round = 0; round < static_cast<int>(hwy::FloorLog2(kLanes)); ++round) {
    Vector shuffled[kLanes];
    DQN_UNROLL
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveWholeLower(kTag, vectors[i], vectors[i + kLanes / 2]);
      shuffled[2 * i + 1] = hn::InterleaveWholeUpper(kTag, vectors[i], vectors[i + kLanes / 2]);
    }
    DQN_UNROLL
    for (int64_t i = 0; i < kLanes; ++i) vectors[i] = shuffled[i];
  }
  DQN_UNROLL
  for (int64_t c = 0; c < kLanes; ++c) {
    if (c < column_count) store(vectors[c], out + c * out_stride, out_width);
  }
}

// Transposes source[row_count, column_count]. `pad` zero-fills each output row to whole vectors.
HWY_NOINLINE inline void transpose(const float* source, int64_t source_stride, int64_t row_count,
                                   int64_t column_count, float* out, int64_t out_stride, bool pad) {
  for (int64_t r = 0; r < row_count; r += kLanes) {
    for (int64_t c = 0; c < column_count; c += kLanes) {
      const float* source_tile = source + r * source_stride + c;
      float* out_tile = out + c * out_stride + r;
      if (row_count - r >= kLanes && column_count - c >= kLanes) {
        transpose_tile(source_tile, source_stride, kLanes, kLanes, out_tile, out_stride, kLanes);
      } else {
        transpose_tile(source_tile, source_stride, row_count - r, column_count - c, out_tile,
                       out_stride, pad ? kLanes : row_count - r);
      }
    }
  }
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
