#include "tasks/trading/bars.h"

#include <fmt/compile.h>

#include <chrono>
#include <cmath>

#include "table/table.h"

namespace dqn {

std::string Bars::format_time(int64_t bar) const {
  using namespace std::chrono;
  const sys_time<microseconds> instant{microseconds(time[bar])};
  const sys_days midnight = floor<days>(instant);
  const year_month_day date(midnight);
  std::string text =
      fmt::format(FMT_COMPILE("{:04}-{:02}-{:02}"), static_cast<int>(date.year()),
                  static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
  if (is_daily) return text;
  const hh_mm_ss time_of_day(instant - midnight);
  fmt::format_to(std::back_inserter(text), FMT_COMPILE("T{:02}:{:02}:{:02}"),
                 time_of_day.hours().count(), time_of_day.minutes().count(),
                 time_of_day.seconds().count());
  const int64_t microsecond_count = time_of_day.subseconds().count();
  return microsecond_count == 0 ? text : text + fmt::format(".{:06}", microsecond_count);
}

void Bars::write_csv(const std::function<void(const std::string&)>& write) const {
  std::string text = "time,open,high,low,close,volume";
  for (const Feature& feature : features) text += "," + escape_csv(feature.name);
  text += '\n';
  for (int64_t bar = 0; bar < size(); ++bar) {
    text += format_time(bar);
    for (const std::vector<double>* column : {&open, &high, &low, &close, &volume}) {
      text += ',';
      if (column->empty() || std::isnan((*column)[bar])) continue;
      fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}"), (*column)[bar]);
    }
    for (const Feature& feature : features)
      fmt::format_to(std::back_inserter(text), FMT_COMPILE(",{}"), feature.values[bar]);
    text += '\n';
    if (text.size() < 1 << 16) continue;
    write(text);
    text.clear();
  }
  write(text);
}

}  // namespace dqn
