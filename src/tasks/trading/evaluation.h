#pragma once

#include "eval/task_kind.h"
#include "tasks/trading/market.h"

namespace dqn {

constexpr const char* kTradesFile = "trades.csv";
constexpr const char* kBacktestFile = "backtest.json";

// Backtests the three periods, and writes trades.csv and, for the report, backtest.json.
Score write_backtests(const std::filesystem::path& directory, QFunction& policy,
                      const Backend& backend, const TradingConfig& config,
                      const std::shared_ptr<const Market>& market);

// Evaluates a policy on its test period, or on the unseen bars of another price file.
TaskKind::TestReport evaluate_trading(const TaskKind::TestRequest& request,
                                      const TaskKind::TrainedPolicy& policy);

}  // namespace dqn
