#include "tasks/trading/evaluation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "core/files.h"
#include "env/frame_stack.h"
#include "tasks/trading/backtest.h"
#include "tasks/trading/decisions.h"
#include "tasks/trading/environment.h"

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kCurveBucketCount = 500;
constexpr int64_t kMaxTradeMarkers = 1500;

// Keeps the minimum and maximum of each bucket, so that no drawdown is hidden.
Json downsample_curve(std::span<const double> values, const Bars& bars, int64_t first_bar) {
  Json curve;
  const int64_t bucket_size = (std::ssize(values) + kCurveBucketCount - 1) / kCurveBucketCount;
  std::set<int64_t> kept_indices{0, std::ssize(values) - 1};
  for (auto bucket = values.begin(); bucket != values.end();) {
    const auto end = bucket + std::min(bucket_size, values.end() - bucket);
    const auto [low, high] = std::minmax_element(std::exchange(bucket, end), end);
    kept_indices.insert({low - values.begin(), high - values.begin()});
  }
  for (const int64_t index : kept_indices) {
    curve["time"].push_back(bars.format_time(first_bar + index));
    curve["value"].push_back(values[index]);
  }
  return curve;
}

Json make_chart_data(const Backtest& backtest, const Bars& bars) {
  const int64_t first_bar = backtest.period.first_bar;
  Json trades = Json::array();
  for (const Trade& trade : backtest.agent.trades | std::views::take(kMaxTradeMarkers)) {
    trades.push_back({{"time", bars.format_time(trade.decision_bar + 1)},
                      {"order", kOrderNames.at(trade.order)},
                      {"price", trade.fill.price}});
  }
  const auto closes = std::span(bars.close).subspan(first_bar, backtest.period.step_count() + 1);
  return {{"close", downsample_curve(closes, bars, first_bar)},
          {"agent", downsample_curve(backtest.agent.equity, bars, first_bar)},
          {"buy_and_hold", downsample_curve(backtest.buy_and_hold.equity, bars, first_bar)},
          {"random", downsample_curve(backtest.random_trader.equity, bars, first_bar)},
          {"trades", trades}};
}

// Returns the last bar of the run's data, if `market` continues that data: the buy-and-hold return
// over the run's test period must match, which is invariant to dividend adjustment. If there is no
// newer bar, returns the start of that test period.
std::optional<int64_t> find_last_seen_bar(const Market& market,
                                          const TaskKind::TrainedPolicy& policy) {
  const Json test_summary = policy.summary.value("/trading/test"_json_pointer, Json());
  if (!policy.is_from_user_data || !test_summary.is_object()) return std::nullopt;
  const Bars& bars = market.bars;
  const auto find_bar = [&](const std::string& time) {
    return *std::ranges::lower_bound(std::views::iota(int64_t{0}, bars.size() - 1), time, {},
                                     [&](int64_t bar) { return bars.format_time(bar); });
  };
  const std::string start_time = test_summary.at("from");
  const std::string end_time = test_summary.at("to");
  const Period test{"test", find_bar(start_time) - 1, find_bar(end_time)};
  if (bars.format_time(test.last_bar) != end_time || test.last_bar < market.window)
    return std::nullopt;
  // A file that starts inside the test period cannot be compared, and is assumed to match.
  if (test.first_bar >= 0 && bars.format_time(test.first_bar + 1) == start_time) {
    constexpr double kTolerance = 0.002;
    const Backtest backtest(market, TradingConfig(policy.config), test, {});
    const double actual = backtest.result.buy_and_hold.total_return;
    const double expected = test_summary.at("buy_and_hold").at("return");
    if (std::abs(std::log1p(actual) - std::log1p(expected)) > kTolerance) return std::nullopt;
  }
  return test.last_bar < market.test.last_bar ? test.last_bar
                                              : std::max(test.first_bar, market.window);
}

// Duplicates the last bar, so that the policy also makes a decision at it.
Decisions decide_through_last_bar(const Market& market, const TradingConfig& config,
                                  const TaskKind::TrainedPolicy& policy) {
  Bars bars = market.bars;
  bars.time.push_back(bars.time.back());
  bars.close.push_back(bars.close.back());
  if (!bars.open.empty()) bars.open.push_back(bars.close.back());
  for (Bars::Feature& feature : bars.features) feature.values.push_back(feature.values.back());
  const Period period{market.test.name, market.test.first_bar, market.test.last_bar + 1};
  const auto extended =
      std::make_shared<const Market>(std::move(bars), config, /*should_split=*/false);
  const BatchMaker factory = make_period_env_factory(extended, config, period);
  const auto network = policy.load(stack_frames(factory, config.frame_stack)(1)->spec());
  return compute_decisions(*network, policy.backend, config, extended, period);
}

}  // namespace

