#pragma once

#include "core/statistics.h"
#include "replay/hindsight.h"

// Statistics of the transitions in a ring buffer, which must not be empty.
namespace dqn {

// Samples up to 512 one-step transitions with a fixed seed.
Transitions sample_uniform_transitions(const RingBuffer& ring, const Spec& spec);

Range compute_reward_range(const RingBuffer& ring);

// Counts the steps whose reward differs from the modal one, or that terminate if that is nonzero.
int64_t count_nonmodal_rewards(const RingBuffer& ring);

struct ReturnStatistics {
  // Aggregates over all ranks, and includes the relabelled steps if `hindsight` is not null.
  ReturnStatistics(const RingBuffer& ring, double gamma, Communicator& communicator,
                   const HindsightRelabeler* hindsight = nullptr);

  // The TD error r + discount * c - c of the constant value function c = mean_value.
  [[nodiscard]] double compute_baseline_td_error(const RingBuffer& ring, int64_t slot) const;
  // Samples up to 512 slots in proportion to that error squared; none if td_error_stddev is 0.
  [[nodiscard]] std::vector<int64_t> sample_indices_by_td_error(const RingBuffer& ring,
                                                                const Spec& spec) const;

  double gamma;
  double mean_value = 0;        // the constant value for which the mean baseline TD error is 0
  double td_error_stddev = 0;   // the root mean square of the baseline TD errors
  double termination_rate = 0;  // per step
  Range reward_range;
  Range return_range;  // discounted; like values, continued into the next episode after truncation
};

}  // namespace dqn
