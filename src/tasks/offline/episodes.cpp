#include "tasks/offline/episodes.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/random.h"

namespace dqn {
namespace {

// Reads an optional column of flags.
bool is_flag_set(const std::vector<uint8_t>& flags, int64_t row) {
  return !flags.empty() && flags[row] != 0;
}

class EpisodeLayoutBuilder {
 public:
  explicit EpisodeLayoutBuilder(const LogRows& rows) : rows_(rows) {}

  EpisodeLayout build_layout() {
    std::iota(order_.begin(), order_.end(), 0);
    sort_rows();
    detect_unordered();
    return split_episodes();
  }

 private:
  using enum LogColumns::Role;

  void sort_rows() {
    if (ids_.empty()) {
      if (!has_episode_columns(rows_)) {
        throw columns_.make_error(
            "episode boundaries are ambiguous: there is no column episode, terminated, truncated "
            "or step. Pass --data-columns episode=NAME, or next_observation=NAME if each row is a "
            "transition, or terminated=always if each row is a whole episode");
      }
      if (columns_.has_dates) sort_by([&](int64_t row) { return rows_.times[row]; });
      return;
    }
    if (steps_.empty() && !columns_.has_dates && !columns_.is_explicit[kTime]) check_no_wrapping();
    const std::vector<double> episode_keys = compute_episode_keys();
    const auto get_key = [&](int64_t row) {
      return std::tuple(episode_keys[ids_[row]], ids_[row], keys_.empty() ? 0 : keys_[row]);
    };
    sort_by(get_key);
    ids_are_per_file_ = get_file_index(rows_.size() - 1) > 0 && has_colliding_ids();
    if (ids_are_per_file_)
      sort_by([&](int64_t row) { return std::tuple(get_file_index(row), get_key(row)); });
  }

  // Rows with next observations are trajectories if most match the following row's observation.
  void detect_unordered() {
    if (rows_.has_next.empty() || columns_.is_row_terminal) return;
    constexpr double kMinChainedFraction = 0.8;
    double pair_count = 0;
    double chained_count = 0;
    for (int64_t i = 1; i < rows_.size(); ++i) {
      const int64_t previous = order_[i - 1];
      const int64_t row = order_[i];
      if (rows_.has_next[previous] == 0 || has_end_flag(previous) || is_new_episode(previous, row))
        continue;
      ++pair_count;
      chained_count += is_chained(previous, row) ? 1 : 0;
    }
    is_unordered_ = chained_count < kMinChainedFraction * pair_count;
    if (!is_unordered_ || columns_.has_dates) return;
    // Shuffle, so that the train/held-out split does not follow a sort by state or action.
    Random random(0, "transitions");
    for (int64_t i = rows_.size() - 1; i > 0; --i)
      std::swap(order_[i], order_[random.uniform_int(i + 1)]);
  }

  EpisodeLayout split_episodes() {
    EpisodeLayout layout{.is_unordered = is_unordered_};
    layout.order.reserve(order_.size());
    int64_t unit_stride_count = 0;
    for (size_t i = 1; i < steps_.size(); ++i)
      unit_stride_count += steps_[order_[i]] - steps_[order_[i - 1]] == 1 ? 1 : 0;
    has_unit_stride_ = 2 * unit_stride_count > rows_.size();
    bool has_ended = true;
    for (int64_t previous = -1; const int64_t row : order_) {
      const bool is_final = !rows_.has_action(row);
      const bool is_first = previous < 0 || columns_.is_row_terminal || is_unordered_ ||
                            is_new_episode(previous, row) ||
                            (ids_.empty() && has_ended && !is_final) ||
                            (!rows_.has_next.empty() && !has_ended && !is_chained(previous, row));
      if (is_first) {
        if (is_final) throw make_action_error(row);
        layout.episodes.push_back({.first_row = std::ssize(layout.order)});
      } else {
        check_continuity(previous, row, has_ended && !is_final);
      }
      Log::Episode& episode = layout.episodes.back();
      const bool is_terminated = is_flag_set(rows_.terminated, row);
      const bool is_truncated = is_flag_set(rows_.truncated, row);
      episode.terminated |=
          (is_terminated && !(is_truncated && columns_.has_done_flag)) || columns_.is_end_terminal;
      if (!is_final || !episode.terminated) {  // a terminal observation is never trained on
        layout.order.push_back(row);
        ++episode.row_count;
      }
      has_ended = is_terminated || is_truncated || is_final;
      previous = row;
    }
    return layout;
  }

  int64_t get_file_index(int64_t row) const {
    return LogSource::get_file_index(rows_.records[row]);
  }

  bool has_end_flag(int64_t row) const {
    return is_flag_set(rows_.terminated, row) || is_flag_set(rows_.truncated, row);
  }

  bool is_new_episode(int64_t previous, int64_t row) const {
    const bool is_new_file = get_file_index(row) != get_file_index(previous);
    if (!ids_.empty()) return ids_[row] != ids_[previous] || (ids_are_per_file_ && is_new_file);
    return steps_.empty() ? is_new_file : steps_[row] <= steps_[previous];
  }

  // Whether the next observation of `previous` is absent or equals the observation of `row`.
  bool is_chained(int64_t previous, int64_t row) const {
    for (size_t i = 0; rows_.has_next[previous] != 0 && i < rows_.inputs.size(); ++i) {
      const std::vector<double>& values = rows_.inputs[i];
      if (columns_.inputs[i].next_column &&
          std::abs(values[rows_.size() + previous] - values[row]) > 1e-6 * std::abs(values[row]))
        return false;
    }
    return true;
  }

