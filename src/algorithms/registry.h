#pragma once

#include "agent/agent.h"

namespace dqn {

// The agent that `context.config` and `context.log` select.
std::unique_ptr<Agent> make_agent(const AgentContext& context);

// The copies of the network's weights that such an agent holds in memory.
int count_weight_copies(const AgentConfig& config);

// The flags, after a space, that make such an agent explore more.
const char* suggest_exploration(const AgentConfig& config);

}  // namespace dqn
