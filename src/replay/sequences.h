#pragma once

#include "config/config.h"
#include "replay/hindsight.h"

namespace dqn {

// Reads sequences for a recurrent network: `burn_in` rows that warm up the stored state,
// `sequence_length` rows in the loss, and `n_step` rows for targets. They cross episode boundaries.
//
// Columns are [row, sequence]. `observation` has all rows, `state` precedes row 0, and `carry` is 0
// at an episode's start. The other columns have only the loss rows. `next_row` indexes the next
// observation from the end of the burn-in; a truncated episode's final observation has its own row.
// `weight` is 0 for rows that are not steps.
class SequenceReader {
 public:
  // `rule` must outlive the reader.
  SequenceReader(const BatchConfig& config, const ReturnRule& rule)
      : config_(config), rule_(rule), row_count_(config.get_rows_per_item()) {}

  [[nodiscard]] Transitions make_batch(const Spec& spec, bool by_reference) const;

  // The loss rows start at each slot, or later if fewer than burn_in steps precede it. With
  // `hindsight`, each episode in a sequence keeps one relabelled goal until it reaches that goal.
  void read_sequences(const RingBuffer& ring, std::span<const int64_t> slots,
                      std::span<const float> weights, const Transitions& out,
                      HindsightRelabeler* hindsight = nullptr) const;

  // One TD error for each sequence, 0.9 max + 0.1 mean, as in R2D2 (Kapturowski and others, 2019).
  void aggregate_td_errors(const float* td_errors, const Tensor& weight,
                           std::span<float> out) const;

 private:
  void read_sequence(const RingBuffer& ring, int64_t slot, int64_t column, float weight,
                     const Transitions& out, const HindsightRelabeler::GoalView* view) const;

  BatchConfig config_;
  const ReturnRule& rule_;
  int64_t row_count_;
};

}  // namespace dqn
