// Matrix multiplication for dense layers and convolutions. Included once per Highway target.
#if defined(DQN_KERNELS_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DQN_KERNELS_PRODUCT_INL_H
#undef DQN_KERNELS_PRODUCT_INL_H
#else
#define DQN_KERNELS_PRODUCT_INL_H
#endif

#include <hwy/cache_control.h>

#include "kernels/lanes-inl.h"
#include "kernels/scratch.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {

// A panel is a block of columns, two vectors wide.
constexpr int64_t kPanelWidth = 2 * kLanes;
constexpr int kTileRows = HWY_REGISTERS >= 32 ? 8 : 6;
// At this depth, a block of `b` fits in the L1 cache and a block of `a` in L2.
constexpr int64_t kBlockDepth = 128;
constexpr int64_t kBlockRows = int64_t{32} * kTileRows;

// c[row_count, column_count] = a[row_count, depth] * b[depth, column_count]. Entries of `a` are
// broadcast, so it is read in place with any strides. Each entry of `c` is summed in depth order,
// regardless of which part of `c` a call covers.
struct MatmulArgs {
  int64_t row_count = 0;
  int64_t column_count = 0;
  int64_t depth = 0;

  const float* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 1;
  // A nonzero stride splits the depth of `a` into segments; multiply_matrices requires kPanelWidth.
  int64_t a_segment_length = kPanelWidth;
  int64_t a_segment_stride = 0;

  const float* b = nullptr;  // [panel][depth][kPanelWidth], padded to whole vectors
  int64_t b_depth_stride = kPanelWidth;
  int64_t b_panel_stride = 0;

  float* c = nullptr;
  int64_t c_row_stride = kPanelWidth;
  int64_t c_panel_stride = 0;

  const float* row_bias = nullptr;
  const float* column_bias = nullptr;  // not supported by multiply_matrices
  bool add_to_c = false;
  bool relu = false;
  const float* relu_mask = nullptr;  // layout of `c`; the result is 0 where this is not positive
  bool bf16 = false;
};

// Computes the kRows x kVectors register tiles of a panel that fit in [row, end); returns next row.
// With kIsPartial, the last vector of a row may have fewer than kLanes columns.
template <int kRows, int kVectors, bool kIsPartial, bool kBf16>
HWY_NOINLINE int64_t multiply_tiles(const MatmulArgs& matmul, int64_t row, int64_t end) {
  const MatmulArgs args = matmul;  // a local copy, which stores cannot alias
  const int64_t last_lanes = kIsPartial ? args.column_count - (kVectors - 1) * kLanes : kLanes;
  const int64_t segment_length = args.a_segment_stride == 0 ? args.depth : args.a_segment_length;
  for (; row + kRows <= end; row += kRows) {
    Vector sums[kRows][kVectors];
    DQN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector bias = args.row_bias != nullptr ? splat(args.row_bias[row + r]) : hn::Zero(kTag);
      DQN_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = bias;
    }

    const float* b = args.b;
    const float* a_segment = args.a + row * args.a_row_stride;
    for (int64_t depth_offset = 0; depth_offset < args.depth;
         depth_offset += segment_length, a_segment += args.a_segment_stride) {
      const float* const b_end =
          b + std::min(segment_length, args.depth - depth_offset) * args.b_depth_stride;
      for (const float* a = a_segment; b != b_end;
           a += args.a_depth_stride, b += args.b_depth_stride) {
        Vector b_row[kVectors];
        DQN_UNROLL
        for (int v = 0; v < kVectors; ++v) b_row[v] = hn::Load(kTag, b + v * kLanes);
        DQN_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Vector factor = splat(a[r * args.a_row_stride]);
          DQN_UNROLL
          for (int v = 0; v < kVectors; ++v)
            sums[r][v] = multiply_add<kBf16>(factor, b_row[v], sums[r][v]);
        }
      }
    }

    const int64_t tile_offset = row * args.c_row_stride;
    const auto for_each_sum = [&](const auto& callback) HWY_ATTR {
      DQN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        DQN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          callback(sums[r][v], tile_offset + r * args.c_row_stride + v * kLanes,
                   v + 1 < kVectors ? kLanes : last_lanes);
        }
      }
    };
    if (args.add_to_c) {
      for_each_sum([&](Vector& sum, int64_t offset, int64_t lane_count)
                       HWY_ATTR { sum += load(args.c + offset, lane_count); });
    }
    if (args.column_bias != nullptr) {
      DQN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vector bias = hn::LoadU(kTag, args.column_bias + v * kLanes);
        DQN_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r][v] += bias;
      }
    }
    if (args.relu) for_each_sum([](Vector& sum, int64_t, int64_t) HWY_ATTR { sum = relu(sum); });
    if (args.relu_mask != nullptr) {
      for_each_sum([&](Vector& sum, int64_t offset, int64_t lane_count) HWY_ATTR {
        sum = mask_by_relu(sum, load(args.relu_mask + offset, lane_count));
      });
    }
    for_each_sum([&](Vector& sum, int64_t offset, int64_t lane_count)
                     HWY_ATTR { store(sum, args.c + offset, lane_count); });
  }
  return row;
}

