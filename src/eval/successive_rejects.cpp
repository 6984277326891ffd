#include "eval/successive_rejects.h"

#include <algorithm>

#include "core/statistics.h"

namespace dqn {
namespace {

constexpr double kMaxEpisodesPerRound = 2048;

struct BanditArm {
  double get_periodic_count() const {
    return std::max(static_cast<double>(candidate->returns.size()), 1.0);
  }
  double get_episode_count() const {
    return get_periodic_count() + static_cast<double>(fresh_returns.size());
  }
  // (mean return, step as tie-breaker). Equal returns give exactly equal means.
  std::pair<double, int64_t> get_rank() const {
    double deviation_sum = 0;
    for (const double value : fresh_returns) deviation_sum += value - periodic_score;
    return {periodic_score + deviation_sum / get_episode_count(), candidate->step};
  }

  const Candidate* candidate = nullptr;
  double periodic_score = 0;
  double step_count = 0;  // Over periodic and fresh episodes.
  std::vector<double> fresh_returns;
};

// Also true if both have the same return in every episode.
bool is_dominated(const BanditArm& arm, const BanditArm& best) {
  const SampleMean difference(subtract_pairs(best.fresh_returns, arm.fresh_returns));
  return difference.count > 1 && difference.compute_interval().low >= 0;
}

// An earlier candidate was kept for a score that is partly luck, and the latest has seen most data.
// So the latest stays until a lead over it on fresh episodes exceeds one standard error.
bool is_within_noise(const BanditArm& latest, const BanditArm& best) {
  const SampleMean lead(subtract_pairs(best.fresh_returns, latest.fresh_returns));
  return lead.count > 1 && lead.value <= lead.standard_error;
}

}  // namespace

SelectionResult run_successive_rejects(std::span<const Candidate* const> candidates,
                                       int64_t step_budget, double default_length,
                                       const EpisodeRunner& run_episodes) {
  std::vector<BanditArm> arms(candidates.size());
  std::vector<BanditArm*> active;
  const std::vector<double> periodic_scores = compute_paired_scores(candidates);
  for (size_t i = 0; i < candidates.size(); ++i) {
    arms[i].periodic_score = periodic_scores[i];
    const double length = candidates[i]->mean_length;
    arms[i].candidate = candidates[i];
    arms[i].step_count = (length > 0 ? length : default_length) * arms[i].get_periodic_count();
    active.push_back(&arms[i]);
  }
  for (int64_t round = 0; active.size() > 1; ++round) {
    double steps_per_episode = 0;
    for (const BanditArm* arm : active)
      steps_per_episode += arm->step_count / arm->get_episode_count();
    const double episodes_in_budget = static_cast<double>(step_budget) / steps_per_episode;
    const double round_share = episodes_in_budget / static_cast<double>(active.size() - 1);
    const auto episode_count = static_cast<int64_t>(std::min(round_share, kMaxEpisodesPerRound));
    if (episode_count > 0) {
      for (BanditArm* arm : active) {
        const EpisodeResults results = run_episodes(*arm->candidate, round, episode_count);
        std::ranges::copy(results.returns, std::back_inserter(arm->fresh_returns));
        arm->step_count += static_cast<double>(results.step_count);
        step_budget -= results.step_count;
      }
    }
    std::ranges::stable_sort(active, std::greater(), &BanditArm::get_rank);
    const bool keeps_latest =
        active.back() == &arms.back() && is_within_noise(arms.back(), *active.front());
    active.erase(active.end() - (keeps_latest ? 2 : 1));
    const BanditArm* const best = active.front();
    std::erase_if(active,
                  [&](const auto* arm) { return arm != best && is_dominated(*arm, *best); });
  }
  const BanditArm& winner = *active.front();
  const BanditArm& last = arms.back();
  auto differences = subtract_pairs(winner.candidate->returns, last.candidate->returns);
  std::ranges::copy(subtract_pairs(winner.fresh_returns, last.fresh_returns),
                    std::back_inserter(differences));
  return {winner.candidate, differences};
}

}  // namespace dqn
