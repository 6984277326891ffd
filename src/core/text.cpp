#include "core/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <locale>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>
#include <utility>

namespace dqn {
namespace {

// Levenshtein distance in which an adjacent transposition counts as one edit.
size_t compute_edit_distance(std::string_view source, std::string_view target) {
  const auto fold_case = [](char c) { return std::tolower(c, std::locale::classic()); };
  std::vector<size_t> row(target.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> previous_row = row;
  for (size_t i = 1; i <= source.size(); ++i) {
    const std::vector<size_t> second_previous_row = std::exchange(previous_row, row);
    row[0] = i;
    for (size_t j = 1; j <= target.size(); ++j) {
      const size_t cost = fold_case(source[i - 1]) == fold_case(target[j - 1]) ? 0 : 1;
      row[j] = std::min({previous_row[j] + 1, row[j - 1] + 1, previous_row[j - 1] + cost});
      if (i > 1 && j > 1 && source[i - 1] == target[j - 2] && source[i - 2] == target[j - 1]) {
        row[j] = std::min(row[j], second_previous_row[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string to_lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (const auto part : std::views::split(text, separator)) {
    items.emplace_back(trim(std::string(part.begin(), part.end())));
  }
  return items;
}

std::string fill_template(std::string_view text,
                          const std::map<std::string, std::string_view>& values) {
  std::string result;
  bool is_key = false;
  for (const auto part : std::views::split(text, '@')) {
    const std::string token(part.begin(), part.end());
    result += std::exchange(is_key, !is_key) ? values.at(token) : token;
  }
  return result;
}

std::string quote_shell_argument(std::string_view text) {
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+.,:/").find(c) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_safe)) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

int count_distinguishing_digits(double lhs, double rhs) {
  const double ratio = std::max(std::abs(lhs), std::abs(rhs)) / std::abs(lhs - rhs);
  return std::isfinite(ratio) ? std::clamp(2 + static_cast<int>(std::log10(ratio)), 4, 12) : 4;
}

bool is_utf8(std::string_view text) try {
  return !nlohmann::json(text).dump().empty();
} catch (const nlohmann::json::type_error&) {
  return false;
}

std::string format_alternatives(std::span<const std::string> choices) {
  if (choices.size() == 1) return choices.front();
  return fmt::format("{} or {}", fmt::join(choices.first(choices.size() - 1), ", "),
                     choices.back());
}

std::string format_unknown_name(std::string_view kind, std::string_view name,
                                std::span<const std::string> known_names) {
  constexpr size_t kMaxListedWithSuggestion = 20;
  constexpr size_t kMaxListedNames = 30;
  constexpr size_t kMaxNameLength = 80;
  name = name.substr(0, kMaxNameLength);
  std::string message = fmt::format("unknown {} {:?}", kind, name);
  if (known_names.empty()) return message;
  const auto nearest = std::ranges::min_element(known_names, {}, [&](const std::string& candidate) {
    return compute_edit_distance(name, candidate);
  });
  const bool has_suggestion =
      2 * compute_edit_distance(name, *nearest) <= std::max(name.size(), nearest->size());
  message += has_suggestion ? fmt::format("; did you mean {}?", *nearest) : ".";
  if (known_names.size() <= (has_suggestion ? kMaxListedWithSuggestion : kMaxListedNames))
    message += fmt::format(" Choose from {}", format_alternatives(known_names));
  return message;
}

}  // namespace dqn
