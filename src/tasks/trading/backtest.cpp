#include "tasks/trading/backtest.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/random.h"

namespace dqn {
namespace {

// The number of random traders is kSimulatedTradeBudget / trade count, clamped to this range.
constexpr int64_t kMaxRandomTraders = 999;
constexpr int64_t kMinRandomTraders = 99;
constexpr int64_t kSimulatedTradeBudget = 2'000'000;

// Orders after a liquidation are dropped.
Ledger simulate_trades(const Bars& bars, const TradingConfig& config, const Period& period,
                       std::span<const Trade> plan) {
  Account account(config);
  Ledger ledger{.equity = {1}};
  ledger.equity.reserve(period.step_count() + 1);
  bool is_liquidated = false;
  for (int64_t bar = period.first_bar; bar < period.last_bar; ++bar) {
    const bool has_order = !plan.empty() && plan.front().decision_bar == bar && !is_liquidated;
    const int64_t order = has_order ? plan.front().order : int64_t{kHold};
    const Account::StepResult step = account.step(order, bars, bar);
    if (has_order) {
      ledger.trades.push_back({bar, order, step.fill, step.position});
      plan = plan.subspan(1);
    }
    is_liquidated |= step.is_liquidated;
    ledger.equity.push_back(step.equity);
  }
  return ledger;
}

// Keeps the orders and the total time in each position, and redraws the interval lengths.
std::vector<Trade> randomize_trade_times(std::vector<Trade> trades, const Period& period,
                                         Random random) {
  // Interval i ends at trade i. All but the first last at least one bar; the rest is slack.
  const int64_t trade_count = std::ssize(trades);
  struct PositionTime {
    int64_t slack = 0;
    std::vector<int64_t> cut_points;  // split `slack` among the intervals in this position
    size_t next_cut = 0;
  };
  std::array<PositionTime, 3> times;
  const auto get_time = [&](int64_t interval) -> PositionTime& {
    return times[interval == 0 ? 1 : 1 + trades[interval - 1].position];
  };
  for (int64_t i = 0; i <= trade_count; ++i) {
    get_time(i).slack += (i < trade_count ? trades[i].decision_bar : period.last_bar) -
                         (i > 0 ? trades[i - 1].decision_bar + 1 : period.first_bar);
    get_time(i).cut_points.push_back(0);
  }
  for (auto& [slack, cut_points, next_cut] : times) {
    for (size_t i = 1; i < cut_points.size(); ++i) cut_points[i] = random.uniform_int(slack + 1);
    cut_points.push_back(slack);
    std::ranges::sort(cut_points);
  }
  for (int64_t i = 0, bar = period.first_bar - 1; i < trade_count; ++i) {
    auto& [slack, cut_points, next_cut] = get_time(i);
    trades[i].decision_bar = bar += 1 + cut_points[next_cut + 1] - cut_points[next_cut];
    ++next_cut;
  }
  return trades;
}

TradingMetrics compute_metrics(const Ledger& ledger, double periods_per_year) {
  const std::vector<double>& equity = ledger.equity;
  TradingMetrics metrics{.total_return = equity.back() - 1,
                         .trade_count = std::ssize(ledger.trades)};
  for (const Trade& trade : ledger.trades) metrics.fees += trade.fill.fee;
  double peak = 1;
  double mean = 0;
  double sum_of_squares = 0;
  for (size_t i = 1; i < equity.size(); ++i) {
    peak = std::max(peak, equity[i]);
    metrics.max_drawdown = std::max(metrics.max_drawdown, 1 - equity[i] / peak);
    const double bar_return = equity[i] / equity[i - 1] - 1;
    const double deviation = bar_return - mean;
    mean += deviation / static_cast<double>(i);
    sum_of_squares += deviation * (bar_return - mean);
  }
  const double variance = sum_of_squares / static_cast<double>(equity.size() - 2);
  if (sum_of_squares > 0) metrics.sharpe = mean / std::sqrt(variance / periods_per_year);
  return metrics;
}

Estimate estimate_log_return(const Ledger& ledger) {
  std::vector<double> log_returns(ledger.equity.size() - 1);
  for (size_t i = 0; i < log_returns.size(); ++i)
    log_returns[i] = std::log(ledger.equity[i + 1] / ledger.equity[i]);
  const SampleMean mean(log_returns);
  const Estimate interval = mean.compute_interval();
  return {std::log(ledger.equity.back()), interval.low * mean.count, interval.high * mean.count};
}

}  // namespace

Backtest::Backtest(const Market& market, const TradingConfig& config, const Period& period,
                   std::span<const int64_t> orders)
    : period(period) {
  const Bars& bars = market.bars;
  std::vector<Trade> plan;
  for (int64_t step = 0; step < std::ssize(orders); ++step) {
    if (orders[step] != kHold) plan.push_back({period.first_bar + step, orders[step]});
  }
  agent = simulate_trades(bars, config, period, plan);
  buy_and_hold = simulate_trades(bars, config, period, std::array{Trade{period.first_bar, kBuy}});

  const int64_t trader_count = std::clamp(kSimulatedTradeBudget / (std::ssize(plan) + 1),
                                          kMinRandomTraders, kMaxRandomTraders);
  const auto sample_plan = [&](int64_t trader) {
    return randomize_trade_times(agent.trades, period, Random(trader, "random trader"));
  };
  std::vector<std::pair<double, int64_t>> ranking;  // (final equity, trader)
  int64_t not_worse_count = 0;
  for (int64_t trader = 0; trader < trader_count; ++trader) {
    Account account(config);  // filled directly: O(trades), where simulate_trades is O(bars)
    for (const Trade& trade : sample_plan(trader))
      account.fill_order(trade.order, bars, trade.decision_bar);
    const double equity = account.compute_equity(bars.close[period.last_bar]);
    ranking.emplace_back(equity, trader);
    if (equity >= agent.equity.back() * (1 - 1e-12)) ++not_worse_count;
  }
  std::ranges::sort(ranking);
  const int64_t median_trader = ranking[trader_count / 2].second;
  random_trader = simulate_trades(bars, config, period, sample_plan(median_trader));

  constexpr double kMicrosecondsPerYear = 365.25 * kMicrosecondsPerDay;
  const double periods_per_year =
      config.periods_per_year.value_or(static_cast<double>(bars.size() - 1) * kMicrosecondsPerYear /
                                       static_cast<double>(bars.time.back() - bars.time.front()));
  result = {
      .name = std::string(period.name),
      .start_time = bars.format_time(period.first_bar + 1),
      .end_time = bars.format_time(period.last_bar),
      .bar_count = period.step_count(),
      .periods_per_year = periods_per_year,
      .agent = compute_metrics(agent, periods_per_year),
      .log_return = estimate_log_return(agent),
      .buy_and_hold = compute_metrics(buy_and_hold, periods_per_year),
      .random_trader = compute_metrics(random_trader, periods_per_year),
      .p_value = static_cast<double>(1 + not_worse_count) / static_cast<double>(1 + trader_count)};
}

std::string PeriodResult::format_verdict() const {
  const std::string benchmark =
      fmt::format("buy-and-hold returned {:+.1f}%", 100 * buy_and_hold.total_return);
  if (agent.trade_count == 0)
    return fmt::format("The agent never traded in the {} period; {}.", name, benchmark);
  return fmt::format(
      "In the {} period the agent returned {:+.1f}% after costs, and {}. {}: {:.1f}% of random "
      "traders with the same trades did as well.",
      name, 100 * agent.total_return, benchmark,
      is_significant() ? "Its timing is unlikely to be luck"
                       : "This result cannot be told from luck",
      100 * p_value);
}

std::string PeriodResult::format_table() const {
  constexpr std::string_view kRowFormat = "  {:<15}{:>12}{:>9}{:>10}{:>8}{:>10}\n";
  const auto format_percent = [](double value) { return fmt::format("{:.1f}%", 100 * value); };
  const auto format_row = [&](const char* trader, const TradingMetrics& metrics) {
    return fmt::format(kRowFormat, trader, format_percent(metrics.total_return),
                       metrics.sharpe ? fmt::format("{:.2f}", *metrics.sharpe) : "-",
                       format_percent(metrics.max_drawdown), metrics.trade_count,
                       format_percent(metrics.fees));
  };
  return fmt::format("\nThe {} period: {} to {}, {} bars, {:.0f} a year\n", name, start_time,
                     end_time, bar_count, periods_per_year) +
         fmt::format(kRowFormat, "", "Return", "Sharpe", "Drawdown", "Trades", "Fees") +
         format_row("Agent", agent) + format_row("Buy and hold", buy_and_hold) +
         format_row("Random trader", random_trader);
}

nlohmann::ordered_json PeriodResult::to_json() const {
  using Json = nlohmann::ordered_json;
  const auto convert_metrics = [](const TradingMetrics& metrics) -> Json {
    return {{"return", metrics.total_return},
            {"sharpe", metrics.sharpe ? Json(*metrics.sharpe) : Json()},
            {"drawdown", metrics.max_drawdown},
            {"trades", metrics.trade_count},
            {"fees", metrics.fees}};
  };
  return {{"from", start_time},
          {"to", end_time},
          {"bars", bar_count},
          {"periods_per_year", periods_per_year},
          {"agent", convert_metrics(agent)},
          {"buy_and_hold", convert_metrics(buy_and_hold)},
          {"random", convert_metrics(random_trader)},
          {"luck", p_value},
          {"beats_luck", is_significant()},
          {"verdict", format_verdict()}};
}

}  // namespace dqn
