// Each entry of a weight column is in a separate cache line. So each column that a batch selects is
// accessed once, and the samples operate on a compact table with one row per selected column.
#include "kernels/lookup.h"

#include <span>
#include <vector>

#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/lookup.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

// The number of vectors of one sample's sums that are held in registers.
constexpr int kVectors = std::min<int64_t>(8, 64 / kLanes);
constexpr int64_t kBlockWidth = kVectors * kLanes;

class ColumnTable {
 public:
  explicit ColumnTable(const Lookup& lookup)
      : lookup_(lookup), width_(round_up(lookup.output_size, kBlockWidth)) {
    // Maps column + 1 to its table row, or 0. It persists, so unused columns cost nothing per call.
    // Row 0 is for the index -1.
    thread_local std::vector<int32_t> row_map;
    if (std::ssize(row_map) <= lookup.input_size) row_map.resize(lookup.input_size + 1);
    int32_t* const column_to_row = row_map.data() + 1;
    rows_.resize(lookup.batch_size * lookup.index_count);
    for (size_t i = 0; i < rows_.size(); ++i) {
      const int64_t column = lookup.active_indices[i];
      if (column_to_row[column] == 0 && column >= 0) {
        columns_.push_back(column);
        column_to_row[column] = static_cast<int32_t>(columns_.size());
      }
      rows_[i] = column_to_row[column];
    }
    for (const int64_t column : columns_) column_to_row[column] = 0;
    const int64_t size = (std::ssize(columns_) + 1) * width_;
    entries_ = ScratchBuffer(size);
    std::fill_n(entries_.data(), size, 0.0F);
  }

  // Calls callback(table entry, its offset in the weight matrix).
  template <class Callback>
  void for_each_entry(const Callback& callback) const {
    const int64_t input_size = lookup_.input_size;
    for (float* row = entries_.data(); const int64_t column : columns_) {
      row += width_;
      for (int64_t output = 0; output < lookup_.output_size; ++output)
        callback(row[output], output * input_size + column);
    }
  }

  // Calls callback(offset in sums, remaining outputs, for_each_vector) for each block of each
  // sample. for_each_vector(f) calls f(vector index, address) along each selected table row.
  template <class Callback>
  HWY_INLINE void for_each_block(const Callback& callback) const {
    // The table rows for this many indices stay in the L1 cache across samples.
    constexpr int64_t kIndexBlockSize = 16;
    const int64_t output_size = lookup_.output_size;
    const int64_t index_count = lookup_.index_count;
    for (int64_t output = 0; output < output_size; output += kBlockWidth) {
      float* const block = entries_.data() + output;
      for (int64_t index = 0; index < index_count; index += kIndexBlockSize) {
        const int64_t count = std::min(kIndexBlockSize, index_count - index);
        for (int64_t sample = 0; sample < lookup_.batch_size; ++sample) {
          const std::span rows(&rows_[sample * index_count + index], count);
          const auto for_each_vector = [rows, block, width = width_](const auto& visit) HWY_ATTR {
            for (const int32_t row : rows) {
              DQN_UNROLL
              for (int v = 0; v < kVectors; ++v) visit(v, block + row * width + v * kLanes);
            }
          };
          callback(sample * output_size + output, output_size - output, for_each_vector);
        }
      }
    }
  }

 private:
  Lookup lookup_;
  int64_t width_;
  std::vector<int64_t> columns_;  // weight column of table row i + 1
  std::vector<int32_t> rows_;     // [batch_size, index_count]
  ScratchBuffer entries_;
};

// Vector `v` of a block of `count` floats.
HWY_INLINE Vector load_block_vector(const float* block, int v, int64_t count) {
  return v * kLanes < count ? load(block + v * kLanes, count - v * kLanes) : hn::Zero(kTag);
}

}  // namespace

HWY_FLATTEN void lookup_forward(const Lookup& lookup, const float* weight, float* sums) {
  const ColumnTable table(lookup);
  table.for_each_entry([&](float& entry, int64_t offset) HWY_ATTR { entry = weight[offset]; });
  std::fill_n(sums, lookup.batch_size * lookup.output_size, 0.0F);
  table.for_each_block([&](int64_t offset, int64_t count, const auto& for_each_vector) HWY_ATTR {
    Vector totals[kVectors];
    DQN_UNROLL
    for (int v = 0; v < kVectors; ++v) totals[v] = load_block_vector(sums + offset, v, count);
    for_each_vector([&](int v, const float* entry)
                        HWY_ATTR { totals[v] += hn::Load(kTag, entry); });
    DQN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if (v * kLanes < count) store(totals[v], sums + offset + v * kLanes, count - v * kLanes);
    }
  });
}

HWY_FLATTEN void lookup_backward(const Lookup& lookup, const float* sums_grad, float* weight_grad) {
  const ColumnTable table(lookup);
  table.for_each_block([&](int64_t offset, int64_t count, const auto& for_each_vector) HWY_ATTR {
    Vector grads[kVectors];
    DQN_UNROLL
    for (int v = 0; v < kVectors; ++v) grads[v] = load_block_vector(sums_grad + offset, v, count);
    for_each_vector([&](int v, float* entry)
                        HWY_ATTR { hn::Store(hn::Load(kTag, entry) + grads[v], kTag, entry); });
  });
  table.for_each_entry([&](float entry, int64_t i) HWY_ATTR { weight_grad[i] += entry; });
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(lookup_forward);
void lookup_forward(const Lookup& lookup, const float* weight, float* sums) {
  HWY_DYNAMIC_DISPATCH(lookup_forward)(lookup, weight, sums);
}

HWY_EXPORT(lookup_backward);
void lookup_backward(const Lookup& lookup, const float* sums_grad, float* weight_grad) {
  HWY_DYNAMIC_DISPATCH(lookup_backward)(lookup, sums_grad, weight_grad);
}

}  // namespace dqn::kernels
#endif
