#include "tasks/offline/time_limits.h"

#include <fmt/format.h>

#include <ranges>

#include "core/statistics.h"

namespace dqn {
namespace {

constexpr int64_t kMaxScannedRows = 200'000;
constexpr int64_t kMaxLimit = 10'000;

struct Moments {
  void add(double value) { add({1, value, value * value}); }
  void add(const Moments& other) {
    count += other.count;
    sum += other.sum;
    square_sum += other.square_sum;
  }
  double get_mean() const { return sum / count; }
  double get_variance() const {
    return std::max(square_sum / count - get_mean() * get_mean(), 0.0);
  }

  double count = 0;
  double sum = 0;
  double square_sum = 0;
};

// Statistics of one input column, by step index within the episode.
struct ColumnProfile {
  ColumnProfile(const std::vector<double>& column, const EpisodeLayout& layout) {
    const double origin = column[layout.order[0]];  // avoids cancellation in the variances
    for (const Log::Episode& episode : layout.episodes) {
      for (int64_t i = 0; i < episode.row_count && episode.first_row + i < kMaxScannedRows; ++i) {
        if (i == std::ssize(values)) {
          values.emplace_back();
          deltas.emplace_back();
        }
        const int64_t* row = &layout.order[episode.first_row + i];
        values[i].add(column[row[0]] - origin);
        all_values.add(column[row[0]] - origin);
        if (i > 0) deltas[i].add(std::abs(column[row[0]] - column[row[-1]]));
      }
    }
    for (const Moments& moments : deltas) all_deltas.add(moments);
  }

  // Sums the entries at indexes period, 2 * period, ...
  static Moments sum_multiples(const std::vector<Moments>& by_index, int64_t period) {
    Moments total;
    for (int64_t i = period; i < std::ssize(by_index); i += period) total.add(by_index[i]);
    return total;
  }

  // Returns the z-score of the deltas at multiples of `period`. A constant delta, as from an
  // hour-of-day column that wraps, scores 0.
  double score_deltas(int64_t period) const {
    const Moments periodic = sum_multiples(deltas, period);
    if (periodic.count < 5 ||
        periodic.get_variance() <= 1e-9 * periodic.get_mean() * periodic.get_mean() ||
        periodic.get_mean() < 1.25 * all_deltas.get_mean())
      return 0;
    return (periodic.get_mean() - all_deltas.get_mean()) /
           std::sqrt(all_deltas.get_variance() / periodic.count);
  }

  bool matches_first_rows(int64_t period) const {
    const Moments periodic = sum_multiples(values, period);
    const double variance = std::max(
        {periodic.get_variance(), values[0].get_variance(), 1e-6 * all_values.get_variance()});
    return std::abs(periodic.get_mean() - values[0].get_mean()) <=
           5 * std::sqrt(variance / periodic.count + variance / values[0].count);
  }

  std::vector<Moments> values;
  std::vector<Moments> deltas;  // absolute change from the previous row
  Moments all_values;
  Moments all_deltas;
};

}  // namespace

void truncate_done_at_limit(const LogRows& rows, EpisodeLayout& layout,
                            const WarningCallback& warn) {
  if (!rows.columns.has_done_flag || !rows.truncated.empty()) return;
  const int64_t max_length =
      std::ranges::max(layout.episodes, {}, &Log::Episode::row_count).row_count;
  auto at_limit = layout.episodes | std::views::filter([&](const Log::Episode& episode) {
                    return episode.row_count == max_length && episode.terminated;
                  });
  const int64_t count = std::ranges::distance(at_limit);
  if (max_length == 1 || count < 2) return;
  for (const std::vector<double>& values : rows.inputs) {
    Range last_range;
    Range other_range;
    for (const Log::Episode& episode : layout.episodes) {
      for (int64_t i = 0; i < episode.row_count; ++i)
        (i + 1 == max_length ? last_range : other_range)
            .include(values[layout.order[episode.first_row + i]]);
    }
    if (last_range.low > other_range.high || last_range.high < other_range.low) return;
  }
  for (Log::Episode& episode : at_limit) episode.terminated = false;
  warn(fmt::format(
      "{} episodes are {} after exactly {} rows, which is treated as a time limit; if they "
      "terminate there, rename the column to terminated",
      count, rows.columns.quote_name(LogColumns::kTerminated), max_length));
}

void split_at_unmarked_limit(const LogRows& rows, EpisodeLayout& layout,
                             const WarningCallback& warn) {
  if (!rows.episodes.codes.empty() || !rows.steps.empty() || !rows.truncated.empty() ||
      !rows.has_next.empty())
    return;
  constexpr double kMinScore = 8;
  std::vector<double> scores(kMaxLimit + 1);
  std::vector<bool> is_rejected(kMaxLimit + 1);
  for (const std::vector<double>& column : rows.inputs) {
    const ColumnProfile profile(column, layout);
    for (int64_t period = 2; period <= kMaxLimit && period < std::ssize(profile.deltas); ++period) {
      scores[period] = std::max(scores[period], profile.score_deltas(period));
      if (!profile.matches_first_rows(period)) is_rejected[period] = true;
    }
  }
  const int64_t limit = std::ranges::max_element(scores) - scores.begin();
  if (scores[limit] < kMinScore) return;
  if (is_rejected[limit]) {
    warn(fmt::format(
        "the observation jumps every {} rows; if episodes end there, add a column episode or "
        "truncated",
        limit));
    return;
  }
  std::vector<Log::Episode> segments;
  for (const Log::Episode& episode : layout.episodes) {
    for (int64_t offset = 0; offset < episode.row_count; offset += limit) {
      segments.push_back({episode.first_row + offset, std::min(limit, episode.row_count - offset),
                          episode.terminated && offset + limit >= episode.row_count});
    }
  }
  warn(fmt::format(
      "the observation resets every {} rows, which is treated as a time limit and makes {} "
      "episodes of {}; to override this, add a column episode or truncated",
      limit, segments.size(), layout.episodes.size()));
  layout.episodes = std::move(segments);
}

}  // namespace dqn
