#include "table/numbers.h"

#include <absl/strings/ascii.h>
#include <absl/time/time.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "core/text.h"

namespace dqn {
namespace {

using namespace std::literals;

constexpr std::string_view kDigits = "0123456789";

double parse_double(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && std::isfinite(value) ? value
                                                                                          : NAN;
}

// Parses `body` (digits, group separators, an optional exponent) with `mark` as the decimal mark.
double parse_decimal(std::string_view body, char mark, int exponent) {
  const std::string_view integer =
      body.substr(0, std::min(body.find(mark), body.find_first_of("eE")));
  std::string normalized;
  // Groups have 3 digits, or 2 before the last in Indian notation. The first has 1 to 3.
  for (size_t begin = 0; begin <= integer.size();) {
    const size_t end = std::min(integer.find_first_not_of(kDigits, begin), integer.size());
    const size_t group_size = end - begin;
    const bool is_last = end == integer.size();
    if (begin == 0 ? !is_last && (group_size < 1 || group_size > 3 || integer[0] == '0')
                   : group_size != 3 && (is_last || group_size != 2)) {
      return NAN;
    }
    normalized += integer.substr(begin, group_size);
    begin = end + 1;
  }
  std::string_view tail = body.substr(integer.size());
  if (tail.starts_with(mark)) {
    normalized += '.';
    tail.remove_prefix(1);
  }
  normalized += tail;
  return parse_double(exponent == 0 ? normalized : normalized + "e" + std::to_string(exponent));
}

// Matches currency symbols and codes such as $, US$ and EUR. Non-ASCII bytes are ignored.
bool is_currency(std::string text) {
  std::erase_if(text, [](unsigned char c) { return c >= 0x80 || c == ' '; });
  const size_t upper_count = std::ranges::count_if(text, absl::ascii_isupper);
  if (text.ends_with('$')) return upper_count + 1 == text.size() && upper_count <= 3;
  constexpr std::array kSymbols{""sv, "kr"sv, "z"sv, "K"sv, "Fr"sv, "Rs"sv, "R"sv, "p"sv, "USDT"sv};
  return (upper_count == 3 && text.size() == 3) || std::ranges::count(kSymbols, text) > 0;
}

bool replace_all(std::string& text, std::string_view pattern, std::string_view replacement = "") {
  bool is_replaced = false;
  for (size_t position = 0; (position = text.find(pattern, position)) != std::string::npos;
       is_replaced = true) {
    text.replace(position, pattern.size(), replacement);
    position += replacement.size();
  }
  return is_replaced;
}

// Parses a pandas timedelta such as "2 days" or "-1 days +23:59:30.25" into seconds.
Number parse_duration(std::string_view text) {
  constexpr std::string_view kUnit = " days";
  const size_t unit_index = text.find(kUnit);
  if (unit_index == std::string::npos) return {};
  const std::string_view time_text = text.substr(unit_index + kUnit.size());
  const char* format = time_text.starts_with(" +") ? " +%H:%M:%E*S" : " %H:%M:%E*S";
  absl::Time time;
  if (!time_text.empty() && !absl::ParseTime(format, time_text, &time, nullptr)) return {};
  const double seconds = 86'400 * parse_double(text.substr(0, unit_index)) +
                         absl::ToDoubleSeconds(time - absl::UnixEpoch());
  return {seconds, seconds};
}

}  // namespace

Number parse_number(std::string_view text) {
  if (const double value = parse_double(text); !std::isnan(value)) {
    const size_t point_index = text.find('.');
    if (point_index == std::string::npos) return {value, value};
    if (text.size() - point_index != 4 || point_index > 4) return {.point_value = value};
  }
  const size_t last_digit = text.find_last_of(kDigits);
  if (last_digit == std::string::npos) return {};
  size_t first_digit = text.find_first_of(kDigits);
  if (first_digit > 0 && (text[first_digit - 1] == '.' || text[first_digit - 1] == ','))
    --first_digit;
  std::string prefix(text.substr(0, first_digit));
  std::string body(text.substr(first_digit, last_digit + 1 - first_digit));
  std::string suffix(trim(text.substr(last_digit + 1)));

  const bool is_negative = replace_all(prefix, "-") || replace_all(prefix, "−") ||
                           replace_all(suffix, "-") ||
                           (replace_all(prefix, "(") && replace_all(suffix, ")"));
  replace_all(prefix, "+");
  replace_all(prefix, "'");  // spreadsheets prefix text cells with an apostrophe
  int exponent = 0;
  if (const size_t scale_index = "kKmMbB"sv.find(suffix);
      suffix.size() == 1 && scale_index != std::string::npos) {
    exponent = 3 * (1 + static_cast<int>(scale_index / 2));
    suffix.clear();
  }
  for (const std::string_view space : {"\u00a0"sv, "\u202f"sv, "\u2009"sv, "'"sv, "’"sv})
    replace_all(body, space, " ");
  const std::string_view mantissa = std::string_view(body).substr(0, body.find_first_of("eE"));
  if (!is_currency(prefix) || !is_currency(suffix) ||
      mantissa.find_first_not_of("0123456789., ") != std::string::npos) {
    return {};
  }
  const double sign = is_negative ? -1 : 1;
  return {sign * parse_decimal(body, '.', exponent), sign * parse_decimal(body, ',', exponent)};
}

Number parse_quantity(std::string_view text) {
  if (text.ends_with('%')) {
    const Number percent = parse_number(trim(text.substr(0, text.size() - 1)));
    return {percent.point_value / 100, percent.comma_value / 100};
  }
  if (text.empty() || std::isalpha(static_cast<unsigned char>(text[0])) == 0) {
    const Number number = parse_number(text);
    return number.is_valid() ? number : parse_duration(text);
  }
  const std::string token = to_lower_case(text);
  if (token == "true" || token == "wahr" || token == "vrai") return {1, 1};
  if (token == "false" || token == "falsch" || token == "faux") return {0, 0};
  return text.find_first_of(" $") != std::string::npos ? parse_number(text) : Number();
}

bool has_unknown_unit(std::string_view text) {
  constexpr std::string_view kCurrencies =
      "USD EUR GBP JPY CHF CNY RMB CAD AUD NZD HKD SGD INR KRW TWD THB IDR MYR PHP VND SEK NOK DKK "
      "PLN CZK HUF RON RUB UAH TRY ILS AED SAR ZAR NGN EGP BRL MXN ARS CLP COP BTC ETH";
  const auto* const code = std::ranges::search_n(text, 3, true, {}, absl::ascii_isupper).begin();
  if (code == text.end() || text.find_first_of(kDigits) == std::string::npos) return false;
  return kCurrencies.find(std::string_view(code, 3)) == std::string::npos;
}

bool is_missing_value(std::string_view text) {
  constexpr std::array kTokens{""sv,     "null"sv, "nan"sv,  "na"sv,  "n/a"sv,
                               "n.a."sv, "nd"sv,   "none"sv, "nil"sv, "-"sv,
                               "--"sv,   "–"sv,    "—"sv,    "."sv,   "\\n"sv};
  // Spreadsheet errors: #DIV/0!, #NAME?, #N/A, ####.
  const bool is_error =
      text.starts_with('#') && ("!?#"sv.find(text.back()) != std::string::npos ||
                                text.starts_with("#N/") || text == "#NV" || text == "#NA");
  return is_error || std::ranges::count(kTokens, to_lower_case(text)) > 0;
}

}  // namespace dqn
