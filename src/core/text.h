#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dqn {

inline std::string_view trim(std::string_view text) {
  const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\r'; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

bool is_utf8(std::string_view text);

std::string to_lower_case(std::string_view text);  // ASCII only

// Splits at `separator` and trims each item. Empty `text` gives no items.
std::vector<std::string> split(std::string_view text, char separator);

// Replaces each @key@ in `text` with values.at(key).
std::string fill_template(std::string_view text,
                          const std::map<std::string, std::string_view>& values);

std::string quote_shell_argument(std::string_view text);

// The number of significant digits, in [4, 12], at which `lhs` and `rhs` print differently.
int count_distinguishing_digits(double lhs, double rhs);

// Returns "a, b or c".
std::string format_alternatives(std::span<const std::string> choices);

// Returns a message such as `unknown option "gama"; did you mean gamma?`
std::string format_unknown_name(std::string_view kind, std::string_view name,
                                std::span<const std::string> known_names);

}  // namespace dqn