template <int kVectors, bool kIsPartial, bool kBf16>
void multiply_rows(const MatmulArgs& args) {
  // A 2-row tile has too few accumulators to saturate the FMA units, so 6 + 2 runs as 4 + 4.
  const int64_t end = args.row_count;
  const int64_t tile_end = kTileRows == 6 && end % 6 == 2 ? end - 8 : end;
  int64_t row = 0;
  if (tile_end >= kTileRows)
    row = multiply_tiles<kTileRows, kVectors, kIsPartial, kBf16>(args, row, tile_end);
  if (end - row >= 4) row = multiply_tiles<4, kVectors, kIsPartial, kBf16>(args, row, end);
  if (end - row >= 2) row = multiply_tiles<2, kVectors, kIsPartial, kBf16>(args, row, end);
  if (end - row >= 1) multiply_tiles<1, kVectors, kIsPartial, kBf16>(args, row, end);
}

template <bool kBf16>
void multiply_panel(const MatmulArgs& args) {
  if (args.column_count == kPanelWidth) {
    multiply_rows<2, false, kBf16>(args);
  } else if (args.column_count > kLanes) {
    multiply_rows<2, true, kBf16>(args);
  } else {
    multiply_rows<1, true, kBf16>(args);
  }
}

// The block of `matmul` at (row, depth). Later blocks accumulate, and only the last applies the
// ReLU. Built field by field: a struct copy would incur a store-forwarding stall that takes as long
// as a small product.
HWY_INLINE MatmulArgs make_block(const MatmulArgs& matmul, int64_t row, int64_t depth) {
  const bool is_first = depth == 0;
  const bool is_last = depth + kBlockDepth >= matmul.depth;
  const int64_t depth_offset = matmul.a_segment_stride == 0
                                   ? depth * matmul.a_depth_stride
                                   : depth / kPanelWidth * matmul.a_segment_stride;
  return {.row_count = std::min(kBlockRows, matmul.row_count - row),
          .column_count = matmul.column_count,
          .depth = std::min(kBlockDepth, matmul.depth - depth),
          .a = matmul.a + row * matmul.a_row_stride + depth_offset,
          .a_row_stride = matmul.a_row_stride,
          .a_depth_stride = matmul.a_depth_stride,
          .a_segment_stride = matmul.a_segment_stride,
          .b = matmul.b + depth * kPanelWidth,
          .b_panel_stride = matmul.b_panel_stride,
          .c = matmul.c + row * matmul.c_row_stride,
          .c_row_stride = matmul.c_row_stride,
          .c_panel_stride = matmul.c_panel_stride,
          .row_bias = is_first ? add_offset(matmul.row_bias, row) : nullptr,
          .add_to_c = matmul.add_to_c || !is_first,
          .relu = is_last && matmul.relu,
          .relu_mask = is_last ? add_offset(matmul.relu_mask, row * matmul.c_row_stride) : nullptr};
}

