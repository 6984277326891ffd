#pragma once

#include <cmath>
#include <string_view>

namespace dqn {

// A cell's value under a decimal point and under a decimal comma; NaN where it does not parse.
struct Number {
  double point_value = NAN;
  double comma_value = NAN;

  [[nodiscard]] bool is_valid() const {
    return !std::isnan(point_value) || !std::isnan(comma_value);
  }
  [[nodiscard]] double get_value() const {
    return std::isnan(point_value) ? comma_value : point_value;
  }
};

// Accepts currencies, thousands separators, parentheses for negatives, and suffixes K, M and B.
Number parse_number(std::string_view text);

// Also accepts percentages, booleans and timedeltas (in seconds), but no identifier such as SKU12.
Number parse_quantity(std::string_view text);
inline bool is_quantity(std::string_view text) {
  return parse_quantity(text).is_valid();
}

// Whether a cell that parse_quantity accepts has a 3-letter code that is no currency, as "NYC 1".
bool has_unknown_unit(std::string_view text);

// Whether `text` is a common placeholder for a missing value, such as "", "null" or "#N/A".
bool is_missing_value(std::string_view text);

}  // namespace dqn
