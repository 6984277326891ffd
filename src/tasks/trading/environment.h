#pragma once

#include "env/batch.h"
#include "tasks/trading/market.h"

namespace dqn {

// Returns a factory of environments that Hold, Buy or Sell over `period`; the reward is the change
// in log equity. An episode starts flat at a random bar, and lasts at most `max_step_count` bars.
BatchMaker make_period_env_factory(const std::shared_ptr<const Market>& market,
                                   const TradingConfig& config, const Period& period,
                                   int64_t max_step_count = INT64_MAX);

}  // namespace dqn
