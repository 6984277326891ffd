#include "eval/episode_format.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "table/table.h"

namespace dqn {
namespace {

// Means over the episodes that had the metric; null if none had.
nlohmann::ordered_json summarize_metric(const EvaluationResult& result, size_t index) {
  std::vector<double> last_values;
  std::vector<double> sums;
  std::vector<double> step_counts;
  for (const EpisodeResult& episode : result.episodes) {
    const EpisodeResult::Metric& metric = episode.metrics[index];
    if (metric.step_count == 0) continue;
    last_values.push_back(metric.last);
    sums.push_back(metric.sum);
    step_counts.push_back(static_cast<double>(metric.step_count));
  }
  if (sums.empty()) return {};
  return {{"last", compute_mean(last_values)},
          {"sum", compute_mean(sums)},
          {"mean", compute_mean(sums) / compute_mean(step_counts)},
          {"episodes", sums.size()}};
}

template <class T>
std::string format_cell(const std::optional<T>& value) {
  return value ? fmt::format(",{}", *value) : ",";
}

}  // namespace

nlohmann::ordered_json summarize_baseline(const PairedComparison& comparison) {
  const Estimate& difference = comparison.difference;
  nlohmann::ordered_json interval;
  if (comparison.episode_count > 1) interval = {difference.low, difference.high};
  return {{"baseline_return", comparison.other_return},
          {"baseline_difference", difference.value},
          {"baseline_difference_interval", interval},
          {"baseline_episodes", comparison.episode_count},
          {"baseline_verdict", describe_baseline(comparison)}};
}

nlohmann::ordered_json summarize_episodes(const EvaluationResult& result) {
  const EpisodeResult& worst = result.get_worst_episode();
  nlohmann::ordered_json json{{"termination_rate", result.compute_termination_rate()},
                              {"worst_return", worst.total_reward},
                              {"worst_seed", nullptr},
                              {"metrics", nlohmann::ordered_json::object()}};
  if (worst.seed) json["worst_seed"] = *worst.seed;
  for (size_t i = 0; i < result.metric_names.size(); ++i)
    json["metrics"][result.metric_names[i]] = summarize_metric(result, i);
  if (result.baseline) json.update(summarize_baseline(*result.baseline));
  return json;
}

std::string format_episodes_csv(const EvaluationResult& result) {
  std::string text = "episode,seed,return,length,terminated";
  if (result.baseline) text += ",baseline_return";
  for (const std::string& name : result.metric_names)
    text += fmt::format(",{},{}", escape_csv("last " + name), escape_csv("sum " + name));
  for (int64_t number = 1; const EpisodeResult& episode : result.episodes) {
    text += fmt::format("\n{}{},{},{},{:d}", number++, format_cell(episode.seed),
                        episode.total_reward, episode.length, episode.terminated);
    if (result.baseline) text += format_cell(episode.baseline_return);
    for (const auto& [last, sum, step_count] : episode.metrics)
      text += step_count > 0 ? fmt::format(",{},{}", last, sum) : ",,";
  }
  return text + "\n";
}

std::string describe_episodes(const EvaluationResult& result) {
  const EpisodeResult& worst = result.get_worst_episode();
  std::string text =
      fmt::format("Terminated: {:.3g}% of the episodes. Worst return: {:.5g}{}.\n",
                  100 * result.compute_termination_rate(), worst.total_reward,
                  worst.seed ? fmt::format(" (--episode-seed {})", *worst.seed) : "");
  for (size_t i = 0; i < result.metric_names.size(); ++i) {
    const auto metric = summarize_metric(result, i);
    text += metric.is_null()
                ? fmt::format("{}: no step had this key in its info.\n", result.metric_names[i])
                : fmt::format("{}: {:.5g} at the end, {:.5g} in sum, {:.5g} per step.\n",
                              result.metric_names[i], metric["last"].get<double>(),
                              metric["sum"].get<double>(), metric["mean"].get<double>());
  }
  return text;
}

std::string describe_baseline(const PairedComparison& comparison) {
  const auto& [baseline_return, difference, episode_count] = comparison;
  if (episode_count < 2) {
    return fmt::format(
        "One episode cannot show whether the policy beats the baseline: the baseline earned "
        "{:.5g}, and the difference is {:+.4g}.",
        baseline_return, difference.value);
  }
  return fmt::format(
      "The policy {} the baseline, which earns {:.5g}: the difference is {:+.4g} over {} paired "
      "episodes (95% interval {:+.4g} to {:+.4g}).",
      is_significantly_better(comparison) ? "beats"
      : difference.high < 0               ? "is worse than"
                                          : "is not shown to beat",
      baseline_return, difference.value, episode_count, difference.low, difference.high);
}

}  // namespace dqn
