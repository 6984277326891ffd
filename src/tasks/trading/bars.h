#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "table/times.h"

namespace dqn {

// Price bars, oldest first. A column missing from the source is empty. Only `volume` may be NaN.
struct Bars {
  std::vector<int64_t> time;  // microseconds since 1970
  std::vector<double> open;
  std::vector<double> high;
  std::vector<double> low;
  std::vector<double> close;
  std::vector<double> volume;
  // A user-supplied column, known at each bar's close.
  struct Feature {
    std::string name;
    std::vector<double> values;
  };
  std::vector<Feature> features;
  bool is_daily = true;  // every time is a midnight

  [[nodiscard]] int64_t size() const { return static_cast<int64_t>(time.size()); }
  // ISO 8601: the date, followed by the time of day unless `is_daily`.
  [[nodiscard]] std::string format_time(int64_t bar) const;
  // The CSV header and lines time,open,high,low,close,volume,features..., in chunks.
  void write_csv(const std::function<void(const std::string&)>& write) const;
};

}  // namespace dqn