  // Whether an episode ID recurs in another file, in rows that cannot continue that episode.
  bool has_colliding_ids() const {
    return std::ranges::adjacent_find(order_, [&](int64_t previous, int64_t row) {
             if (ids_[row] != ids_[previous] || get_file_index(row) == get_file_index(previous))
               return false;
             return (has_end_flag(previous) && rows_.has_action(row)) ||
                    (keys_.empty() ? row != previous + 1 : keys_[row] == keys_[previous]);
           }) != order_.end();
  }

  void sort_by(const auto& key) {
    if (!std::ranges::is_sorted(order_, {}, key)) std::ranges::stable_sort(order_, {}, key);
  }

  // Episodes are sorted by first date, else by numeric ID, else kept in file order.
  std::vector<double> compute_episode_keys() const {
    std::vector<double> keys(rows_.episodes.labels.size(), INFINITY);
    if (columns_.has_dates) {
      for (int64_t row = 0; row < rows_.size(); ++row)
        keys[ids_[row]] = std::min(keys[ids_[row]], rows_.times[row]);
      return keys;
    }
    for (size_t id = 0; id < keys.size(); ++id) {
      keys[id] = parse_number(rows_.episodes.labels[id]).get_value();
      if (std::isnan(keys[id])) return std::vector<double>(keys.size());
    }
    return keys;
  }

  // Rejects a time column that wraps, such as a time of day: sorting by it would reorder the steps.
  void check_no_wrapping() const {
    int64_t increase_count = 0;
    int64_t decrease_count = 0;
    int64_t first_decrease = 0;
    for (int64_t row = std::ssize(keys_) - 1; row > 0; --row) {
      if (ids_[row] != ids_[row - 1]) continue;
      increase_count += keys_[row] > keys_[row - 1] ? 1 : 0;
      if (keys_[row] >= keys_[row - 1]) continue;
      ++decrease_count;
      first_decrease = row;
    }
    if (decrease_count == 0 || increase_count < 3 * decrease_count) return;
    throw TableError{
        rows_.records[first_decrease],
        fmt::format("the column {0} decreases within an episode; pass --data-columns time={0} "
                    "to sort by it, or observation={0} if it is part of the observation",
                    columns_.quote_name(kTime))};
  }

  TableError make_action_error(int64_t row) const {
    return {rows_.records[row],
            fmt::format("the cells in the columns {} and {} are missing, which is allowed only in "
                        "an episode's last row",
                        columns_.quote_name(kAction), columns_.quote_name(kReward))};
  }

  void check_continuity(int64_t previous, int64_t row, bool has_ended) const {
    const auto make_error = [&](std::string message) {
      return TableError{rows_.records[row], std::move(message), rows_.records[previous]};
    };
    const auto format_episode = [&] {
      return fmt::format("{} in the column {}", quote_cell(rows_.episodes.labels[ids_[row]]),
                         columns_.quote_name(kEpisode));
    };
    if (!rows_.has_action(previous)) throw make_action_error(previous);
    const double stride = steps_.empty() ? 1 : steps_[row] - steps_[previous];
    if (stride == 0) {
      throw make_error(
          fmt::format("episode boundaries are ambiguous: {} has the {} {} here and on {{}}",
                      format_episode(), columns_.quote_name(kStep), steps_[row]));
    }
    if (has_ended)
      throw make_error(fmt::format("the episode {} already ended on {{}}", format_episode()));
    if (stride > 1 && has_unit_stride_) {
      throw make_error(fmt::format(
          "rows are missing: the column {} has {} here, after {} on {{}}; to allow gaps, give it "
          "the role time in --data-columns",
          columns_.quote_name(kStep), steps_[row], steps_[previous]));
    }
  }

  const LogRows& rows_;
  const LogColumns& columns_ = rows_.columns;
  const std::vector<int32_t>& ids_ = rows_.episodes.codes;
  const std::vector<double>& steps_ = rows_.steps;
  // The sort key within an episode; may be empty.
  const std::vector<double>& keys_ = steps_.empty() ? rows_.times : steps_;
  std::vector<int64_t> order_ = std::vector<int64_t>(rows_.size());
  bool is_unordered_ = false;
  bool has_unit_stride_ = false;
  bool ids_are_per_file_ = false;
};

}  // namespace

bool has_episode_columns(const LogRows& rows) {
  return !rows.episodes.codes.empty() || !rows.terminated.empty() || !rows.truncated.empty() ||
         !rows.steps.empty() || !rows.has_next.empty() || rows.columns.is_row_terminal;
}

EpisodeLayout arrange_episodes(const LogRows& rows) {
  return EpisodeLayoutBuilder(rows).build_layout();
}

void append_final_observations(const LogRows& rows, EpisodeLayout& layout) {
  if (rows.columns.find_without_next() != nullptr) return;
  std::vector<int64_t> order;
  for (Log::Episode& episode : layout.episodes) {
    const auto episode_rows = std::span(layout.order).subspan(episode.first_row, episode.row_count);
    episode.first_row = std::ssize(order);
    order.insert(order.end(), episode_rows.begin(), episode_rows.end());
    if (episode.terminated || rows.has_next[episode_rows.back()] == 0) continue;
    order.push_back(rows.size() + episode_rows.back());
    ++episode.row_count;
  }
  layout.order = std::move(order);
}

}  // namespace dqn
