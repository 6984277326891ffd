#pragma once

#include "eval/best_policy_tracker.h"

namespace dqn {

struct EpisodeResults {
  std::vector<double> returns;
  int64_t step_count = 0;
};
// Runs `episode_count` episodes, whose seeds depend only on `round`.
using EpisodeRunner =
    std::function<EpisodeResults(const Candidate&, int64_t round, int64_t episode_count)>;

struct SelectionResult {
  const Candidate* winner = nullptr;
  // The winner's return minus the last candidate's, for each episode seed that both ran.
  std::vector<double> differences_from_last;
};

// Successive rejects (Audibert, Bubeck and Munos, 2010) on paired fresh episodes. Each round spends
// an equal share of the remaining `step_budget`, then drops the lowest mean (periodic episodes
// included) and any candidate below the leader by the 95% interval of the paired differences. If
// the budget runs out, the highest mean wins. `candidates` are sorted by step, and the later wins a
// tie. `default_length` replaces an unknown mean_length.
SelectionResult run_successive_rejects(std::span<const Candidate* const> candidates,
                                       int64_t step_budget, double default_length,
                                       const EpisodeRunner& run_episodes);

}  // namespace dqn