// Calls callback() with `block` narrowed to each panel, then restores it; a copy would stall.
template <class Callback>
HWY_INLINE void for_each_panel(MatmulArgs& block, const Callback& callback) {
  const int64_t column_count = block.column_count;
  const auto select_panel = [&block, b = block.b, c = block.c, bias = block.column_bias,
                             relu_mask = block.relu_mask](int64_t panel) {
    block.b = b + panel * block.b_panel_stride;
    block.c = c + panel * block.c_panel_stride;
    if (bias != nullptr) block.column_bias = bias + panel * kPanelWidth;
    if (relu_mask != nullptr) block.relu_mask = relu_mask + panel * block.c_panel_stride;
  };
  for (int64_t panel = 0; panel * kPanelWidth < column_count; ++panel) {
    select_panel(panel);
    block.column_count = std::min(column_count - panel * kPanelWidth, kPanelWidth);
    callback();
  }
  select_panel(0);
  block.column_count = column_count;
}

#if HWY_NATIVE_DOT_BF16
// Packs 2 * kLanes consecutive floats into kLanes bf16 pairs.
HWY_INLINE Vector pack_adjacent_bf16(const float* source, int64_t count) {
  const Vector high = count > kLanes ? load(source + kLanes, count - kLanes) : hn::Zero(kTag);
  return hn::BitCast(kTag, hn::OrderedDemote2To(Bf16Tag(), load(source, count), high));
}

// pairs[k][column] = the bf16 pair (source[2k][column], source[2k + 1][column]).
HWY_INLINE void pack_rows_bf16(const float* source, int64_t stride, int64_t row_count,
                               int64_t column_count, float* pairs, int64_t pair_stride) {
  for (int64_t row = 0; row < row_count; row += 2, source += 2 * stride, pairs += pair_stride) {
    for (int64_t i = 0; i < column_count; i += kLanes) {
      const Vector even = load(source + i, column_count - i);
      const Vector odd =
          row + 1 < row_count ? load(source + stride + i, column_count - i) : hn::Zero(kTag);
      const auto bf16 = hn::OrderedDemote2To(Bf16Tag(), hn::InterleaveWholeLower(kTag, even, odd),
                                             hn::InterleaveWholeUpper(kTag, even, odd));
      hn::Store(hn::BitCast(kTag, bf16), kTag, pairs + i);
    }
  }
}

// Rounds both operands to bf16, paired along the depth, and multiplies at half that depth.
template <class PackTile>
HWY_NOINLINE void multiply_block_in_bf16(const MatmulArgs& block, const PackTile& pack_tile) {
  constexpr int64_t kPairCount = kBlockDepth / 2;
  HWY_ALIGN float a_pairs[kBlockRows * kPairCount];
  HWY_ALIGN float b_pairs[kPairCount * kPanelWidth];
  MatmulArgs packed = block;
  packed.a = a_pairs;
  packed.a_segment_stride = 0;
  packed.depth = ceil_div(block.depth, 2);
  if (block.a_depth_stride == 1) {
    packed.a_row_stride = kPairCount;
    const int64_t segment_stride =
        block.a_segment_stride == 0 ? kPanelWidth : block.a_segment_stride;
    for (int64_t row = 0; row < block.row_count; ++row) {
      const float* source = block.a + row * block.a_row_stride;
      for (int64_t k = 0; k < block.depth; k += kPanelWidth, source += segment_stride) {
        hn::Store(pack_adjacent_bf16(source, block.depth - k), kTag,
                  a_pairs + row * kPairCount + k / 2);
      }
    }
  } else {
    packed.a_depth_stride = kBlockRows;
    pack_rows_bf16(block.a, block.a_depth_stride, block.depth, block.row_count, a_pairs,
                   kBlockRows);
  }
  for_each_panel(packed, [&]() HWY_ATTR {
    pack_rows_bf16(pack_tile(packed.b), kPanelWidth, block.depth, packed.column_count, b_pairs,
                   kPanelWidth);
    packed.b = b_pairs;
    multiply_panel<true>(packed);
  });
}
#endif

