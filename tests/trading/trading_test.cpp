#include "tasks/trading/environment.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "env/env_runner.h"
#include "run/presets.h"
#include "support/test_doubles.h"
#include "tasks/trading/backtest.h"
#include "tasks/trading/decisions.h"
#include "tasks/trading/task.h"
#include "train/trainer.h"

namespace dqn::test {
namespace {

using doctest::Approx;

Bars make_bars(std::vector<double> open, std::vector<double> close) {
  Bars bars{.open = std::move(open), .close = std::move(close)};
  for (size_t day = 0; day < bars.close.size(); ++day)
    bars.time.push_back(day * kMicrosecondsPerDay);
  return bars;
}

// Runs `orders` through both the backtest and the environment. The first bar only fills the window.
struct ReplayedOrders {
  ReplayedOrders(Bars bars, const std::string& overrides, const std::vector<int64_t>& orders)
      : trading_config(resolve_config(override_options(
            override_options({}, "window=1 fee=0 slippage=0 periods_per_year=4"), overrides))),
        market(std::make_shared<const Market>(std::move(bars), trading_config, /*split=*/false)),
        backtest(*market, trading_config, market->test, orders) {
    EnvRunner runner(make_period_env_factory(market, trading_config, market->test)(1), 0);
    for (const int64_t& order : orders) {
      masks.emplace_back(runner.observations().mask(), runner.observations().mask() + 3);
      const Outcome outcome = runner.step({&order, 1}).outcomes[0];
      total_reward += outcome.reward;
      terminated |= outcome.terminated;
    }
  }

  TradingConfig trading_config;
  std::shared_ptr<const Market> market;
  Backtest backtest;
  double total_reward = 0;
  bool terminated = false;
  std::vector<std::vector<int>> masks;
};

}  // namespace

TEST_CASE("an order at a close of 10 is filled at the next open of 11, or else the next close") {
  const ReplayedOrders replay(make_bars({10, 10, 11}, {10, 10, 12}), "", {kBuy});
  CHECK(replay.backtest.agent.trades.at(0).fill.price == 11);
  CHECK(replay.total_reward == Approx(std::log(12.0 / 11)));
  const ReplayedOrders close_only(make_bars({}, {10, 10, 12}), "slippage=0.01", {kBuy});
  CHECK(close_only.backtest.agent.trades.at(0).fill.price == Approx(12.12));
}

TEST_CASE("features are observed unscaled, and later rows affect no observation") {
  const auto make_market = [](uint64_t later_seed) {
    Bars bars = make_synthetic_bars(300, true, 0);
    const Bars other_bars = make_synthetic_bars(300, true, later_seed);
    std::copy(other_bars.close.begin() + 101, other_bars.close.end(), bars.close.begin() + 101);
    bars.features = {{"Square", bars.close}};
    for (double& value : bars.features[0].values) value *= value;
    return Market(bars, TradingConfig(make_default_config()), /*should_split=*/true);
  };
  const std::array markets{make_market(0), make_market(1)};
  for (int64_t bar = 16; bar < 300; ++bar) {
    std::array<std::vector<float>, 2> observations{std::vector<float>(21), std::vector<float>(21)};
    for (size_t i = 0; i < 2; ++i) markets[i].write_observation(bar, 0, observations[i]);
    CHECK((observations[0] == observations[1]) == (bar <= 100));
    CHECK(observations[0].back() == Approx(std::pow(markets[0].bars.close[bar], 2)));
  }
}

TEST_CASE("a round trip at a flat price and 0.1% a side leaves 0.998001") {
  const ReplayedOrders replay(make_bars({5, 5, 5, 5}, {5, 5, 5, 5}), "fee=0.001", {kBuy, kSell});
  CHECK(replay.backtest.agent.equity.back() == Approx(0.998001).epsilon(1e-12));
  CHECK(replay.total_reward == Approx(std::log(0.998001)).epsilon(1e-12).scale(0));
  CHECK(replay.backtest.result.agent.fees == Approx(0.001999).epsilon(1e-12));
  CHECK(replay.masks == std::vector<std::vector<int>>{{1, 1, 0}, {1, 0, 1}});
}

TEST_CASE("a short position gains what the price loses, and can be liquidated") {
  const ReplayedOrders profitable(make_bars({}, {10, 10, 10, 8, 8}), "shorting=true fee=0.01",
                                  {kSell, kHold, kBuy});
  CHECK(profitable.backtest.agent.equity.back() == Approx(1 - 0.01 + 0.2 - 0.008));
  CHECK(profitable.masks == std::vector<std::vector<int>>{{1, 1, 1}, {1, 1, 0}, {1, 1, 0}});
  const ReplayedOrders liquidated(make_bars({}, {10, 10, 10, 25, 5}), "shorting=true",
                                  {kSell, kHold});
  CHECK(liquidated.terminated);
  CHECK(liquidated.total_reward == Approx(std::log(1e-4)));
  CHECK(liquidated.backtest.result.agent.total_return == Approx(1e-4 - 1));
}

TEST_CASE("the metrics of a period match manually computed values") {
  const ReplayedOrders replay(make_bars({1, 1, 100, 110, 88}, {1, 100, 110, 88, 110}), "",
                              {kBuy, kHold, kHold});
  const TradingMetrics& metrics = replay.backtest.result.agent;
  CHECK(metrics.total_return == Approx(0.1));
  CHECK(metrics.max_drawdown == Approx(0.2));
  // Returns of 0.1, -0.2 and 0.25, with periods_per_year = 4.
  CHECK(metrics.sharpe.value_or(0) == Approx(0.05 / std::sqrt(0.105 / 2) * 2));
  CHECK(replay.backtest.result.buy_and_hold.total_return == metrics.total_return);
  CHECK(replay.backtest.result.p_value == 1);
}

TEST_CASE("an agent that never trades has no Sharpe ratio, and the verdict reports it") {
  const ReplayedOrders replay(make_bars({}, {1, 2, 3, 4}), "", {kHold, kHold});
  CHECK(!replay.backtest.result.agent.sharpe);
  CHECK(replay.backtest.result.format_verdict().starts_with("The agent never traded"));
}

TEST_CASE("under random orders the rewards sum to the log equity, and the p-value is calibrated") {
  int significant_count = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed, "orders");
    const bool shorting = seed % 2 == 0;
    std::vector<int64_t> orders(98, kHold);
    int position = 0;
    for (int64_t& order : orders) {
      const int position_change = random.uniform_int(4) > 0    ? 0
                                  : random.uniform_int(2) == 0 ? 1
                                                               : -1;
      if (position_change == 0 || position + position_change > 1 ||
          position + position_change < (shorting ? -1 : 0))
        continue;
      position += position_change;
      order = position_change > 0 ? kBuy : kSell;
    }
    const ReplayedOrders replay(make_synthetic_bars(100, false, seed),
                                shorting ? "fee=0.002 slippage=0.001 shorting=true" : "fee=0.002",
                                orders);
    const Backtest& backtest = replay.backtest;
    REQUIRE(replay.total_reward == Approx(std::log(backtest.agent.equity.back())).epsilon(1e-10));
    const auto compute_exposure = [&](const Ledger& ledger) {
      std::array<int64_t, 3> bars{};
      for (size_t i = 0; i < ledger.trades.size(); ++i) {
        bars.at(1 + ledger.trades[i].position) +=
            (i + 1 < ledger.trades.size() ? ledger.trades[i + 1].decision_bar
                                          : backtest.period.last_bar) -
            ledger.trades[i].decision_bar;
      }
      return std::tuple(ledger.trades.size(), bars[0], bars[2]);
    };
    REQUIRE(compute_exposure(backtest.random_trader) == compute_exposure(backtest.agent));
    significant_count += backtest.result.p_value <= 0.05 ? 1 : 0;
  }
  CHECK(significant_count >= 2);
  CHECK(significant_count <= 20);
}

