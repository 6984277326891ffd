#pragma once

#include <nlohmann/json_fwd.hpp>

#include "eval/episode_results.h"

// Evaluation results as users read them.
namespace dqn {

// The keys that summary.json and `dqn eval --json` share.
nlohmann::ordered_json summarize_episodes(const EvaluationResult& result);
nlohmann::ordered_json summarize_baseline(const PairedComparison& comparison);

// One row for each episode.
std::string format_episodes_csv(const EvaluationResult& result);

// Sentences for the terminal and the health checks.
std::string describe_episodes(const EvaluationResult& result);
std::string describe_baseline(const PairedComparison& comparison);

// Whether the whole interval of the difference is above 0.
inline bool is_significantly_better(const PairedComparison& comparison) {
  return comparison.episode_count > 1 && comparison.difference.low > 0;
}

}  // namespace dqn