// Column access to a wide matrix touches a new page per step and causes cache-set conflicts. A
// packed copy is amortized within a few panels.
constexpr int64_t kPackedStride = kBlockRows + 16;
HWY_INLINE void pack_columns(MatmulArgs& block, float* packed_a) {
  for (int64_t k = 0; k < block.depth; ++k) {
    for (int64_t i = 0; i < block.row_count; i += kLanes) {
      hn::Store(load(block.a + k * block.a_depth_stride + i, block.row_count - i), kTag,
                packed_a + k * kPackedStride + i);
    }
  }
  block.a = packed_a;
  block.a_depth_stride = kPackedStride;
}

// A tile of `b`: at most kBlockDepth deep, and one panel wide.
struct OperandTile {
  int64_t first_depth;
  int64_t depth;
  int64_t first_column;
};

// multiply_matrices with `b` packed on demand: pack_tile(tile, its address in `b`) returns the tile
// as [depth][kPanelWidth], so the source matrix may have any layout.
template <class PackTile>
HWY_INLINE void multiply_with_packing(const MatmulArgs& matmul, const PackTile& pack_tile) {
  const bool should_pack =
      !matmul.bf16 && matmul.a_depth_stride > 512 && matmul.column_count > 2 * kPanelWidth;
  const auto packed_a = should_pack ? ScratchBuffer(kBlockDepth * kPackedStride) : ScratchBuffer();
  for (int64_t depth = 0; depth < matmul.depth; depth += kBlockDepth) {
    for (int64_t row = 0; row < matmul.row_count; row += kBlockRows) {
      MatmulArgs block = make_block(matmul, row, depth);
      if (should_pack) pack_columns(block, packed_a.data());
      OperandTile tile{depth, block.depth, -kPanelWidth};
      const auto pack_next_tile = [&](const float* address) HWY_ATTR {
        tile.first_column += kPanelWidth;
        return pack_tile(tile, address);
      };
#if HWY_NATIVE_DOT_BF16
      if (matmul.bf16) {
        multiply_block_in_bf16(block, pack_next_tile);
        continue;
      }
#endif
      for_each_panel(block, [&]() HWY_ATTR {
        block.b = pack_next_tile(block.b);
        multiply_panel<false>(block);
      });
    }
  }
}

HWY_NOINLINE inline void multiply_matrices(const MatmulArgs& matmul) {
  multiply_with_packing(matmul, [](const OperandTile&, const float* address) { return address; });
}

// For a `b` too large to pack into panels as a whole, the next two pack each tile into the L1 cache
// just before use. Here `b` is [depth][stride].
HWY_NOINLINE inline void multiply_row_major(const MatmulArgs& args, int64_t stride) {
  constexpr int64_t kCacheLineFloats = 16;
  HWY_ALIGN float packed_tile[kBlockDepth * kPanelWidth];
  multiply_with_packing(args, [&](const OperandTile& tile, const float* /*address*/) HWY_ATTR {
    const int64_t remaining = args.column_count - tile.first_column;
    const float* source = args.b + tile.first_depth * stride + tile.first_column;
    for (float* destination = packed_tile; destination < packed_tile + tile.depth * kPanelWidth;
         destination += kPanelWidth, source += stride) {
      // The hardware prefetcher cannot track this many streams.
      for (int64_t i = 0; remaining > kPanelWidth && i < kPanelWidth; i += kCacheLineFloats)
        hwy::Prefetch(source + kPanelWidth + i);
      hn::Store(load(source, remaining), kTag, destination);
      if (remaining > kLanes)
        hn::Store(load(source + kLanes, remaining - kLanes), kTag, destination + kLanes);
    }
    return packed_tile;
  });
}

// `b` is [column_count][depth]. The padding lanes of `c` are also computed, from zeros.
HWY_NOINLINE inline void multiply_column_major(MatmulArgs args) {
  HWY_ALIGN float packed_tile[kBlockDepth * kPanelWidth];
  const int64_t column_count = args.column_count;
  args.column_count = round_up(column_count, kLanes);
  multiply_with_packing(args, [&](const OperandTile& tile, const float* /*address*/) HWY_ATTR {
    transpose(args.b + tile.first_column * args.depth + tile.first_depth, args.depth,
              std::min(kPanelWidth, column_count - tile.first_column), tile.depth, packed_tile,
              kPanelWidth, /*pad=*/true);
    return packed_tile;
  });
}

