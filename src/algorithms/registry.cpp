#include "algorithms/registry.h"

#include "algorithms/bootstrapped_ensemble.h"
#include "algorithms/cql.h"
#include "algorithms/dqn.h"
#include "algorithms/population.h"
#include "algorithms/pqn.h"
#include "algorithms/tabular.h"

namespace dqn {

std::unique_ptr<Agent> make_agent(const AgentContext& context) {
  const AgentConfig& config = context.config.agent;
  if (!context.config.members.empty())
    return std::make_unique<PopulationAgent>(context, make_agent);
  if (config.algorithm == AlgorithmKind::tabular) return std::make_unique<TabularAgent>(context);
  if (config.algorithm == AlgorithmKind::pqn) return std::make_unique<PqnAgent>(context);
  if (context.config.task.is_offline) return std::make_unique<CqlAgent>(context);
  std::unique_ptr<ReplayAgent> agent;
  if (context.log.log) {
    agent = std::make_unique<DemonstrationAgent>(context);
  } else if (context.config.exploration.has_baseline) {
    agent = std::make_unique<GuidedAgent>(context);
  } else {
    agent = std::make_unique<DqnAgent>(context);
  }
  if (config.ensemble_size > 0)
    agent->set_exploration(std::make_unique<BootstrappedEnsemble>(context));
  return agent;
}

// Online, gradient, two moments, target and average. An ensemble has the first five, and a prior.
int count_weight_copies(const AgentConfig& config) {
  return config.ensemble_size > 0 ? 12 : 6;
}

const char* suggest_exploration(const AgentConfig& config) {
  const bool can_add_ensemble = config.algorithm == AlgorithmKind::dqn && config.ensemble_size == 0;
  return can_add_ensemble ? " --explorers 10" : " --epsilon-decay 0.9";
}

}  // namespace dqn
