#include "tasks/trading/task.h"

#include <fmt/format.h>

#include "core/error.h"
#include "report/run_files.h"
#include "tasks/trading/decisions.h"
#include "tasks/trading/environment.h"
#include "tasks/trading/evaluation.h"
#include "tasks/trading/price_file.h"

namespace dqn {
namespace {

class BacktestScorer final : public Scoring {
 public:
  BacktestScorer(std::shared_ptr<const Market> market, TradingConfig config)
      : market_(std::move(market)), config_(std::move(config)) {}

  ValidationResult run_validation(QFunction& policy, const Backend& backend) const override {
    const double log_return =
        compute_decisions(policy, backend, config_, market_, market_->validation).log_return;
    return {log_return, log_return};
  }

  Score test_policy(QFunction& policy, const Backend& backend,
                    const std::filesystem::path& directory) const override {
    return write_backtests(directory, policy, backend, config_, market_);
  }

  BatchMaker get_demo_env_factory() const override {
    return make_period_env_factory(market_, config_, market_->validation);
  }

 private:
  std::shared_ptr<const Market> market_;
  TradingConfig config_;
};

class TradingTaskKind final : public TaskKind {
 public:
  const Info& info() const override { return info_; }

  void check_config(const Config& run_config) const override {
    const TradingConfig config(run_config);
    if (!config.prices.empty() && run_config.env.name != info_.name)
      throw InputError(fmt::format("prices is for env trading, not for {:?}", run_config.env.name));
    if (!config.features.empty() && config.prices.empty())
      throw InputError("features names columns of a price file; give one with --prices");
    if (!config.features.empty() && !run_config.learner.network.normalize)
      throw InputError("features need normalize, which scales them by the training period");
  }

  Task open(const Config& run_config, const WarningCallback& on_warning,
            const Spec* /*trained_spec*/,
            const std::optional<Baseline>& /*baseline*/) const override {
    const TradingConfig config(run_config);
    const auto market = std::make_shared<const Market>(config, /*should_split=*/true, on_warning);
    return {make_period_env_factory(market, config, market->train, config.trading_episode),
            std::make_shared<BacktestScorer>(market, config)};
  }

  void print_data(const Config& config, const std::function<void(const std::string&)>& write,
                  const WarningCallback& on_warning) const override {
    const PriceFile file = read_prices(TradingConfig(config));
    std::ranges::for_each(file.skip_messages, on_warning);
    file.bars.write_csv(write);
  }

  TestReport evaluate(const TestRequest& request, const TrainedPolicy& policy) const override {
    return evaluate_trading(request, policy);
  }

  BatchMaker make_test_episodes(const TestRequest& request) const override {
    const TradingConfig config(request.config);
    const auto market = std::make_shared<const Market>(
        config, /*should_split=*/!request.uses_other_data, request.notice);
    return make_period_env_factory(market, config, market->test);
  }

  std::optional<bool> beats_baseline(const Json& summary) const override {
    const Json::json_pointer pointer("/trading/test/beats_luck");
    return summary.contains(pointer) ? std::optional(summary[pointer].get<bool>()) : std::nullopt;
  }

  Json read_page_data(const std::filesystem::path& directory) const override {
    return {{"backtest", report::read_json_object(directory / kBacktestFile).second}};
  }

 private:
  Info info_{.name = "trading",
             .data_option = "prices",
             .data_help = "Print a price file as it is read",
             .result_files = {kTradesFile, kBacktestFile},
             .baseline = "timing of its trades",
             .likely_cause = "The prices may hold no pattern that pays its costs."};
};

}  // namespace

const TaskKind& get_trading_task() {
  static const TradingTaskKind kind;
  return kind;
}

}  // namespace dqn
