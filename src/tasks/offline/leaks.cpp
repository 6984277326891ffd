#include "tasks/offline/leaks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <regex>

#include "core/statistics.h"
#include "core/text.h"

namespace dqn {
namespace {

constexpr size_t kMaxTestedRows = 20'000;
constexpr int64_t kMinSampleSize = 10;  // with fewer varying rows, a match could be by chance

// A row and its predecessor in the episode; `previous` is -1 for a first row.
struct RowPair {
  int64_t row;
  int64_t previous;
  double episode_return;
};

// Returns the Pearson correlation, or 0 if `x` is constant or `y` rarely changes.
double compute_correlation(std::span<const RowPair> pairs, const auto& x, const auto& y) {
  double count = 0;
  std::array<double, 2> means{};
  std::array<double, 3> moments{};
  int64_t change_count = 0;
  for (const RowPair& pair : pairs) {
    if (std::isnan(x(pair) + y(pair))) continue;
    change_count += count > 0 && y(pair) != means[1] ? 1 : 0;
    const double dx = x(pair) - means[0];
    const double dy = y(pair) - means[1];
    ++count;
    means = {means[0] + dx / count, means[1] + dy / count};
    const double weight = (count - 1) / count;
    moments = {moments[0] + weight * dx * dx, moments[1] + weight * dy * dy,
               moments[2] + weight * dx * dy};
  }
  if (change_count < kMinSampleSize || moments[0] == 0) return 0;
  return moments[2] / std::sqrt(moments[0] * moments[1]);
}

// The mean of 1 / (propensity * legal_count) is 1 under a policy with full support.
SampleMean measure_calibration(const LogRows& rows, std::span<const double> propensities) {
  std::vector<double> ratios;
  for (int64_t row = 0; row < rows.size() && ratios.size() < kMaxTestedRows; ++row) {
    if (!rows.has_action(row)) continue;
    const auto is_legal = [&](const std::vector<uint8_t>& mask) { return mask[row] != 0; };
    const int64_t legal_count = rows.masks.empty() ? std::ssize(rows.actions.labels)
                                                   : std::ranges::count_if(rows.masks, is_legal);
    ratios.push_back(1 / (propensities[row] * static_cast<double>(legal_count)));
  }
  return SampleMean(ratios);
}

class LeakDetector {
 public:
  LeakDetector(const LogRows& rows, const EpisodeLayout& layout) : rows_(rows) {
    for (const Log::Episode& episode : layout.episodes) {
      const auto episode_rows =
          std::span(layout.order).subspan(episode.first_row, episode.row_count);
      double episode_return = 0;
      for (const int64_t row : episode_rows)
        episode_return += std::isnan(rows.rewards[row]) ? 0 : rows.rewards[row];
      for (size_t i = 0; i < episode_rows.size() && pairs_.size() < kMaxTestedRows; ++i)
        pairs_.push_back({episode_rows[i], i > 0 ? episode_rows[i - 1] : -1, episode_return});
    }
  }

  void check_rewards(size_t column, const WarningCallback& warn) const {
    constexpr double kMinCorrelation = 0.9999;
    const std::vector<double>& values = rows_.inputs[column];
    const auto get_current = [&](const RowPair& pair) { return values[pair.row]; };
    const auto get_previous = [&](const RowPair& pair) {
      return pair.previous < 0 ? NAN : values[pair.previous];
    };
    const auto get_reward = [&](const RowPair& pair) { return rows_.rewards[pair.row]; };
    const auto get_delta = [&](auto& pair) { return get_current(pair) - get_previous(pair); };
    const auto get_return = std::mem_fn(&RowPair::episode_return);
    const auto has_mismatch = [&](const auto& get_value) {  // ignores NaN
      return std::ranges::any_of(pairs_, [&](auto& pair) {
        return std::islessgreater(get_current(pair), get_value(pair));
      });
    };
    if (std::abs(compute_correlation(pairs_, get_current, get_reward)) > kMinCorrelation) {
      // A cost proportional to an autocorrelated state, such as a queue length, is not a leak.
      const bool is_copy = !has_mismatch(get_reward);
      if (rows_.inputs.size() > 1 &&
          (is_copy || compute_correlation(pairs_, get_current, get_previous) < 0.5))
        throw make_leak_error(column, "leaks the reward of its row");
      warn(rows_.source.format_error(make_leak_error(column, "may leak the reward of its row")));
    } else if (std::abs(compute_correlation(pairs_, get_delta, get_reward)) > kMinCorrelation) {
      throw make_leak_error(column,
                            "leaks the reward of its row, as a running total that includes it");
    } else if (!has_mismatch(get_previous) &&
               compute_correlation(pairs_, get_current, get_return) > kMinCorrelation) {
      throw make_leak_error(column, "leaks the return of its whole episode");
    }
  }

