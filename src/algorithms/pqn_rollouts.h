#pragma once

#include "agent/actor.h"
#include "agent/agent.h"
#include "replay/replay_buffer.h"

namespace dqn {

// PQN (Gallici and others, 2024) trains on the latest rollout only, in shuffled epochs. Targets are
// lambda-returns on the Q-values computed while acting, so there is no target network. The buffer
// holds one rollout, and a batch's `reward` is the full return.
class PqnRollouts final : public ExperienceSource {
 public:
  PqnRollouts(const AgentContext& context, ReplayBuffer& buffer, QFunction& online);

  // Call after `actor` has selected actions for the observations at the ring's head.
  void record_next_values(const Actor& actor);
  // Call after the buffer has stored a step or started new episodes.
  void record_step();

  [[nodiscard]] const Transitions& batch() const override { return buffer_.batch(); }
  void sample(double progress) override;

  void visit(StateVisitor& visitor);

 private:
  static constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

  void finalize_rollout();
  void compute_next_values(std::span<const int64_t> slots);

  BatchConfig config_;
  double gamma_;
  double lambda_;
  Spec spec_;
  ActionBranches branches_;
  ReplayBuffer& buffer_;
  const RingBuffer& ring_;
  QFunction& online_;
  // Per slot, in reward units. A next value is kUnknown until computed.
  std::vector<double> next_values_;
  std::vector<double> returns_;
  std::vector<int64_t> order_;  // Start slots of the samples; empty until `finalize_rollout`.
  int64_t cursor_ = 0;          // Entries of `order_` consumed in this epoch.
  Random rng_;
};

}  // namespace dqn
