#pragma once

#include "agent/actor.h"
#include "replay/ring_buffer.h"

namespace dqn {

// The inputs of a policy at some of its decisions.
struct Decisions {
  Tensor observations;  // [rows, Spec::observation_size()] floats
  Tensor masks;         // undefined without masks
  Tensor states;        // the recurrent states; undefined without a cell

  [[nodiscard]] int64_t size() const { return observations.size(0); }
  [[nodiscard]] Decisions select_rows(const Tensor& indices) const;
  // Normalized Q-values of `policy`, [rows, actions], with -inf for an illegal action.
  [[nodiscard]] Tensor compute_values(QFunction& policy, const Spec& spec) const;
};

// A uniform sample of bounded size from a stream of decisions (reservoir sampling).
class DecisionSample {
 public:
  DecisionSample(const Spec& spec, int64_t state_size);

  // Call after `actor` has selected its greedy actions for `observations`.
  void add_decision(const Actor& actor, const Observations& observations, int64_t env);
  // Fills the sample from the transitions of `ring`, which must have some.
  void add_replay(const RingBuffer& ring);

  [[nodiscard]] Decisions get_decisions() const;

 private:
  Spec spec_;
  Frames frames_;
  Tensor states_;
  int64_t seen_count_ = 0;
  Random rng_{0, "decisions"};
};

}  // namespace dqn
