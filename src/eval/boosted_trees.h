#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

namespace dqn {

using Column = std::vector<float>;

// Gradient-boosted regression trees (Friedman, 2001) on binned features. The held-out rows pass
// through each tree as it is grown, so no tree is stored.
class BoostedTrees {
 public:
  // Fits `targets` on the rows where `is_held_out` is false. Returns the residuals of all rows.
  static Column compute_residuals(std::span<const Column> features, Column targets,
                                  const std::vector<bool>& is_held_out) {
    std::vector<int32_t> training_rows;
    std::vector<int32_t> held_out_rows;
    for (int32_t row = 0; row < std::ssize(targets); ++row)
      (is_held_out[row] ? held_out_rows : training_rows).push_back(row);
    BoostedTrees trees(features, std::move(targets));
    for (int tree = 0; tree < kTreeCount; ++tree)
      trees.grow_node(training_rows, held_out_rows, kMaxDepth);
    return std::move(trees.residuals_);
  }

 private:
  static constexpr int kTreeCount = 12;
  static constexpr int kMaxDepth = 6;
  static constexpr int kBinCount = 32;
  static constexpr float kMinLeafRows = 12;
  static constexpr float kLearningRate = 0.3F;

  struct Sum {
    float residual = 0;
    float count = 0;
  };
  struct Split {
    int64_t feature = 0;
    int last_left_bin = 0;
    float score = 0;  // the sum over both sides of (sum of residuals)^2 / count; 0 for no split
  };

  BoostedTrees(std::span<const Column> features, Column targets)
      : feature_count_(std::ssize(features)),
        residuals_(std::move(targets)),
        bins_(features.size() * residuals_.size()),
        histograms_(features.size()) {
    for (int64_t feature = 0; feature < feature_count_; ++feature) {
      const auto edges = compute_bin_edges(features[feature]);
      for (int64_t row = 0; const float value : features[feature]) {
        const auto is_below = [&](float edge) { return edge <= value; };
        bins_[row++ * feature_count_ + feature] = std::ranges::count_if(edges, is_below);
      }
    }
  }

  // Quantiles that are denser in the tails, so that the last step of an episode has its own bin.
  static std::array<float, kBinCount - 1> compute_bin_edges(const Column& column) {
    constexpr size_t kSampleCount = 1024;
    Column sample(kSampleCount);
    for (size_t i = 0; i < kSampleCount; ++i) sample[i] = column[i * column.size() / kSampleCount];
    std::ranges::stable_sort(sample);  // unlike sort, it stays in bounds if there is a NaN
    std::array<float, kBinCount - 1> edges{};
    for (int bin = 1; bin < kBinCount; ++bin) {
      const double quantile = (1 - std::cos(std::numbers::pi * bin / kBinCount)) / 2;
      edges[bin - 1] = sample[static_cast<size_t>(quantile * kSampleCount)];
    }
    return edges;
  }

  Split find_best_split(std::span<const int32_t> rows, const Sum& total) {
    std::ranges::fill(histograms_, std::array<Sum, kBinCount>{});
    for (const int32_t row : rows) {
      const uint8_t* const bins = &bins_[row * feature_count_];
      const float residual = residuals_[row];
      for (int64_t feature = 0; feature < feature_count_; ++feature) {
        Sum& sum = histograms_[feature][bins[feature]];
        sum = {sum.residual + residual, sum.count + 1};
      }
    }
    Split best;
    for (int64_t feature = 0; feature < feature_count_; ++feature) {
      Sum left;
      for (int bin = 0; bin < kBinCount - 1; ++bin) {
        left.residual += histograms_[feature][bin].residual;
        left.count += histograms_[feature][bin].count;
        const Sum right{total.residual - left.residual, total.count - left.count};
        if (std::min(left.count, right.count) < kMinLeafRows) continue;
        const float score = left.residual * left.residual / left.count +
                            right.residual * right.residual / right.count;
        if (score > best.score) best = {feature, bin, score};
      }
    }
    return best;
  }

  void grow_node(std::span<int32_t> training_rows, std::span<int32_t> held_out_rows, int depth) {
    Sum total{.count = static_cast<float>(training_rows.size())};
    for (const int32_t row : training_rows) total.residual += residuals_[row];
    const Split split = depth > 0 ? find_best_split(training_rows, total) : Split();
    if (split.score == 0) {
      const float step = kLearningRate * total.residual / std::max(total.count, 1.0F);
      for (const int32_t row : training_rows) residuals_[row] -= step;
      for (const int32_t row : held_out_rows) residuals_[row] -= step;
      return;
    }
    const auto partition_rows = [&](std::span<int32_t> rows) {
      const auto is_in_left_child = [&](int32_t row) {
        return bins_[row * feature_count_ + split.feature] <= split.last_left_bin;
      };
      return std::stable_partition(rows.begin(), rows.end(), is_in_left_child) - rows.begin();
    };
    const int64_t training_count = partition_rows(training_rows);
    const int64_t held_out_count = partition_rows(held_out_rows);
    grow_node(training_rows.first(training_count), held_out_rows.first(held_out_count), depth - 1);
    grow_node(training_rows.subspan(training_count), held_out_rows.subspan(held_out_count),
              depth - 1);
  }

  int64_t feature_count_;
  Column residuals_;
  std::vector<uint8_t> bins_;  // [rows, features]
  std::vector<std::array<Sum, kBinCount>> histograms_;
};

}  // namespace dqn
