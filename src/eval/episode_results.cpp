#include "eval/episode_results.h"

#include <algorithm>

namespace dqn {
namespace {

// `episodes` are in the order of their ids.
std::optional<double> find_return(const std::vector<EpisodeResult>& episodes, int64_t id) {
  const auto it = std::ranges::lower_bound(episodes, id, {}, &EpisodeResult::id);
  return it != episodes.end() && it->id == id ? std::optional(it->total_reward) : std::nullopt;
}

}  // namespace

std::vector<double> EvaluationResult::list_returns() const {
  std::vector<double> returns(episodes.size());
  std::ranges::transform(episodes, returns.begin(), &EpisodeResult::total_reward);
  return returns;
}

const EpisodeResult& EvaluationResult::get_worst_episode() const {
  return *std::ranges::min_element(episodes, {}, &EpisodeResult::total_reward);
}

double EvaluationResult::compute_termination_rate() const {
  return static_cast<double>(std::ranges::count(episodes, true, &EpisodeResult::terminated)) /
         static_cast<double>(episodes.size());
}

PairedComparison EvaluationResult::compare_with(const std::vector<EpisodeResult>& others) const {
  std::vector<double> returns;
  std::vector<double> other_returns;
  for (const EpisodeResult& episode : episodes) {
    if (const auto other_return = find_return(others, episode.id)) {
      returns.push_back(episode.total_reward);
      other_returns.push_back(*other_return);
    }
  }
  // Most pairs may be equal, and the rest rare and far apart, which Student's interval misses. So
  // it adds the variance of one more difference, as large as the range of either policy's returns.
  const auto get_range = [](std::span<const double> values) {
    const auto [low, high] = std::ranges::minmax(values);
    return high - low;
  };
  SampleMean difference(subtract_pairs(returns, other_returns));
  difference.standard_error =
      std::hypot(difference.standard_error,
                 std::max(get_range(returns), get_range(other_returns)) / difference.count);
  return {compute_mean(other_returns), difference.compute_interval(), std::ssize(returns)};
}

void EvaluationResult::set_baseline(const std::vector<EpisodeResult>& baseline_episodes) {
  baseline = compare_with(baseline_episodes);
  for (EpisodeResult& episode : episodes)
    episode.baseline_return = find_return(baseline_episodes, episode.id);
}

}  // namespace dqn
