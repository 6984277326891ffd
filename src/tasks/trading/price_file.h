#pragma once

#include "tasks/trading/bars.h"
#include "tasks/trading/config.h"

namespace dqn {

struct PriceFile {
  Bars bars;
  // One message per skipped row, with its line and the reason; after 100, only a count.
  std::vector<std::string> skip_messages;
  std::vector<std::string> unused_columns;  // named columns that have no role and are not features
};

// Reads the file of the option `prices`; see docs/prices.md. Throws InputError, with the line
// number, for invalid or ambiguous data, or for fewer than `min_bar_count` bars.
PriceFile read_prices(const TradingConfig& config, int64_t min_bar_count = 1);

}  // namespace dqn