Score write_backtests(const std::filesystem::path& directory, QFunction& policy,
                      const Backend& backend, const TradingConfig& config,
                      const std::shared_ptr<const Market>& market) {
  std::vector<PeriodResult> results;
  Json charts;
  replace_file(directory / kTradesFile, [&](OutputFile& file) {
    file.write("period,time,action,price,fee,position,equity\n");
    for (const Period& period : {market->train, market->validation, market->test}) {
      const Backtest backtest(*market, config, period,
                              compute_decisions(policy, backend, config, market, period).orders);
      for (const Trade& trade : backtest.agent.trades) {
        const int64_t bar = trade.decision_bar + 1;
        file.write(fmt::format("{},{},{},{:.12g},{:.12g},{},{:.12g}\n", period.name,
                               market->bars.format_time(bar), kOrderNames.at(trade.order),
                               trade.fill.price, trade.fill.fee, trade.position,
                               backtest.agent.equity[bar - period.first_bar]));
      }
      charts[period.name] = make_chart_data(backtest, market->bars);
      results.push_back(backtest.result);
    }
  });
  replace_derived_file(directory / kBacktestFile, charts.dump());

  std::string tables;
  Json summary;
  for (const PeriodResult& result : results) {
    tables += result.format_table();
    summary[result.name + "_return"] = result.agent.total_return;
    summary[result.name + "_buy_and_hold"] = result.buy_and_hold.total_return;
  }
  for (const PeriodResult& result : results) summary["trading"][result.name] = result.to_json();
  return {.eval_return = results.back().log_return,
          .random_return = std::log1p(results.back().random_trader.total_return),
          .result_message = results.back().format_verdict(),
          .tables = tables,
          .summary_json = summary.dump()};
}

TaskKind::TestReport evaluate_trading(const TaskKind::TestRequest& request,
                                      const TaskKind::TrainedPolicy& policy) {
  const TradingConfig config(request.config);
  Market market(config, /*should_split=*/!request.uses_other_data, request.notice);
  if (request.uses_other_data) {
    const std::optional<int64_t> last_seen = find_last_seen_bar(market, policy);
    market.test = {last_seen ? "unseen" : "whole", last_seen.value_or(market.test.first_bar),
                   market.test.last_bar};
  }
  Decisions decisions = decide_through_last_bar(market, config, policy);
  const std::string_view chosen_order = kOrderNames.at(decisions.orders.back());
  decisions.orders.resize(std::min<size_t>(decisions.orders.size(), market.test.step_count()));
  const Backtest backtest(market, config, market.test, decisions.orders);
  const PeriodResult& result = backtest.result;

  std::string text = result.format_verdict() + "\n";
  Json json{{"episodes", 1}, {"mean_return", std::log1p(result.agent.total_return)}};
  json.update(result.to_json());
  const std::string seen_until = policy.summary.value("/trading/validation/to"_json_pointer, "");
  if (policy.is_from_user_data && result.start_time <= seen_until) {
    text += "But this is no test: the policy was trained and chosen on prices up to " + seen_until +
            ", a time that these overlap.\n";
    json["seen_until"] = seen_until;
  }
  text += result.format_table();

  Account account(config);
  for (const Trade& trade : backtest.agent.trades)
    account.fill_order(trade.order, market.bars, trade.decision_bar);
  const std::string_view position = kPositionNames.at(1 + account.get_position());
  text += fmt::format("\nAt the last bar, {}, the position is {}.\n", result.end_time, position);
  json["position"] = position;
  for (const Order order : {kHold, kBuy, kSell}) {
    const bool is_allowed = account.is_order_allowed(order);
    text += fmt::format("  Q({}) = {:.6g}{}\n", kOrderNames[order], decisions.last_q_values[order],
                        is_allowed ? "" : "  (not possible in this position)");
    json["q"][kOrderNames[order]] = decisions.last_q_values[order];
    if (is_allowed) json["possible"].push_back(kOrderNames[order]);
  }
  json["choice"] = chosen_order;
  return {fmt::format("{}Choice: {}\n", text, chosen_order), json.dump()};
}

}  // namespace dqn
