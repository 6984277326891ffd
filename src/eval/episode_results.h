#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/statistics.h"

namespace dqn {

struct EpisodeResult {
  // One key of the option metrics, over the steps that had it.
  struct Metric {
    double last = NAN;
    double sum = 0;
    int64_t step_count = 0;
  };

  int64_t id = 0;                // episodes of one seed stream with equal ids start alike
  std::optional<uint64_t> seed;  // that the environment's reset received
  double total_reward = 0;
  int64_t length = 0;
  bool terminated = false;
  std::vector<Metric> metrics;
  std::optional<double> baseline_return;  // if the baseline played the same seed
};

// A policy's return minus that of another, on the same episodes.
struct PairedComparison {
  double other_return = 0;
  Estimate difference;  // the 95% interval needs two episodes
  int64_t episode_count = 0;
};

// The greedy episodes of a policy. There is at least one.
struct EvaluationResult {
  std::vector<EpisodeResult> episodes;
  std::vector<std::string> metric_names;
  std::optional<PairedComparison> baseline;

  [[nodiscard]] std::vector<double> list_returns() const;
  [[nodiscard]] const EpisodeResult& get_worst_episode() const;
  [[nodiscard]] double compute_termination_rate() const;
  // Pairs the episodes that have equal ids.
  [[nodiscard]] PairedComparison compare_with(const std::vector<EpisodeResult>& others) const;
  // Sets `baseline`, and the baseline_return of the episodes.
  void set_baseline(const std::vector<EpisodeResult>& baseline_episodes);
};

}  // namespace dqn
