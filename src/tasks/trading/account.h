#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "core/state.h"
#include "tasks/trading/bars.h"
#include "tasks/trading/config.h"

namespace dqn {

enum Order : uint8_t { kHold, kBuy, kSell };
constexpr std::array<std::string_view, 3> kOrderNames{"Hold", "Buy", "Sell"};
constexpr std::array<std::string_view, 3> kPositionNames{"short", "flat", "long"};  // position + 1

// Cash and shares, with an initial equity of 1. An order moves the position one step along short,
// flat, long. A position is always opened with the whole equity.
class Account {
 public:
  explicit Account(const TradingConfig& config)
      : fee_(config.fee), slippage_(config.slippage), allows_short_(config.shorting) {}

  struct Fill {
    double price = 0;  // after slippage
    double fee = 0;
  };

  [[nodiscard]] bool is_order_allowed(int64_t order) const {
    return order == kHold ||
           (order == kBuy ? get_position() < 1 : get_position() > (allows_short_ ? -1 : 0));
  }

  // Fills at the open of `decision_bar` + 1, or at its close if there are no open prices.
  Fill fill_order(int64_t order, const Bars& bars, int64_t decision_bar) {
    if (order == kHold) return {};
    const double quoted_price = (bars.open.empty() ? bars.close : bars.open)[decision_bar + 1];
    const double price = quoted_price * (order == kBuy ? 1 + slippage_ : 1 - slippage_);
    if (get_position() != 0) {
      const double fee = fee_ * std::abs(shares_) * price;
      cash_ = std::max(compute_equity(price) - fee, kEquityFloor * compute_equity(price));
      shares_ = 0;
      return {price, fee};
    }
    const double fee = fee_ * cash_;
    shares_ = order == kBuy ? (cash_ - fee) / price : -cash_ / price;
    cash_ = order == kBuy ? 0 : 2 * cash_ - fee;
    return {price, fee};
  }

  [[nodiscard]] int get_position() const { return shares_ > 0 ? 1 : shares_ < 0 ? -1 : 0; }
  // Clamped to a positive floor, so that its logarithm is finite.
  [[nodiscard]] double compute_equity(double price) const {
    return std::max(cash_ + shares_ * price, kEquityFloor * cash_ / 2);
  }

  struct StepResult {
    Fill fill;
    int position = 0;  // after the fill
    double equity = 0;
    bool is_liquidated = false;
  };
  // Fills the order and marks the account to the next close. A short position that loses all
  // equity is liquidated at the floor.
  StepResult step(int64_t order, const Bars& bars, int64_t decision_bar) {
    const double close = bars.close[decision_bar + 1];
    StepResult result{fill_order(order, bars, decision_bar), get_position(), compute_equity(close)};
    result.is_liquidated = shares_ < 0 && result.equity <= kEquityFloor * cash_ / 2;
    if (!result.is_liquidated) return result;
    cash_ = result.equity;
    shares_ = 0;
    return result;
  }

  // Writes whether each of Hold, Buy and Sell is allowed.
  template <class Flag>
  void write_mask(Flag* mask) const {
    for (const Order order : {kHold, kBuy, kSell}) mask[order] = is_order_allowed(order);
  }

  void visit(StateVisitor& state) {
    state.value("cash", cash_);
    state.value("shares", shares_);
  }

 private:
  // The equity floor, as a fraction of the equity with which the position was opened.
  static constexpr double kEquityFloor = 1e-4;

  double fee_;
  double slippage_;
  bool allows_short_;
  double cash_ = 1;
  double shares_ = 0;
};

}  // namespace dqn
