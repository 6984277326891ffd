#pragma once

#include <fmt/format.h>

#include <algorithm>

#include "table/table.h"
#include "tasks/offline/log_schema.h"

namespace dqn {

// Returns a header per observation scalar. A discrete one ends in its range: "gear (1 to 5)".
std::vector<std::string> make_column_names(const Spec& spec);

// The role of each column of a log.
struct LogColumns {
  enum Role { kEpisode, kAction, kReward, kTerminated, kTruncated, kStep, kTime, kPropensity };
  static constexpr std::array<std::string_view, 8> kRoleNames{
      "episode", "action", "reward", "terminated", "truncated", "step", "time", "propensity"};

  struct Request {
    std::string data_columns;           // the option's value
    const LogSchema* schema = nullptr;  // if set, the table must match it
    bool has_decisions = true;          // if false, actions and rewards are optional
    bool needs_order = true;            // if false, episodes, steps and times are not read
    bool reads_played_actions = false;  // fills LogRows::played_actions

    [[nodiscard]] bool is_migrated() const { return schema != nullptr && schema->is_migrated(); }
  };
  // Scores how well `sample` matches a log; see Table::Config.
  static int64_t score_sample(const TableSample& sample, const Request& request);
  // Throws TableError.
  LogColumns(const TableSample& sample, const Request& request);

  // Returns the header's record index (-1 if absent) and the column names. Throws TableError.
  static std::pair<int64_t, std::vector<std::string>> find_header(const TableSample& sample,
                                                                  const Request& request);

  struct InputColumn {
    int64_t column = 0;
    Field field;                         // includes the code range in the column's name
    bool is_category = false;            // the cells are labels
    bool is_explicit = false;            // assigned in data_columns, so exempt from leak checks
    std::optional<int64_t> next_column;  // holds the value after the action
  };

  [[nodiscard]] std::string quote_name(Role role) const {
    return quote_cell(names[by_role[role].value_or(0)]);
  }
  template <class... Args>
  [[nodiscard]] TableError make_error(fmt::format_string<Args...> format, Args&&... args) const {
    return {header_record, fmt::format(format, std::forward<Args>(args)...)};
  }
  [[nodiscard]] bool has_next_observations() const {
    return std::ranges::any_of(inputs, [](auto& input) { return input.next_column.has_value(); });
  }
  // Returns the first input or mask without a `next_column`, or null.
  [[nodiscard]] const InputColumn* find_without_next() const;
  // Returns the columns that have any role, in ascending order.
  [[nodiscard]] std::vector<int64_t> get_used_columns() const;
  // Returns (role, column name) pairs, for LogSchema.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> get_roles() const;

  std::vector<std::string> names;
  int64_t header_record = 0;
  int64_t first_record = 0;
  std::array<std::optional<int64_t>, kRoleNames.size()> by_role;
  std::vector<InputColumn> inputs;
  std::vector<InputColumn> masks;
  std::vector<int64_t> unused;
  std::vector<int64_t> ignored;  // ignored columns that would otherwise have a role
  bool is_end_terminal = false;  // terminated=end
  bool is_row_terminal = false;  // terminated=always
  bool has_done_flag = false;    // terminated is Gym's `done`, which time limits also set
  bool has_dates = false;
  std::array<bool, kRoleNames.size()> is_explicit{};  // the role was assigned, not auto-detected
};

}  // namespace dqn