TEST_CASE("changing every row after a time changes no observation up to it") {
  const TradingConfig trading_config(resolve_config(override_options({}, "window=5")));
  const Market market(make_synthetic_bars(300, true, 1), trading_config, /*should_split=*/true);
  for (const int64_t time : {5, 6, 77, 200, 298}) {
    Bars other_bars = make_synthetic_bars(300, false, 2);
    std::copy_n(market.bars.open.begin(), time + 1, other_bars.open.begin());
    std::copy_n(market.bars.close.begin(), time + 1, other_bars.close.begin());
    const Market changed_market(other_bars, trading_config, /*should_split=*/true);
    for (int64_t bar = 5; bar <= time + 1; ++bar) {
      std::array<float, 9> original{};
      std::array<float, 9> modified{};
      market.write_observation(bar, 1, original);
      changed_market.write_observation(bar, 1, modified);
      REQUIRE((original == modified) == (bar <= time));
    }
  }
}

TEST_CASE("batched decisions equal those of stepping the environment bar by bar") {
  int64_t orders = 0;
  int64_t liquidation_count = 0;
  for (int seed = 0; seed < 12; ++seed) {
    const Config config = resolve_config(override_options(
        preset("trading"),
        fmt::format("steps=3000 market_bars=1500 seed={} shorting={}", seed, seed > 3)));
    const TradingConfig trading_config(config);
    const Task task = get_trading_task().open(config, {}, nullptr, {});
    Trainer trainer(config, task, 1);
    trainer.run();
    // Multiplies the prices by 1000 late in the period, which liquidates a short position.
    Bars bars = Market(trading_config, /*should_split=*/true, {}).bars;
    for (int64_t bar = 1300 + 9 * seed; bar < bars.size(); ++bar) {
      bars.open[bar] *= 1000;
      bars.close[bar] *= 1000;
    }
    const auto market = std::make_shared<const Market>(bars, trading_config, /*split=*/false);
    const Decisions batched = compute_decisions(trainer.get_best_policy(), trainer.backend(),
                                                trading_config, market, market->test);
    const Decisions sequential = compute_decisions_sequentially(
        trainer.get_best_policy(), trainer.backend(), trading_config, market, market->test);
    REQUIRE(batched.orders == sequential.orders);
    CHECK(batched.log_return == doctest::Approx(sequential.log_return).epsilon(1e-9));
    CHECK(batched.last_q_values[1] == doctest::Approx(sequential.last_q_values[1]).epsilon(1e-6));
    orders += std::ranges::count(batched.orders, kBuy);
    liquidation_count += std::ssize(batched.orders) < market->test.step_count() ? 1 : 0;
  }
  CHECK(orders > 100);
  CHECK(liquidation_count > 0);
}

}  // namespace dqn::test
