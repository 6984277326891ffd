#pragma once

#include <span>

#include "core/warning_callback.h"
#include "tasks/trading/bars.h"
#include "tasks/trading/config.h"

namespace dqn {

// Orders are placed at the closes of bars [first_bar, last_bar). The close of `last_bar` ends it.
struct Period {
  std::string_view name;
  int64_t first_bar = 0;
  int64_t last_bar = 0;

  [[nodiscard]] int64_t step_count() const { return last_bar - first_bar; }
};

// Price bars, split chronologically into periods, and the observations derived from them.
class Market {
 public:
  // Reads the price file, or generates bars from the seed. Warns of skipped rows. If `should_split`
  // is false, all bars form the test period. Throws InputError.
  Market(const TradingConfig& config, bool should_split, const WarningCallback& on_warning);
  Market(Bars bars, const TradingConfig& config, bool should_split);

  // `window` returns, four summary values, and the user's features.
  [[nodiscard]] int64_t observation_size() const { return window + 4 + std::ssize(bars.features); }
  // The observation at a bar's close, which depends on no later bar. docs/trading.md defines it.
  void write_observation(int64_t bar, int position, std::span<float> out) const;

  Bars bars;
  int64_t window;
  Period train{"train"};
  Period validation{"validation"};
  Period test{"test"};
  // Root mean square of the training period's returns, or 1 if that is 0.
  double rms_return = 1;
  // Hash of the prices and features before the test period.
  uint64_t fingerprint = 0;

 private:
  std::vector<float> returns_;  // log returns from the previous close
};

// Daily bars whose log price has steps of stddev 1%. `has_pattern` adds an alternating drift.
Bars make_synthetic_bars(int64_t bar_count, bool has_pattern, uint64_t seed);

}  // namespace dqn
