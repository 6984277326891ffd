#pragma once

#include <map>
#include <numeric>

#include "core/random.h"
#include "core/statistics.h"
#include "eval/boosted_trees.h"
#include "eval/health_metrics.h"

// Tests the Markov property: given the observation and the action, the TD error of an MDP is
// independent of the history. The history may still predict that error, as a proxy for the
// observation at which the network is inaccurate. The baseline regression therefore gets the
// history of a neighbouring observation (a local permutation), which is as good a proxy but is
// independent of the hidden state.
namespace dqn {

// A sample of transitions. Every column has one entry per transition.
struct HistorySample {
  // The features that a history of `length` steps adds to the shorter ones. Length 0 stands for
  // the whole episode, and comes last.
  struct FeatureGroup {
    int64_t length = 0;
    std::vector<Column> columns;
  };

  Column td_errors;
  std::vector<int64_t> episodes;
  std::vector<Column> observations;     // a projection of the observation, and its state value
  std::vector<Column> action_features;  // the action and its Q-value
  std::vector<FeatureGroup> history_groups;
};

struct ColumnMoments {
  ColumnMoments(const Column& column, std::span<const int32_t> rows) {
    for (const int32_t row : rows) mean += column[row];
    mean /= static_cast<double>(rows.size());
    for (const int32_t row : rows) variance += (column[row] - mean) * (column[row] - mean);
    variance /= static_cast<double>(rows.size());
  }

  void standardize(Column& column) const {
    const double scale = variance > 0 ? std::sqrt(variance) : 1;
    for (float& value : column) value = static_cast<float>((value - mean) / scale);
  }

  double mean = 0;
  double variance = 0;
};

// Returns for each row its nearest neighbour in its leaf of a k-d tree over the standardized
// `features`, or the row itself if it is alone there. Equal rows form a random cycle.
inline std::vector<int32_t> find_neighbour_rows(std::vector<Column> features) {
  constexpr size_t kMaxLeafRows = 64;
  std::vector<int32_t> rows(features.front().size());
  std::iota(rows.begin(), rows.end(), 0);
  Random rng(0, "neighbours");
  for (int64_t i = 1; i < std::ssize(rows); ++i) std::swap(rows[i], rows[rng.uniform_int(i + 1)]);
  for (Column& column : features) ColumnMoments(column, rows).standardize(column);

  std::vector<int32_t> neighbours(rows.size());
  const auto search_leaf = [&](std::span<const int32_t> leaf) {
    for (size_t i = 0; i < leaf.size(); ++i) {
      const int32_t row = neighbours[leaf[i]] = leaf[i];
      float min_distance = INFINITY;
      for (size_t offset = 1; offset < leaf.size() && min_distance > 0; ++offset) {
        const int32_t other = leaf[i + offset - (i + offset < leaf.size() ? 0 : leaf.size())];
        float distance = 0;
        for (const Column& column : features)
          distance += (column[row] - column[other]) * (column[row] - column[other]);
        if (distance >= min_distance) continue;
        min_distance = distance;
        neighbours[row] = other;
      }
    }
  };
  for (std::vector<std::span<int32_t>> nodes{rows}; !nodes.empty();) {
    const std::span<int32_t> node = nodes.back();
    nodes.pop_back();
    std::vector<ColumnMoments> moments;
    moments.reserve(features.size());
    for (const Column& column : features) moments.emplace_back(column, node);
    const auto split_moments = std::ranges::max_element(moments, {}, &ColumnMoments::variance);
    const Column& column = features[split_moments - moments.begin()];
    const auto is_in_left_child = [&](int32_t row) { return column[row] < split_moments->mean; };
    const size_t count = node.size() - std::ranges::stable_partition(node, is_in_left_child).size();
    if (node.size() > kMaxLeafRows && count > 0 && count < node.size()) {
      nodes.insert(nodes.end(), {node.first(count), node.subspan(count)});
    } else {
      search_leaf(node);
    }
  }
  return neighbours;
}

// Half of the episodes are held out. The result has 0 samples if the data are insufficient.
inline HealthMetrics::HistoryGain estimate_history_gain(const HistorySample& sample) {
  constexpr int64_t kMinHeldOutRows = 500;
  constexpr int64_t kMinHeldOutEpisodes = 10;
  constexpr double kSufficientGainFraction = 0.8;
  std::vector<bool> is_held_out;
  std::vector<int32_t> held_out_rows;
  std::map<int64_t, double> episode_row_counts;
  for (int32_t row = 0; const int64_t episode : sample.episodes) {
    is_held_out.push_back(Random(episode, "held out").uniform() < 0.5);
    if (is_held_out.back()) {
      held_out_rows.push_back(row);
      ++episode_row_counts[episode];
    }
    ++row;
  }
  const int64_t row_count = std::ssize(held_out_rows);
  if (row_count < kMinHeldOutRows || std::ssize(episode_row_counts) < kMinHeldOutEpisodes)
    return {};
  const ColumnMoments moments(sample.td_errors, held_out_rows);
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (moments.variance == 0 || !std::ranges::all_of(sample.td_errors, is_finite)) return {};
  Column targets = sample.td_errors;
  moments.standardize(targets);

  std::vector<Column> features = sample.observations;
  features.insert(features.end(), sample.action_features.begin(), sample.action_features.end());
  std::vector<Column> permuted_features = features;
  const std::vector<int32_t> neighbours = find_neighbour_rows(sample.observations);
  for (const HistorySample::FeatureGroup& group : sample.history_groups) {
    for (const Column& column : group.columns) {
      features.push_back(column);
      Column& permuted = permuted_features.emplace_back();
      for (const int32_t row : neighbours) permuted.push_back(column[row]);
    }
  }
  const Column baseline = BoostedTrees::compute_residuals(permuted_features, targets, is_held_out);

  // The standard error is clustered by episode.
  const auto measure_gain = [&](size_t feature_count) {
    const Column residuals = BoostedTrees::compute_residuals(
        std::span(features).first(feature_count), targets, is_held_out);
    std::map<int64_t, double> episode_gains;
    double mean = 0;
    for (const int32_t row : held_out_rows) {
      const double gain = (baseline[row] * baseline[row] - residuals[row] * residuals[row]) /
                          static_cast<double>(row_count);
      episode_gains[sample.episodes[row]] += gain;
      mean += gain;
    }
    double variance = 0;
    for (const auto& [episode, gain] : episode_gains)
      variance +=
          std::pow(gain - mean * episode_row_counts[episode] / static_cast<double>(row_count), 2);
    return HealthMetrics::HistoryGain{mean, std::sqrt(variance), row_count};
  };
  HealthMetrics::HistoryGain result = measure_gain(features.size());
  if (!result.is_significant()) return result;
  size_t feature_count = sample.observations.size() + sample.action_features.size();
  for (const HistorySample::FeatureGroup& group : sample.history_groups) {
    feature_count += group.columns.size();
    result.length = group.length;
    if (feature_count == features.size() ||
        measure_gain(feature_count).mean >= kSufficientGainFraction * result.mean)
      break;
  }
  return result;
}

}  // namespace dqn
