#include "table/times.h"

#include <absl/strings/ascii.h>
#include <absl/time/time.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace dqn {

struct TimeZone : absl::TimeZone {};

namespace {

using namespace std::literals;
using absl::ascii_isdigit;

constexpr int64_t kMicrosPerSecond = 1'000'000;

// Unambiguous prefixes of the English, German, French and Spanish month names.
constexpr std::array<std::array<std::string_view, 4>, 12> kMonthPrefixes{
    {{"jan", "jän", "ene"},
     {"feb", "fév", "fev"},
     {"mar", "mär", "mrz"},
     {"apr", "avr", "abr"},
     {"may", "mai"},
     {"jun", "juin"},
     {"jul", "juil"},
     {"aug", "aoû", "ago"},
     {"sep"},
     {"oct", "okt"},
     {"nov"},
     {"dec", "dez", "déc", "dic"}}};
constexpr std::array kWeekdays{"mon"sv, "tue"sv, "wed"sv, "thu"sv, "fri"sv, "sat"sv, "sun"sv};
constexpr std::array kIgnoredWords{"t"sv,  "st"sv, "nd"sv, "rd"sv, "th"sv, "of"sv,
                                   "de"sv, "at"sv, "年"sv, "月"sv, "日"sv};

bool is_letter(char c) {
  return absl::ascii_isalpha(c) || !absl::ascii_isascii(c);
}

struct Digits {
  int64_t value = 0;
  int count = 0;
};

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool is_done() const { return text_.empty(); }
  std::string_view remaining() const { return text_; }
  char peek() const { return is_done() ? '\0' : text_.front(); }

  bool consume(char c) {
    if (peek() != c) return false;
    text_.remove_prefix(1);
    return true;
  }

  void skip_chars(std::string_view chars) {
    while (!is_done() && std::ranges::find(chars, peek()) != chars.end()) text_.remove_prefix(1);
  }

  // Digits after the 18th are counted but do not change `value`, which would overflow.
  Digits read_digits() {
    Digits result;
    for (; ascii_isdigit(peek()); text_.remove_prefix(1)) {
      if (++result.count <= 18) result.value = 10 * result.value + (peek() - '0');
    }
    return result;
  }

  std::string read_word() {
    const size_t size = std::ranges::find_if_not(text_, is_letter) - text_.begin();
    return to_lower_case(std::exchange(text_, text_.substr(size)).substr(0, size));
  }

 private:
  std::string_view text_;
};

std::optional<int32_t> to_epoch_day(Digits year, int64_t month, int64_t day) {
  if (year.count == 2) year.value += year.value < 69 ? 2000 : 1900;
  if ((year.count != 2 && year.count != 4) || year.value < 1600 || year.value > 2400 ||
      month > 12 || day > 31)
    return {};
  const auto date =
      std::chrono::year(year.value) / std::chrono::month(month) / std::chrono::day(day);
  if (!date.ok()) return {};
  return std::chrono::sys_days(date).time_since_epoch().count();
}

absl::TimeZone load_required_zone(const char* name) {
  absl::TimeZone zone;
  if (absl::LoadTimeZone(name, &zone)) return zone;
  throw InputError("times with a named zone need the system's time zone database; install tzdata");
}

// Looks up an IANA name such as America/New_York. Returns null if it is unknown.
const TimeZone* find_zone(std::string_view name) {
  // Abseil would interpret any other name as a file path.
  const auto is_allowed_char = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/_+-").find(c) != std::string::npos;
  };
  if (name.starts_with('/') || !std::ranges::all_of(name, is_allowed_char)) return nullptr;
  static std::mutex mutex;
  static std::map<std::string, TimeZone, std::less<>> zones;
  const std::scoped_lock lock(mutex);
  if (const auto it = zones.find(name); it != zones.end()) return &it->second;
  if (TimeZone zone; absl::LoadTimeZone(std::string(name), &zone))
    return &zones.emplace(name, zone).first->second;
  load_required_zone("Etc/GMT");  // throws if the database is missing
  return nullptr;
}

// Returns seconds ahead of UTC for an abbreviation such as "edt". Many are ambiguous, so only those
// of the main stock exchanges are recognized; others return 0.
int32_t get_utc_offset(std::string_view lower_case_name) {
  if (lower_case_name.size() < 3 || lower_case_name == "utc" || lower_case_name == "gmt") return 0;
  static const auto offsets = [] {
    std::map<std::string, int32_t, std::less<>> result;
    for (const char* zone_name :
         {"America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles",
          "Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Asia/Tokyo"}) {
      const absl::TimeZone zone = load_required_zone(zone_name);
      for (const int month : {1, 7}) {
        const auto info = zone.At(absl::FromCivil(absl::CivilDay(2020, month, 1), zone));
        result[to_lower_case(info.zone_abbr)] = info.offset;
      }
    }
    return result;
  }();
  const auto it = offsets.find(lower_case_name);
  return it != offsets.end() ? it->second : 0;
}

