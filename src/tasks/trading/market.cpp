#include "tasks/trading/market.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "tasks/trading/look_ahead.h"
#include "tasks/trading/price_file.h"

namespace dqn {
namespace {

constexpr int64_t kMinTrainSteps = 60;
constexpr int64_t kMinHeldOutSteps = 20;

// The bar count at which the split fractions give each period its minimum length.
int64_t compute_min_bar_count(const TradingConfig& config, bool should_split) {
  if (!should_split) return config.window + 2;
  const double min_step_count =
      std::max({kMinTrainSteps / (1 - config.validation_share - config.test_share),
                kMinHeldOutSteps / config.validation_share, kMinHeldOutSteps / config.test_share});
  return config.window + 1 + static_cast<int64_t>(std::ceil(min_step_count - 1e-6));
}

Bars load_bars(const TradingConfig& config, bool should_split, const WarningCallback& on_warning) {
  if (config.prices.empty()) {
    const bool has_pattern = config.market == "planted";
    on_warning(fmt::format("no --prices given, so this is a synthetic market {}",
                           has_pattern ? "with a planted pattern" : "that is a random walk"));
    return make_synthetic_bars(config.market_bars, has_pattern, config.seed);
  }
  PriceFile file = read_prices(config, compute_min_bar_count(config, should_split));
  std::ranges::for_each(file.skip_messages, on_warning);
  if (should_split && !file.unused_columns.empty()) {
    on_warning(fmt::format("the agent does not see these columns, unless --features names them: {}",
                           fmt::join(file.unused_columns, ", ")));
  }
  return std::move(file.bars);
}

// Returns the last bar before the time `text`.
int64_t find_bar_before(const Bars& bars, std::string_view option, const std::string& text) {
  const ParsedTime timestamp = parse_time(text).value_or(ParsedTime());
  const std::optional<int32_t> day = timestamp.epoch_days[0];
  if (!day || day != timestamp.epoch_days[2])
    throw InputError(fmt::format("{} must be a date such as 2024-01-31, not {:?}", option, text));
  int64_t time = *day * kMicrosecondsPerDay + timestamp.time_of_day -
                 int64_t{1'000'000} * timestamp.utc_offset;
  if (timestamp.zone != nullptr) time = to_utc(*timestamp.zone, time);
  return std::ranges::lower_bound(bars.time, time) - bars.time.begin() - 1;
}

}  // namespace

Market::Market(const TradingConfig& config, bool should_split, const WarningCallback& on_warning)
    : Market(load_bars(config, should_split, on_warning), config, should_split) {
  check_no_look_ahead(bars, should_split ? test.first_bar : test.last_bar);
}

Market::Market(Bars prices, const TradingConfig& config, bool should_split)
    : bars(std::move(prices)), window(config.window), returns_(bars.size()) {
  for (int64_t bar = 1; bar < bars.size(); ++bar)
    returns_[bar] = static_cast<float>(std::log(bars.close[bar]) - std::log(bars.close[bar - 1]));
  test.first_bar = window;
  test.last_bar = bars.size() - 1;
  if (!should_split) return;

  // A period is `share` of the bars before its end, unless its option gives a start date.
  const auto find_start = [&](int64_t end, double share, const char* option, const auto& date) {
    if (!date.empty()) return find_bar_before(bars, option, date);
    return end - int64_t{std::llround(share * static_cast<double>(end - window))};
  };
  test.first_bar = find_start(test.last_bar, config.test_share, "test_from", config.test_from);
  // A fraction of the bars before the test period, so that it is independent of the test length.
  const double share = config.validation_share / (1 - config.test_share);
  validation.last_bar = test.first_bar;
  validation.first_bar =
      find_start(test.first_bar, share, "validation_from", config.validation_from);
  train.first_bar = window;
  train.last_bar = validation.first_bar;
  for (const Period* period : {&train, &validation, &test}) {
    const int64_t min_steps = period == &train ? kMinTrainSteps : kMinHeldOutSteps;
    if (period->step_count() >= min_steps) continue;
    throw InputError(
        fmt::format("the {} period has {} bars, which is too few: it needs {}, and the prices run "
                    "from {} to {}",
                    period->name, std::max<int64_t>(period->step_count(), 0), min_steps,
                    bars.format_time(0), bars.format_time(bars.size() - 1)));
  }

  double sum_of_squares = 0;
  for (int64_t bar = train.first_bar + 1; bar <= train.last_bar; ++bar)
    sum_of_squares += double{returns_[bar]} * returns_[bar];
  if (sum_of_squares > 0)
    rms_return = std::sqrt(sum_of_squares / static_cast<double>(train.step_count()));
  const auto hash_value = [&](double value) {
    fingerprint = Random(fingerprint ^ std::bit_cast<uint64_t>(value), "").next_bits();
  };
  for (int64_t bar = 0; bar <= test.first_bar; ++bar) {
    hash_value(bars.close[bar]);
    hash_value(bars.open.empty() ? 0 : bars.open[bar]);
    for (const Bars::Feature& feature : bars.features) hash_value(feature.values[bar]);
  }
}

void Market::write_observation(int64_t bar, int position, std::span<float> out) const {
  const std::span recent_returns = std::span(returns_).subspan(bar + 1 - window, window);
  std::ranges::copy(recent_returns, out.begin());
  double sum_of_squares = 0;
  for (const double value : recent_returns) sum_of_squares += value * value;
  const double close = bars.close[bar];
  const auto [low, high] =
      std::ranges::minmax(std::span(bars.close).subspan(bar - window, window + 1));
  out[window] = static_cast<float>(std::log(close) - std::log(bars.close[bar - window]));
  out[window + 1] = static_cast<float>(std::sqrt(sum_of_squares / static_cast<double>(window)));
  out[window + 2] = static_cast<float>(high > low ? (close - low) / (high - low) : 0.5);
  out[window + 3] = static_cast<float>(position);
  for (size_t index = window + 4; const Bars::Feature& feature : bars.features)
    out[index++] = static_cast<float>(feature.values[bar]);
}

Bars make_synthetic_bars(int64_t bar_count, bool has_pattern, uint64_t seed) {
  constexpr double kStddev = 0.01;
  constexpr double kDrift = 0.004;
  constexpr double kMeanRegimeLength = 40;
  constexpr double kOvernightFraction = 0.2;  // of the variance
  Random random(seed, "market");
  Bars bars;
  double drift = has_pattern ? kDrift : 0;
  double log_price = std::log(100);
  // Weekdays, from Monday 5 January 1970.
  for (int64_t bar = 0; bar < bar_count; ++bar) {
    if (random.uniform() < 1 / kMeanRegimeLength) drift = -drift;
    bars.time.push_back((4 + bar / 5 * 7 + bar % 5) * kMicrosecondsPerDay);
    log_price += kStddev * std::sqrt(kOvernightFraction) * random.normal();
    bars.open.push_back(std::exp(log_price));
    log_price += drift + kStddev * std::sqrt(1 - kOvernightFraction) * random.normal();
    bars.close.push_back(std::exp(log_price));
  }
  return bars;
}

}  // namespace dqn
