#include "table/column_formats.h"

#include <fmt/format.h>

#include <algorithm>

namespace dqn {
namespace {

TableError make_conflict_error(const FirstOccurrence& lhs, const FirstOccurrence& rhs,
                               std::string_view property) {
  const auto [earlier, later] = std::ranges::minmax(lhs, rhs, {}, &FirstOccurrence::record);
  std::string message = fmt::format("the {} of {:?} differs from that of {:?} on {{}}", property,
                                    later.text, earlier.text);
  return {later.record, std::move(message), earlier.record};
}

}  // namespace

void NumberColumn::add_cell(const Number& number, int64_t record, std::string_view text) {
  values_.push_back(number.get_value());
  if (!number.is_valid() || number.point_value == number.comma_value) return;
  if (std::isnan(number.comma_value)) {
    point_cell_.set_once(record, text);
  } else if (std::isnan(number.point_value)) {
    comma_cell_.set_once(record, text);
  } else {
    ambiguous_cell_.set_once(record, text);
    has_comma_ |= text.find(',') != std::string::npos;
    if (!point_cell_) comma_values_.emplace_back(values_.size() - 1, number.comma_value);
  }
}

char NumberColumn::detect_mark() const {
  if (point_cell_ && comma_cell_)
    throw make_conflict_error(comma_cell_, point_cell_, "decimal mark");
  return point_cell_ ? '.' : comma_cell_ ? ',' : '\0';
}

std::vector<double> NumberColumn::resolve_values(char decimal_mark, std::string_view flag) {
  if (const FirstOccurrence& conflict = decimal_mark == ',' ? point_cell_ : comma_cell_;
      decimal_mark != 0 && conflict) {
    throw TableError{conflict.record, fmt::format("{:?} is not a number with {} {}", conflict.text,
                                                  flag, decimal_mark == ',' ? "comma" : "point")};
  }
  if (decimal_mark == 0 && ambiguous_cell_) {
    throw TableError{ambiguous_cell_.record,
                     fmt::format("{:?} has either a decimal mark or a thousands separator, and no "
                                 "other number disambiguates it; pass {} point or comma",
                                 ambiguous_cell_.text, flag)};
  }
  if (decimal_mark == ',') {
    for (const auto& [index, value] : comma_values_) values_[index] = value;
  }
  return std::move(values_);
}

void TimeColumn::add_cell(const ParsedTime& parsed, int64_t record, std::string_view text) {
  times_of_day_.push_back(parsed.time_of_day - int64_t{1'000'000} * parsed.utc_offset);
  if (parsed.zone != nullptr) zones_.emplace_back(times_of_day_.size() - 1, parsed.zone);
  all_midnight_ &= parsed.time_of_day == 0;
  for (size_t order = 0; order < days_.size(); ++order) {
    if (!parsed.epoch_days[order]) bad_cells_[order].set_once(record, text);
    if (!bad_cells_[order]) days_[order].push_back(parsed.epoch_days[order].value_or(0));
  }
  if (parsed.epoch_days[0] != parsed.epoch_days[1]) ambiguous_cell_.set_once(record, text);
}

std::vector<int64_t> TimeColumn::resolve_values(std::string_view order,
                                                std::string_view flag) const {
  constexpr std::array<std::string_view, 3> kOrders{"day-first", "month-first", "year-first"};
  size_t index = std::ranges::find(kOrders, order) - kOrders.begin();
  if (index < kOrders.size() && bad_cells_[index]) {
    throw TableError{bad_cells_[index].record,
                     fmt::format("{:?} is not a {} date", bad_cells_[index].text, order)};
  }
  if (index == kOrders.size()) {
    if (!bad_cells_[0] && !bad_cells_[1] && ambiguous_cell_) {
      throw TableError{ambiguous_cell_.record,
                       fmt::format("the order of {:?} and of every other date is ambiguous; pass "
                                   "{} day-first or month-first",
                                   ambiguous_cell_.text, flag)};
    }
    if (bad_cells_[0] && bad_cells_[1] && bad_cells_[2])
      throw make_conflict_error(bad_cells_[0], bad_cells_[1], "date order");
    index = !bad_cells_[0] ? 0 : !bad_cells_[1] ? 1 : 2;
    // A two-digit year may come first; the correct order has smaller gaps between adjacent rows.
    const auto sum_day_gaps = [](const std::vector<int32_t>& days) {
      int64_t sum = 0;
      for (size_t i = 1; i < days.size(); ++i) sum += std::abs(days[i] - days[i - 1]);
      return sum;
    };
    if (!bad_cells_[2] && sum_day_gaps(days_[2]) < sum_day_gaps(days_[index])) {
      throw TableError{ambiguous_cell_.record,
                       fmt::format("{:?} could be {} or year-first; specify the order with {}",
                                   ambiguous_cell_.text, kOrders[index], flag)};
    }
  }
  std::vector<int64_t> times(times_of_day_.size());
  for (size_t i = 0; i < times.size(); ++i)
    times[i] = days_[index][i] * kMicrosecondsPerDay + (all_midnight_ ? 0 : times_of_day_[i]);
  if (all_midnight_) return times;
  for (const auto& [row, zone] : zones_)
    times[row] = to_utc(*zone, times[row], row > 0 ? std::optional(times[row - 1]) : std::nullopt);
  return times;
}

}  // namespace dqn