bool read_zone(Scanner& input, ParsedTime& parsed) {
  input.skip_chars(" ");
  if (const std::string_view zone_name = input.remaining();
      is_letter(input.peek()) && zone_name.find('/') != std::string::npos) {
    parsed.zone = find_zone(zone_name);
    return parsed.zone != nullptr;
  }
  const std::string name = input.read_word();
  parsed.utc_offset = get_utc_offset(name);
  input.skip_chars(" ");
  const int sign = input.consume('+') ? 1 : input.consume('-') ? -1 : 0;
  if (sign == 0) return input.is_done() && name.size() <= 4;
  const Digits leading = input.read_digits();
  const int64_t hours = leading.count == 4 ? leading.value / 100 : leading.value;
  const int64_t minutes = leading.count == 4   ? leading.value % 100
                          : input.consume(':') ? input.read_digits().value
                                               : 0;
  if (leading.count == 0 || hours > 14 || minutes > 59) return false;
  parsed.utc_offset = static_cast<int32_t>(sign * 60 * (60 * hours + minutes));
  input.skip_chars(" ");
  return input.is_done() || input.peek() == '(' || input.peek() == '[';
}

// Parses 9:30, 09:30:00.25, 4:00 PM or 093000, followed by an optional zone.
bool read_time_of_day(Scanner& input, ParsedTime& parsed) {
  const Digits leading = input.read_digits();
  std::array<int64_t, 3> hms{leading.value, 0, 0};
  if (leading.count <= 2 && (input.consume(':') || input.consume('.'))) {
    hms[1] = input.read_digits().value;
    if (input.consume(':') || input.consume('.')) hms[2] = input.read_digits().value;
  } else if (leading.count >= 3 && leading.count <= 6) {
    const int64_t hhmmss = leading.count <= 4 ? 100 * leading.value : leading.value;
    hms = {hhmmss / 10'000, hhmmss / 100 % 100, hhmmss % 100};
  } else if (leading.count == 0 || leading.count > 6) {
    return false;
  }
  double fraction = 0;
  if (input.consume('.') || input.consume(',')) {
    const Digits digits = input.read_digits();
    fraction = static_cast<double>(digits.value) / std::pow(10, std::min(digits.count, 18));
  }
  if (!input.is_done()) {
    Scanner lookahead = input;
    lookahead.skip_chars(" -\u202f");
    if (const std::string meridiem = lookahead.read_word(); meridiem == "am" || meridiem == "pm") {
      if (hms[0] > 12) return false;
      hms[0] = hms[0] % 12 + (meridiem == "pm" ? 12 : 0);
      input = lookahead;
    }
  }
  if (hms[0] > 24 || hms[1] > 59 || hms[2] > 60) return false;
  parsed.time_of_day = ((60 * hms[0] + hms[1]) * 60 + hms[2]) * kMicrosPerSecond +
                       std::llround(fraction * kMicrosPerSecond);
  return input.is_done() || read_zone(input, parsed);
}

int parse_month(const std::string& word) {
  for (int month = 0; month < 12; ++month) {
    for (const std::string_view prefix : kMonthPrefixes[month]) {
      if (!prefix.empty() && word.starts_with(prefix)) return month + 1;
    }
  }
  return 0;
}

bool read_date(Scanner& input, ParsedTime& parsed) {
  std::array<Digits, 3> numbers{};
  int count = 0;
  int month = 0;
  while (count + (month > 0 ? 1 : 0) < 3 && !input.is_done()) {
    if (ascii_isdigit(input.peek())) {
      numbers[count++] = input.read_digits();
      if (count == 1 && numbers[0].count == 8) break;
    } else if (const std::string word = input.read_word(); month == 0 && parse_month(word) > 0) {
      month = parse_month(word);
    } else if (std::ranges::count(kIgnoredWords, word) == 0 &&
               std::ranges::count(kWeekdays, word.substr(0, 3)) == 0) {
      return false;
    }
    if (count + (month > 0 ? 1 : 0) < 3) input.skip_chars(" -/.,'");
  }
  const auto [a, b, c] = numbers;
  if (count == 1 && month == 0) {  // 20240131
    if (a.count != 8 || a.value < 18'000'000) return false;
    parsed.epoch_days.fill(to_epoch_day({a.value / 10'000, 4}, a.value / 100 % 100, a.value % 100));
  } else if (month > 0 && a.count == 4) {  // 2024 Jan 31, Jan 2024
    parsed.epoch_days.fill(to_epoch_day(a, month, count == 1 ? 1 : b.value));
  } else if (month > 0) {  // 31 Jan 2024; without a year, `b` has no digits
    parsed.epoch_days.fill(to_epoch_day(b, month, a.value));
  } else if (a.count == 4) {  // 2024-01-31, 2024-01
    if (count < 3 && b.count != 2) return false;
    parsed.epoch_days.fill(to_epoch_day(a, b.value, count == 3 ? c.value : 1));
  } else {
    parsed.epoch_days = {to_epoch_day(c, b.value, a.value), to_epoch_day(c, a.value, b.value),
                         to_epoch_day(a, b.value, c.value)};
  }
  return std::ranges::any_of(parsed.epoch_days, [](const auto& day) { return day.has_value(); });
}

// Uses the unit that gives a year in [1973, 5138]; smaller values are seconds or spreadsheet days.
std::optional<ParsedTime> parse_numeric_time(std::string_view text) {
  const char* const begin = std::to_address(text.begin());
  const char* const end = begin + text.size();
  int64_t integer = 0;
  double real_value = 0;
  const auto [integer_end, error] = std::from_chars(begin, end, integer);
  if (error != std::errc() || (integer_end != end && *integer_end != '.') ||
      std::from_chars(begin, end, real_value).ptr != end) {
    return std::nullopt;
  }
  ParsedTime parsed{.is_numeric = true};
  const size_t digit_count = integer_end - begin;
  if ((digit_count == 8 || digit_count == 12 || digit_count == 14) &&
      real_value == static_cast<double>(integer)) {
    const std::string date_time = std::string(text.substr(0, digit_count)).insert(8, " ");
    if (auto compact_time = parse_time(digit_count == 8 ? date_time + "0000" : date_time)) {
      compact_time->is_numeric = true;
      return compact_time;
    }
    if (digit_count == 8 && integer >= 18'000'000 && integer < 22'000'000) return std::nullopt;
  }
  constexpr double kSpreadsheetDaysTo1970 = 25'569;
  const double magnitude = std::abs(real_value);
  int64_t micros = 0;
  if (real_value >= 10'000 && real_value < 80'000) {
    micros = std::llround((real_value - kSpreadsheetDaysTo1970) * 86'400) * kMicrosPerSecond;
  } else if (magnitude < 1e6 || magnitude > 9e18) {
    return std::nullopt;
  } else if (magnitude < 1e14) {
    micros = std::llround(real_value * (magnitude < 1e11 ? 1e6 : 1e3));
  } else {
    micros = integer_end != end ? std::llround(real_value) : integer;
    if (magnitude >= 1e17) micros /= 1000;
  }
  const auto day = std::chrono::floor<std::chrono::days>(std::chrono::microseconds(micros)).count();
  parsed.epoch_days.fill(static_cast<int32_t>(day));
  parsed.time_of_day = micros - day * kMicrosecondsPerDay;
  return parsed;
}

}  // namespace

std::optional<ParsedTime> parse_time(std::string_view text) {
  if (text.empty()) return std::nullopt;
  if (const auto parsed = parse_numeric_time(text)) return parsed;
  Scanner scanner(text);
  ParsedTime parsed;
  if (!read_date(scanner, parsed)) return std::nullopt;
  scanner.skip_chars(" ,._Tt日");
  if (scanner.is_done()) return parsed;
  if (scanner.peek() == 'a' && scanner.read_word() != "at") return std::nullopt;
  scanner.skip_chars(" ");
  const auto read_suffix = ascii_isdigit(scanner.peek()) ? read_time_of_day : read_zone;
  return read_suffix(scanner, parsed) ? std::optional(parsed) : std::nullopt;
}

bool is_time_of_day(std::string_view text) {
  Scanner scanner(text);
  ParsedTime parsed;
  return read_time_of_day(scanner, parsed);
}

int64_t to_utc(const TimeZone& zone, int64_t local_time, std::optional<int64_t> previous_utc) {
  const absl::TimeZone::CivilInfo civil = absl::UTCTimeZone().At(absl::FromUnixMicros(local_time));
  const absl::TimeZone::TimeInfo candidates = zone.At(civil.cs);
  const int64_t first_utc = absl::ToUnixMicros(candidates.pre + civil.subsecond);
  const bool is_repeat =
      candidates.kind == absl::TimeZone::TimeInfo::REPEATED && previous_utc >= first_utc;
  return is_repeat ? absl::ToUnixMicros(candidates.post + civil.subsecond) : first_utc;
}

}  // namespace dqn
