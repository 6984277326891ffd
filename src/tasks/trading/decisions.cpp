#include "tasks/trading/decisions.h"

#include <bit>

#include "env/frame_stack.h"
#include "eval/evaluator.h"
#include "ops/rows.h"
#include "ops/temporary.h"
#include "tasks/trading/account.h"
#include "tasks/trading/environment.h"

namespace dqn {

Decisions compute_decisions_sequentially(QFunction& policy, const Backend& backend,
                                         const TradingConfig& config,
                                         const std::shared_ptr<const Market>& market,
                                         const Period& period) {
  Decisions decisions;
  const auto record_decision = [&](const Actor& actor, std::span<const int64_t> actions,
                                   const Step& /*step*/) {
    decisions.orders.push_back(actions[0]);
    for (int64_t order = 0; order < std::ssize(kOrderNames); ++order)
      decisions.last_q_values[order] = actor.get_q_value(0, order);
    return true;
  };
  const BatchMaker factory = make_period_env_factory(market, config, period);
  Evaluator evaluator(backend, stack_frames(factory, config.frame_stack)(1));
  decisions.log_return =
      evaluator.run_episodes(policy, {.episode_count = 1, .after_step = record_decision})
          .episodes.front()
          .total_reward;
  return decisions;
}

// Orders do not move prices, so future observations are known while the agent holds. Consecutive
// bars are therefore evaluated as one batch, whose rows after the first order are discarded.
Decisions compute_decisions(QFunction& policy, const Backend& backend, const TradingConfig& config,
                            const std::shared_ptr<const Market>& market, const Period& period) {
  if (policy.state_size() > 0 || config.frame_stack > 1)
    return compute_decisions_sequentially(policy, backend, config, market, period);
  constexpr uint64_t kMaxBatchSize = 128;
  constexpr auto kOrderCount = std::ssize(kOrderNames);
  const Bars& bars = market->bars;
  const int64_t observation_size = market->observation_size();
  Account account(config);
  Decisions decisions;
  bool is_liquidated = false;
  for (int64_t bar = period.first_bar, hold_count = 0; bar < period.last_bar && !is_liquidated;) {
    // At most the current holding time, so that less than half of the rows are discarded.
    const auto max_row_count = std::bit_floor(std::clamp<uint64_t>(hold_count, 1, kMaxBatchSize));
    const int64_t row_count = std::min(static_cast<int64_t>(max_row_count), period.last_bar - bar);
    const Tensor observations = make_temporary({row_count, observation_size});
    const Tensor action_mask = make_temporary({row_count, kOrderCount}, at::kBool);
    for (int64_t row = 0; row < row_count; ++row) {
      const std::span out(data(observations) + row * observation_size, observation_size);
      market->write_observation(bar + row, account.get_position(), out);
      account.write_mask(data<bool>(action_mask) + row * kOrderCount);
    }
    const Tensor values = policy.compute_normalized_values(observations, nullptr);
    const Tensor greedy_actions = masked_argmax(backend, values, action_mask);
    for (const float* row = data(values);
         const int64_t order : std::span(data<int64_t>(greedy_actions), row_count)) {
      decisions.orders.push_back(order);
      for (double& value : decisions.last_q_values)
        value = policy.value_normalization().denormalize(*row++);
      is_liquidated = account.step(order, bars, bar++).is_liquidated;
      hold_count = order == kHold ? hold_count + 1 : 0;
      if (hold_count == 0 || is_liquidated) break;
    }
  }
  const int64_t last_bar = period.first_bar + std::ssize(decisions.orders);
  decisions.log_return = std::log(account.compute_equity(bars.close[last_bar]));
  return decisions;
}

}  // namespace dqn
