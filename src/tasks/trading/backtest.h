#pragma once

#include <nlohmann/json_fwd.hpp>

#include "core/statistics.h"
#include "tasks/trading/account.h"
#include "tasks/trading/market.h"

namespace dqn {

struct Trade {
  int64_t decision_bar = 0;  // the order is placed at this bar's close
  int64_t order = kHold;
  Account::Fill fill;  // set by the simulation, as is `position`
  int position = 0;
};

struct Ledger {
  std::vector<Trade> trades;
  std::vector<double> equity;  // at each close, starting at Period::first_bar
};

// A trader's performance over a period, as fractions. `fees` is relative to the initial equity.
struct TradingMetrics {
  double total_return = 0;
  std::optional<double> sharpe;  // nullopt if the equity is constant
  double max_drawdown = 0;
  int64_t trade_count = 0;
  double fees = 0;
};

struct PeriodResult {
  std::string name;
  std::string start_time;
  std::string end_time;
  int64_t bar_count = 0;
  double periods_per_year = 0;
  TradingMetrics agent;
  Estimate log_return;  // the agent's, with a 95% interval assuming independent bars
  TradingMetrics buy_and_hold;
  // The median of random traders with the agent's orders and total time in each position.
  TradingMetrics random_trader;
  double p_value = 1;  // the fraction of random traders that match or beat the agent

  [[nodiscard]] bool is_significant() const { return p_value <= 0.05; }
  // A one-sentence conclusion for the user.
  [[nodiscard]] std::string format_verdict() const;
  // A table of each trader's metrics, for the terminal.
  [[nodiscard]] std::string format_table() const;
  [[nodiscard]] nlohmann::ordered_json to_json() const;
};

struct Backtest {
  // `orders` has one entry per step of `period`.
  Backtest(const Market& market, const TradingConfig& config, const Period& period,
           std::span<const int64_t> orders);

  Period period;
  Ledger agent;
  Ledger buy_and_hold;
  Ledger random_trader;
  PeriodResult result;
};

}  // namespace dqn
