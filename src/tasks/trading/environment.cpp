#include "tasks/trading/environment.h"

#include <fmt/format.h>

#include "tasks/trading/account.h"

namespace dqn {
namespace {

class TradingEnvironment final : public Environment {
 public:
  TradingEnvironment(std::shared_ptr<const Market> market, const TradingConfig& config,
                     Period period, int64_t step_count)
      : market_(std::move(market)),
        period_(period),
        step_count_(std::min(step_count, period.step_count())),
        initial_account_(config),
        account_(config),
        fingerprint_(market_->fingerprint) {}

  Spec spec() const override {
    Spec spec{.shape = {market_->observation_size()},
              .actions = kOrderNames.size(),
              .time_limit = step_count_,
              .masked = true,
              .action_names = {kOrderNames.begin(), kOrderNames.end()},
              .reward_scale = market_->rms_return};
    for (int64_t lag = market_->window - 1; lag > 0; --lag)
      spec.fields.push_back({fmt::format("return, {} back", lag)});
    for (const char* name : {"last return", "trend", "volatility", "place in range", "position"})
      spec.fields.push_back({name});
    for (const Bars::Feature& feature : market_->bars.features)
      spec.fields.push_back({feature.name});
    return spec;
  }

  void reset(uint64_t seed, Observation out) override {
    const int64_t start_count = period_.step_count() - step_count_ + 1;
    bar_ = period_.first_bar + Random(seed, "start").uniform_int(start_count);
    account_ = initial_account_;
    write_observation(out);
  }

  Outcome step(int64_t action, Observation out) override {
    const Bars& bars = market_->bars;
    if (!account_.is_order_allowed(action))
      throw std::logic_error(
          fmt::format("illegal order {} at position {}", action, account_.get_position()));
    const double previous_equity = account_.compute_equity(bars.close[bar_]);
    const Account::StepResult result = account_.step(action, bars, bar_++);
    write_observation(out);
    return {.reward = std::log(result.equity / previous_equity),
            .terminated = result.is_liquidated,
            .truncated = bar_ == period_.last_bar};
  }

  bool visit(StateVisitor& state) override {
    state.value("prices", fingerprint_);
    if (fingerprint_ != market_->fingerprint) {
      throw std::runtime_error(
          "the run was trained on other prices: the file has changed before the test period");
    }
    state.visit_indices("bar", {&bar_, 1}, period_.first_bar, period_.last_bar);
    state.visit_component("account", account_);
    return true;
  }

  std::string render() const override {
    const double close = market_->bars.close[bar_];
    return fmt::format(
        "{}  close {:<10.6g} {:<5}  equity {:.4f}\n", market_->bars.format_time(bar_), close,
        kPositionNames.at(1 + account_.get_position()), account_.compute_equity(close));
  }

 private:
  void write_observation(Observation out) const {
    market_->write_observation(bar_, account_.get_position(), out.values());
    account_.write_mask(out.mask.data());
  }

  std::shared_ptr<const Market> market_;
  Period period_;
  int64_t step_count_;
  Account initial_account_;
  Account account_;
  int64_t bar_ = 0;
  uint64_t fingerprint_;
};

}  // namespace

BatchMaker make_period_env_factory(const std::shared_ptr<const Market>& market,
                                   const TradingConfig& config, const Period& period,
                                   int64_t max_step_count) {
  return in_series(
      [=] { return std::make_unique<TradingEnvironment>(market, config, period, max_step_count); });
}

}  // namespace dqn
