#pragma once

#include <string>
#include <vector>

#include "table/numbers.h"
#include "table/times.h"

// Columns that buffer ambiguous cells and resolve one format after the last. They throw TableError.
namespace dqn {

// An error at a record index. The table's reader converts it to an InputError with a line number.
struct TableError {
  int64_t record = 0;
  std::string message;
  std::optional<int64_t> other_record;  // its location replaces "{}" in `message`
};

// The first cell of a column that met some condition; false until one has.
struct FirstOccurrence {
  int64_t record = -1;
  std::string text;

  explicit operator bool() const { return record >= 0; }
  void set_once(int64_t cell_record, std::string_view cell) {
    if (record < 0) *this = {cell_record, std::string(cell)};
  }
};

class NumberColumn {
 public:
  // An invalid `number` is stored as NaN.
  void add_cell(const Number& number, int64_t record, std::string_view text);
  // Returns '.' or ',' if a cell of this column determines the decimal mark, else 0.
  [[nodiscard]] char detect_mark() const;
  [[nodiscard]] bool has_comma() const { return has_comma_; }
  // `decimal_mark` is 0 if unknown. `flag` is the option that sets it, for error messages.
  std::vector<double> resolve_values(char decimal_mark, std::string_view flag);

 private:
  std::vector<double> values_;
  std::vector<std::pair<size_t, double>> comma_values_;  // (row, value) of ambiguous cells: 1.234
  FirstOccurrence point_cell_;
  FirstOccurrence comma_cell_;
  FirstOccurrence ambiguous_cell_;
  bool has_comma_ = false;  // whether an ambiguous cell contains a comma
};

class TimeColumn {
 public:
  void add_cell(const ParsedTime& parsed, int64_t record, std::string_view text);
  // Returns Unix microseconds in UTC. If every time is a local midnight, zones are ignored.
  // `order` is the value of the option `flag`: "auto", "day-first", "month-first" or "year-first".
  [[nodiscard]] std::vector<int64_t> resolve_values(std::string_view order,
                                                    std::string_view flag) const;

 private:
  std::vector<int64_t> times_of_day_;  // microseconds after midnight, minus the UTC offset
  std::array<std::vector<int32_t>, 3> days_;
  std::array<FirstOccurrence, 3> bad_cells_;  // first invalid date under each date order
  std::vector<std::pair<size_t, const TimeZone*>> zones_;  // (row, zone) of cells with an IANA zone
  FirstOccurrence ambiguous_cell_;
  bool all_midnight_ = true;
};

}  // namespace dqn
