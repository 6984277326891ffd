#pragma once

#include "eval/task_kind.h"

namespace dqn {

// Hold, Buy or Sell: trains on the first period of a market, selects the best policy on the second,
// and backtests it on the third.
const TaskKind& get_trading_task();

}  // namespace dqn