// Up to this many columns, dot products are faster than a mostly empty vector.
constexpr int64_t kMaxThinColumns = kLanes / 4;

// y[r] += the sum over k of x[k] * a[k * stride + r].
HWY_INLINE void add_scaled_rows(const float* x, const float* a, int64_t stride, int64_t depth,
                                int64_t row_count, float* y) {
  constexpr int kVectors = 8;
  constexpr int64_t kStep = kVectors * kLanes;
  for (int64_t begin = 0; begin < row_count; begin += kStep) {
    Vector sums[kVectors];
    DQN_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::Load(kTag, y + begin + v * kLanes);
    const auto accumulate_rows = [&](int64_t remaining) HWY_ATTR {
      for (int64_t k = 0; k < depth; ++k) {
        DQN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if (v * kLanes >= remaining) break;
          const Vector entries = load(a + k * stride + begin + v * kLanes, remaining - v * kLanes);
          sums[v] = hn::MulAdd(splat(x[k]), entries, sums[v]);
        }
      }
    };
    row_count - begin >= kStep ? accumulate_rows(kStep) : accumulate_rows(row_count - begin);
    DQN_UNROLL
    for (int v = 0; v < kVectors; ++v) hn::Store(sums[v], kTag, y + begin + v * kLanes);
  }
}

// multiply_matrices in fp32 for at most kMaxThinColumns columns of one panel. The other lanes of
// their vector are zeroed. `a` must be contiguous along its rows or its depth.
HWY_NOINLINE inline void multiply_thin(const MatmulArgs& args) {
  const int64_t x_stride = round_up(args.depth, kLanes);
  const int64_t y_stride = round_up(args.row_count, 8 * kLanes);
  const ScratchBuffer scratch(args.column_count * (x_stride + y_stride));
  float* const x = scratch.data();
  float* const y = x + args.column_count * x_stride;
  std::fill_n(y, args.column_count * y_stride, 0.0F);
  for (int64_t column = 0; column < args.column_count; ++column) {
    for (int64_t k = 0; k < args.depth; ++k)
      x[column * x_stride + k] = args.b[k * kPanelWidth + column];
    if (args.row_bias != nullptr) std::copy_n(args.row_bias, args.row_count, y + column * y_stride);
  }
  // Each block of `a` is loaded once for all columns.
  constexpr int64_t kBlockSize = 8;
  const bool use_dot_products = args.a_depth_stride == 1;
  const int64_t count = use_dot_products ? args.row_count : args.depth;
  for (int64_t begin = 0; begin < count; begin += kBlockSize) {
    const int64_t block_size = std::min(kBlockSize, count - begin);
    for (int64_t column = 0; column < args.column_count; ++column) {
      if (use_dot_products) {
        add_dot_products({.x = x + column * x_stride,
                          .rows = args.a + begin * args.a_row_stride,
                          .row_count = block_size,
                          .row_stride = args.a_row_stride,
                          .length = args.depth,
                          .out = y + column * y_stride + begin});
      } else {
        add_scaled_rows(x + column * x_stride + begin, args.a + begin * args.a_depth_stride,
                        args.a_depth_stride, block_size, args.row_count, y + column * y_stride);
      }
    }
  }
  for (int64_t row = 0; row < args.row_count; row += kLanes) {
    transpose_tile(y + row, y_stride, args.column_count, std::min(kLanes, args.row_count - row),
                   args.c + row * kPanelWidth, kPanelWidth, kLanes);
  }
  if (!args.relu && args.relu_mask == nullptr) return;
  for (int64_t offset = 0; offset < args.row_count * kPanelWidth; offset += kPanelWidth) {
    Vector sum = hn::Load(kTag, args.c + offset);
    sum = args.relu ? relu(sum) : mask_by_relu(sum, hn::Load(kTag, args.relu_mask + offset));
    hn::Store(sum, kTag, args.c + offset);
  }
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
