#pragma once

#include "agent/agent.h"
#include "net/network.h"
#include "replay/statistics.h"

namespace dqn {

// Chooses the shift and scale of the network's values from the returns in replay, and with them a
// categorical head's support. Every quantity is proportional to the rewards, so their unit does not
// change what is learned.
class ReturnNormalizer {
 public:
  explicit ReturnNormalizer(const AgentContext& context)
      : head_(context.config.learner.network.head),
        normalizes_(context.config.agent.normalize_returns),
        spec_(context.spec),
        ranks_(context.ranks) {}

  // Called after each step. True at growing intervals, and at once after an outlying reward or the
  // first terminal transition.
  bool is_update_due(const RingBuffer& ring, StepRange steps);

  struct Update {
    ValueNormalization normalization;
    // False early in a run, when the Q-values mean nothing and should move with the normalization.
    bool preserves_values = true;
  };
  Update update(const RingBuffer& ring, const ReturnStatistics& statistics, Network& online,
                int64_t step);

  // Call after an update on a whole log, whose statistics need no warm-up.
  void end_warmup(int64_t next_update_step) {
    warmup_steps_ = 0;
    next_update_step_ = next_update_step;
  }
  void initialize_from_pretrained(const Network& online);

  [[nodiscard]] RewardStatistics get_reward_statistics(const ValueNormalization& current) const;

  void visit(StateVisitor& state);

 private:
  ValueNormalization fit_support(const ValueNormalization& current, bool is_warm) const;

  HeadConfig head_;
  bool normalizes_;
  const Spec& spec_;
  Communicator& ranks_;
  int64_t next_update_step_ = 0;
  // Until this step the estimates move a lot, and the network's values are not worth preserving.
  int64_t warmup_steps_ = 2000;
  int64_t has_terminated_ = 0;  // 1 after the first terminal transition
  double deviation_ = 0;        // of the TD error; 0 until a nonzero reward is seen
  Range reward_range_;          // over the whole run
  Range return_range_;
};

}  // namespace dqn
