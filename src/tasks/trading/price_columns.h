#pragma once

#include <array>
#include <optional>

#include "table/table.h"

namespace dqn {

enum PriceRole : uint8_t {
  kOpen,
  kHigh,
  kLow,
  kClose,
  kAdjustedClose,
  kVolume,
  kTime,
  kTimeOfDay,
  kTicker
};
constexpr size_t kNumericRoleCount = kTime;
constexpr std::array<std::string_view, 9> kRoleNames{"open",   "high", "low",   "close", "adjusted",
                                                     "volume", "time", "clock", "ticker"};

// Scores how closely `sample` resembles price rows; 0 if no row does.
int64_t score_price_sample(const TableSample& sample);

// For a sample without a parseable time: reports the first time-like cell in a row with a number.
std::optional<TableError> find_unknown_time(const TableSample& sample);

// Assigns a role to each column, by header name or else by position.
struct PriceColumns {
  // The strings are the options price_columns and features. Throws TableError.
  PriceColumns(const TableSample& sample, const std::string& column_spec,
               const std::string& feature_spec);

  std::array<std::optional<int64_t>, kRoleNames.size()> by_role;
  std::vector<int64_t> features;
  std::vector<std::string> names;         // empty strings if there is no header
  std::vector<std::string> unused_names;  // of the columns that have no role and are not features
  int64_t first_record = 0;               // after the title and header records
  int64_t column_count = 0;
};

}  // namespace dqn
