#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace dqn {

constexpr int64_t kMicrosecondsPerDay = 86'400'000'000;

struct TimeZone;  // from the system's tzdata

// A parsed timestamp whose date order is not yet resolved.
struct ParsedTime {
  // Days since 1970 read as day-first, month-first and year-first; empty where that is invalid.
  std::array<std::optional<int32_t>, 3> epoch_days;
  int64_t time_of_day = 0;         // microseconds since midnight
  int32_t utc_offset = 0;          // seconds ahead of UTC
  const TimeZone* zone = nullptr;  // an IANA zone, given instead of `utc_offset`
  bool is_numeric = false;         // the text is a plain number, so it may not be a time
};

// Accepts dates with a numeric or named month and an optional time of day and zone, Unix times in
// seconds to nanoseconds, and spreadsheet serial days. A named zone without tzdata throws
// InputError.
std::optional<ParsedTime> parse_time(std::string_view text);

bool is_time_of_day(std::string_view text);

// Times are Unix microseconds. A local time that repeats at the end of daylight saving time maps to
// its first occurrence, unless `previous_utc` is at or after that.
int64_t to_utc(const TimeZone& zone, int64_t local_time, std::optional<int64_t> previous_utc = {});

}  // namespace dqn
