#pragma once

#include "agent/replay_agent.h"

namespace dqn {

// DQN (Mnih and others, 2015): batches from the replay buffer, and targets from a target network.
class DqnAgent final : public ReplayAgent {
 public:
  explicit DqnAgent(const AgentContext& context) : ReplayAgent(context, make_target_network) {
    set_source(buffer());
  }
};

}  // namespace dqn