  // Rejects a column that determines the action: a policy that sees it can only imitate the log.
  void check_action(size_t column) const {
    constexpr double kMaxUnexplainedVariance = 0.01;
    const std::vector<double>& values = rows_.inputs[column];
    std::vector<std::vector<double>> by_action(rows_.actions.labels.size());
    std::vector<double> all_values;
    for (const RowPair& pair : pairs_) {
      if (!rows_.has_action(pair.row)) continue;
      by_action[rows_.actions.codes[pair.row]].push_back(values[pair.row]);
      all_values.push_back(values[pair.row]);
    }
    const auto sum_squared_deviations = [](const std::vector<double>& sample) {
      const auto count = static_cast<double>(sample.size());
      return count < 2 ? 0 : std::pow(SampleMean(sample).standard_error, 2) * count * (count - 1);
    };
    double residual_sum = 0;
    for (const auto& sample : by_action) residual_sum += sum_squared_deviations(sample);
    if (std::ssize(all_values) < kMinSampleSize * std::ssize(by_action)) return;
    const auto [min, max] = std::ranges::minmax(all_values);
    if (min == max) return;
    const Field& field = get_field(column);
    if (field.categories == 0 && min > 0 && max < 1) {
      const SampleMean mean = measure_calibration(rows_, values);
      if (mean.standard_error < 0.03 && std::abs(mean.value - 1) < 3 * mean.standard_error) {
        throw make_leak_error(
            column, fmt::format("appears to be the probability of its row's action (role {})",
                                quote_shell_argument("propensity=" + field.name)));
      }
    }
    const double tolerance = field.categories > 0 ? 1e-12 : kMaxUnexplainedVariance;
    if (residual_sum < tolerance * sum_squared_deviations(all_values))
      throw make_leak_error(column, "leaks the action of its row");
  }

  // Warns of a step counter: if the task is stationary, it splits equivalent states.
  void check_step_counter(size_t column, const WarningCallback& warn) const {
    const std::vector<double>& values = rows_.inputs[column];
    Range delta_range;
    int64_t count = 0;
    for (const RowPair& pair : pairs_) {
      if (pair.previous < 0) continue;
      delta_range.include(values[pair.row] - values[pair.previous]);
      ++count;
    }
    if (count < kMinSampleSize || delta_range.low <= 0 || delta_range.width() > 0) return;
    const std::string& name = get_field(column).name;
    warn(fmt::format(
        "the observation column {} only counts the rows of an episode. Unless the optimal action "
        "depends on it, pass --data-columns {} for a better policy",
        quote_cell(name), quote_shell_argument("ignore=" + name)));
  }

  // A lagged copy is indistinguishable from a leak in the other column, except by its name.
  void check_next_row(size_t column) const {
    static const std::regex lag_pattern("lag|prev|last|past|back|ago|old|yesterday");
    for (size_t other = 0; other < rows_.inputs.size(); ++other) {
      if (other == column || rows_.columns.inputs[other].is_explicit) continue;
      const std::vector<double>& values = rows_.inputs[other];
      int64_t change_count = 0;
      const bool is_shifted = std::ranges::all_of(pairs_, [&](const RowPair& pair) {
        if (pair.previous < 0) return true;
        change_count += values[pair.row] != values[pair.previous] ? 1 : 0;
        return is_equal_cell(column, pair.previous, other, pair.row);
      });
      if (!is_shifted || change_count < kMinSampleSize) continue;
      const std::string& name = get_field(other).name;
      if (!std::regex_search(to_lower_case(name), lag_pattern))
        throw make_leak_error(column, "leaks the next row's " + quote_cell(name));
    }
  }

 private:
  const Field& get_field(size_t column) const { return rows_.columns.inputs[column].field; }

  bool is_equal_cell(size_t column, int64_t row, size_t other_column, int64_t other_row) const {
    const double value = rows_.inputs[column][row];
    const double other_value = rows_.inputs[other_column][other_row];
    const auto& labels = get_field(column).labels;
    const auto& other_labels = get_field(other_column).labels;
    if (labels.empty() != other_labels.empty()) return false;
    if (labels.empty()) return std::abs(value - other_value) <= 1e-6 * std::abs(value);
    return labels[static_cast<size_t>(value)] == other_labels[static_cast<size_t>(other_value)];
  }

  TableError make_leak_error(size_t column, std::string_view description) const {
    const std::string& name = get_field(column).name;
    return {rows_.records[pairs_.front().row],
            fmt::format("the column {} {}, here and in the other rows. Exclude it with "
                        "--data-columns {}, or pass observation= if it was known before the action",
                        quote_cell(name), description, quote_shell_argument("ignore=" + name))};
  }

  const LogRows& rows_;
  std::vector<RowPair> pairs_;
};

}  // namespace

void check_leaks(const LogRows& rows, const EpisodeLayout& layout, const WarningCallback& warn) {
  const LeakDetector detector(rows, layout);
  for (size_t column = 0; column < rows.inputs.size(); ++column) {
    const LogColumns::InputColumn& input = rows.columns.inputs[column];
    if (input.is_explicit) continue;
    if (input.field.categories == 0) {
      detector.check_rewards(column, warn);
      if (rows.inputs.size() > 1) detector.check_step_counter(column, warn);
    }
    detector.check_next_row(column);
    if (rows.inputs.size() > 1) detector.check_action(column);
  }
}

void check_propensities(const LogRows& rows) {
  if (rows.propensities.empty()) return;
  const std::string name = rows.columns.quote_name(LogColumns::kPropensity);
  const std::string hint =
      "; if it is not the probability of the logged action, give it the role observation or ignore "
      "in --data-columns";
  for (int64_t row = 0; row < rows.size(); ++row) {
    if (const double value = rows.propensities[row]; value <= 0 || value > 1) {
      throw TableError{
          rows.records[row],
          fmt::format("the column {} has {}, but a propensity must be above 0 and at most 1{}",
                      name, value, hint)};
    }
  }
  if (rows.columns.is_explicit[LogColumns::kPropensity]) return;
  const SampleMean calibration = measure_calibration(rows, rows.propensities);
  if (std::abs(calibration.value - 1) <= 0.1 + 4 * calibration.standard_error) return;
  throw rows.columns.make_error(
      "the column {} is not calibrated: the mean of 1 / (propensity * legal actions) "
      "is {:.3g}, expected 1. To use it anyway, give it the role propensity{}",
      name, calibration.value, hint);
}

}  // namespace dqn
