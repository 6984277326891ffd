#pragma once

#include <array>
#include <functional>

#include "replay/frames.h"

namespace dqn {

// The learner's input batch. A transition may span several steps. Unused columns are undefined.
struct Transitions {
  Tensor observation;
  Tensor mask;
  Tensor action;    // [batch], or [batch, branches]: see ops/branches.h
  Tensor reward;    // the discounted n-step sum, in the network's normalized units
  Tensor discount;  // gamma^n, or 0 after termination
  Tensor next_observation;
  Tensor next_mask;
  Tensor weight;                  // per-transition loss weight
  Tensor penalty_weight;          // of each transition in the learner's Penalty
  Tensor slot;                    // ring buffer slot, for sources that look up further data
  Tensor state, carry, next_row;  // for recurrence: see SequenceReader

  [[nodiscard]] auto get_columns() {
    std::array columns{
        &observation, &mask,           &action, &reward, &discount, &next_observation, &next_mask,
        &weight,      &penalty_weight, &slot,   &state,  &carry,    &next_row};
    static_assert(sizeof *this == columns.size() * sizeof(Tensor), "a column is not listed");
    return columns;
  }

  [[nodiscard]] Frames get_frames() const { return {observation, mask}; }
  [[nodiscard]] Frames get_next_frames() const { return {next_observation, next_mask}; }
};

// Allocates `row_count` observations or, if `by_reference`, references to their frames.
inline Tensor make_observation_column(const Spec& spec, int64_t row_count, bool by_reference) {
  return by_reference ? make_host_tensor({row_count, spec.frames}, at::kLong)
                      : make_observation_tensor(spec, row_count);
}

inline Transitions make_transitions(const Spec& spec, int64_t row_count,
                                    bool by_reference = false) {
  return {.observation = make_observation_column(spec, row_count, by_reference),
          .mask = make_mask_tensor(spec, row_count),
          .action = spec.branch_count() > 1
                        ? make_host_tensor({row_count, spec.branch_count()}, at::kLong)
                        : make_host_tensor({row_count}, at::kLong),
          .reward = make_host_tensor({row_count}),
          .discount = make_host_tensor({row_count}),
          .next_observation = make_observation_column(spec, row_count, by_reference),
          .next_mask = make_mask_tensor(spec, row_count)};
}

class ExperienceSource {
 public:
  virtual ~ExperienceSource() = default;

  // Returns the same host tensors on every call. `sample` fills them.
  [[nodiscard]] virtual const Transitions& batch() const = 0;
  // `progress` goes from 0 to 1 over the run.
  virtual void sample(double progress) = 0;

  // Returns a callback, possibly empty, that receives the TD errors of the latest batch. It may be
  // called after further batches are sampled, but must be called before more experience is added.
  using TdErrorCallback = std::function<void(const Tensor& td_errors)>;
  virtual TdErrorCallback make_td_error_callback() { return {}; }
};

}  // namespace dqn
