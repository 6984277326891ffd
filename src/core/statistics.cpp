#include "core/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <numeric>

#include "core/random.h"

namespace dqn {

double compute_mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

SampleMean::SampleMean(std::span<const double> values)
    : count(static_cast<double>(values.size())), value(compute_mean(values)) {
  double squared_deviations = 0;
  for (const double sample : values) squared_deviations += (sample - value) * (sample - value);
  if (count > 1) standard_error = std::sqrt(squared_deviations / (count - 1) / count);
}

std::vector<double> subtract_pairs(std::span<const double> first, std::span<const double> second) {
  std::vector<double> differences(std::min(first.size(), second.size()));
  for (size_t i = 0; i < differences.size(); ++i) differences[i] = first[i] - second[i];
  return differences;
}

double compute_t_quantile(double sample_count) {
  return boost::math::quantile(boost::math::students_t(std::max(1.0, sample_count - 1)), 0.975);
}

Estimate SampleMean::compute_interval() const {
  const double half_width = compute_t_quantile(count) * standard_error;
  return {value, value - half_width, value + half_width};
}

double compute_interquartile_mean(std::vector<double> values) {
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  double rank = 0;
  for (const double value : values) {
    sum += value * std::max(0.0, std::min(rank + 1, 0.75 * count) - std::max(rank, 0.25 * count));
    ++rank;
  }
  return sum / (0.5 * count);
}

Estimate bootstrap_interquartile_mean(std::span<const double> values, int resample_count) {
  Random rng(0, "bootstrap");
  std::vector<double> estimates(resample_count);
  std::vector<double> resample(values.size());
  for (double& estimate : estimates) {
    for (double& value : resample) value = values[rng.uniform_int(std::ssize(values))];
    estimate = compute_interquartile_mean(resample);
  }
  std::ranges::sort(estimates);
  return {.value = compute_interquartile_mean({values.begin(), values.end()}),
          .low = estimates[resample_count / 40],
          .high = estimates[resample_count - 1 - resample_count / 40]};
}

}  // namespace dqn
