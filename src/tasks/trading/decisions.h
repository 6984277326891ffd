#pragma once

#include <array>

#include "net/q_function.h"
#include "tasks/trading/market.h"

namespace dqn {

struct Decisions {
  std::vector<int64_t> orders;  // one per step, or fewer after a liquidation
  std::array<double, 3> last_q_values{};
  double log_return = 0;
};

// Runs the greedy policy over `period`.
Decisions compute_decisions(QFunction& policy, const Backend& backend, const TradingConfig& config,
                            const std::shared_ptr<const Market>& market, const Period& period);

// The same, stepping the environment bar by bar, as recurrence and frame stacks require.
Decisions compute_decisions_sequentially(QFunction& policy, const Backend& backend,
                                         const TradingConfig& config,
                                         const std::shared_ptr<const Market>& market,
                                         const Period& period);

}  // namespace dqn
