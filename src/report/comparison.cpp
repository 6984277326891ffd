#include "report/comparison.h"

#include <algorithm>
#include <cmath>

#include "core/statistics.h"
#include "storage/run_directory.h"

namespace dqn::report {
namespace {

constexpr int kResampleCount = 500;

// The mean episode return between consecutive `steps`; an empty interval repeats the last value.
std::vector<double> resample_training_curve(const Curves& curves, std::span<const int64_t> steps) {
  std::vector<double> values;
  auto bucket = curves.buckets.begin();
  for (const int64_t step : steps) {
    double sum = 0;
    double episode_count = 0;
    for (; bucket != curves.buckets.end() && bucket->step <= step; ++bucket) {
      sum += bucket->return_sum;
      episode_count += bucket->episode_count;
    }
    values.push_back(episode_count > 0 ? sum / episode_count : values.back());
  }
  return values;
}

std::vector<double> resample_evaluation_curve(const Curves& curves,
                                              std::span<const int64_t> steps) {
  std::vector<double> values;
  auto point = curves.evaluation.begin();
  for (const int64_t step : steps) {
    while (point + 1 != curves.evaluation.end() && point[1].step <= step) ++point;
    const CurvePoint& next = point + 1 == curves.evaluation.end() ? *point : point[1];
    const auto interval = static_cast<double>(std::max<int64_t>(next.step - point->step, 1));
    const double fraction = static_cast<double>(step - point->step) / interval;
    values.push_back(next.step == point->step ? point->value
                                              : std::lerp(point->value, next.value, fraction));
  }
  return values;
}

// Covers the steps from the first at which every run has a value to the end of the longest run.
template <class Series, class Resampler>
Json compute_confidence_band(const RunGroup& group, Series Curves::* series,
                             const Resampler& resample) {
  int64_t first_step = 0;
  int64_t last_step = 0;
  std::vector<const Curves*> run_curves;
  for (const RunFiles& run : group.runs) {
    const Series& points = run.curves.*series;
    if (points.empty()) continue;
    run_curves.push_back(&run.curves);
    first_step = std::max(first_step, points.front().step);
    last_step = std::max({last_step, first_step, points.back().step});
  }
  if (run_curves.empty()) return {};
  std::vector<int64_t> steps;
  for (int64_t i = 0; i <= kComparisonPoints; ++i)
    steps.push_back(first_step + (last_step - first_step) * i / kComparisonPoints);
  steps.erase(std::ranges::unique(steps).begin(), steps.end());

  std::vector<std::vector<double>> values_per_step(steps.size());
  for (const Curves* curves : run_curves) {
    for (size_t i = 0; const double value : resample(*curves, steps))
      values_per_step[i++].push_back(value);
  }
  Json json{{"step", steps}};
  for (const std::vector<double>& values : values_per_step) {
    const Estimate estimate = bootstrap_interquartile_mean(values, kResampleCount);
    json["value"].push_back(estimate.value);
    json["low"].push_back(estimate.low);
    json["high"].push_back(estimate.high);
  }
  return json;
}

}  // namespace

Json describe_group(const RunGroup& group) {
  Json json{{"command", group.command},
            {"options", group.options},
            {"training", compute_confidence_band(group, &Curves::buckets, resample_training_curve)},
            {"evaluation",
             compute_confidence_band(group, &Curves::evaluation, resample_evaluation_curve)}};
  std::vector<double> returns;
  for (const RunFiles& run : group.runs) {
    const std::string name = get_directory_name(run.directory);
    const bool is_seed_directory = name == get_seed_directory({}, run.config.seed);
    json["runs"].push_back(
        {{"name", is_seed_directory ? get_directory_name(run.directory / "..") : name},
         {"seed", run.config.seed},
         {"summary", run.summary}});
    const Json score = run.summary.value("eval_return", Json());
    if (score.is_number()) returns.push_back(score);
  }
  // Requires every run: an estimate from only the finished ones would be biased upwards.
  if (returns.size() == group.runs.size()) {
    const Estimate estimate = bootstrap_interquartile_mean(returns);
    json["score"] = {{"value", estimate.value}, {"low", estimate.low}, {"high", estimate.high}};
  }
  return json;
}

}  // namespace dqn::report
