#pragma once

#include <cmath>

#include "replay/ring_buffer.h"

namespace dqn {

// Computes Peng's Q(lambda) return (Peng and Williams, 1996) for each step in `ring`:
//   G_t = r_t + gamma * (lambda * G_(t+1) + (1 - lambda) * V_t), where V_t = max Q(s_(t+1), .)
// At termination G_t = r_t. At truncation and at the newest step, V_t replaces G_(t+1).
// `next_values` (V_t) and `returns` are indexed by slot, and are in reward units.
inline void compute_lambda_returns(const RingBuffer& ring, std::span<const double> next_values,
                                   double gamma, double lambda, std::span<double> returns) {
  for (int64_t age = 0; age < ring.size(); ++age) {
    const int64_t slot = ring.get_slot_by_age(age);
    returns[slot] = ring.reward(slot);
    if (ring.is_skipped(slot) || ring.terminates(slot)) continue;
    const int64_t next_slot = ring.get_next_slot(slot);
    const bool has_next_step = !ring.ends_episode(slot) && ring.has_transition(next_slot);
    const double value = next_values[slot];
    returns[slot] += gamma * (has_next_step ? std::lerp(value, returns[next_slot], lambda) : value);
  }
}

}  // namespace dqn
