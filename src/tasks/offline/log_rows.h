#pragma once

#include <unordered_map>

#include "tasks/offline/log_source.h"

namespace dqn {

// A dictionary-encoded column. Labels with the same get_label_key share a code.
class LabelColumn {
 public:
  static constexpr int32_t kNone = -1;

  // Appends one row; empty `text` gets the code kNone.
  void add_label(std::string_view text);

  std::vector<std::string> labels;  // indexed by code
  std::vector<int32_t> codes;

 private:
  std::unordered_map<std::string, int32_t> indexes_;
};

// The parsed columns of `config.data`, in file order. An absent column's vector is empty.
class LogRows {
 public:
  // Throws InputError.
  LogRows(const LogConfig& config, const LogColumns::Request& request);

  [[nodiscard]] int64_t size() const { return std::ssize(records); }
  [[nodiscard]] InputError make_error(const TableError& error) const {
    return InputError(source.format_error(error));
  }
  // False for a row that holds only the final observation of its episode.
  [[nodiscard]] bool has_action(int64_t row) const {
    return actions.codes.empty() || actions.codes[row] != LabelColumn::kNone;
  }
  // Returns observations in the layout of `spec` for `rows` of `inputs`. Throws InputError.
  [[nodiscard]] std::vector<std::byte> encode_observations(const Spec& spec,
                                                           std::span<const int64_t> rows) const;

  LogSource source;
  LogColumns columns;
  std::vector<int64_t> records;
  LabelColumn episodes;
  LabelColumn actions;
  std::vector<double> rewards;
  std::vector<double> propensities;
  std::vector<uint8_t> terminated;
  std::vector<uint8_t> truncated;
  std::vector<double> steps;
  std::vector<double> times;
  // [input column][row]; a label is stored as its index in Field::labels. With next observations,
  // the next value of `row` is at size() + row.
  std::vector<std::vector<double>> inputs;
  std::vector<std::vector<uint8_t>> masks;  // same layout, for the mask columns
  std::vector<uint8_t> has_next;            // whether a row's next observation is present
  char decimal_mark = 0;
  std::map<std::string, std::vector<int64_t>> unseen_codes;  // see LogSchema

  // Only if !has_decisions: the columns that identify a row, and each row's cells in them as CSV.
  std::vector<int64_t> identifier_columns;
  std::string identifiers;
  std::vector<size_t> identifier_ends;
  // Only if reads_played_actions: the action column, in which any cell may be empty.
  LabelColumn played_actions;
};

}  // namespace dqn
