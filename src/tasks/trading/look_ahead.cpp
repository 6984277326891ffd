#include "tasks/trading/look_ahead.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_solve.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>

#include "core/error.h"
#include "ops/tensor.h"

namespace dqn {
namespace {

constexpr int64_t kMaxTestedBars = 4000;
constexpr int64_t kMaxLag = 32;
// Share of the residual variance that future returns must explain. Valid signals are far below it.
constexpr double kLeakThreshold = 0.95;

// The residual sum of squares of the least-squares fit of `y` on `x`, [rows, columns].
double compute_residual_sum(const Tensor& x, const Tensor& y) {
  const Tensor centered_x = x - x.mean(0);
  const Tensor centered_y = y - y.mean();
  const Tensor gram = centered_x.t().mm(centered_x);
  gram.diagonal().mul_(1 + 1e-10).add_(1e-100);
  const Tensor coefficients = at::linalg_solve(gram, centered_x.t().mv(centered_y));
  return (centered_y - centered_x.mv(coefficients)).square().sum().item<double>();
}

// Tests features against the log returns within `max_lag_` bars before and after each bar.
class LookAheadDetector {
 public:
  LookAheadDetector(const Bars& bars, int64_t last_bar)
      : bars_(bars),
        max_lag_(std::min(kMaxLag, last_bar / 16)),
        row_count_(std::min(last_bar + 1 - 2 * max_lag_, kMaxTestedBars)),
        first_bar_(last_bar + 1 - max_lag_ - row_count_) {
    std::vector<Tensor> returns;
    for (int64_t lag = 1 - max_lag_; lag <= max_lag_; ++lag)
      returns.push_back((read_shifted(bars.close, lag) / read_shifted(bars.close, lag - 1)).log());
    if (max_lag_ > 0) returns_ = at::stack(returns, 1);
  }

  // Returns a description of the leak in `column`, or an empty string.
  std::string detect_leak(const std::vector<double>& column) const {
    if (max_lag_ < 2) return {};
    const Tensor feature = read_shifted(column, 0);
    const Tensor close = read_shifted(bars_.close, 0);
    for (const auto& [name, prices] : {std::pair{"open", &bars_.open},
                                       {"high", &bars_.high},
                                       {"low", &bars_.low},
                                       {"close", &bars_.close},
                                       {"volume", &bars_.volume}}) {
      if (!prices->empty() && feature.equal(read_shifted(*prices, 1)) &&
          !feature.equal(read_shifted(*prices, 0)) && !feature.equal(close))
        return fmt::format("it is the next bar's {}", name);
    }
    // The feature may be a return, a price difference or a price.
    for (const Tensor& y : {feature, feature / close, (feature / close).log()}) {
      const double past_residual = compute_residual_sum(returns_.narrow(1, 0, max_lag_), y);
      if (past_residual > 1e-6 * y.var().item<double>() * static_cast<double>(row_count_) &&
          past_residual > 1e-20 &&
          compute_residual_sum(returns_, y) < (1 - kLeakThreshold) * past_residual)
        return "it can be computed from the closes of later bars";
    }
    // Tests for a class label whose maximum value marks a price rise.
    const Tensor is_high = feature.eq(feature.max());
    for (int64_t offset = 1; offset <= max_lag_; ++offset) {
      const Tensor rises = read_shifted(bars_.close, offset).gt(close);
      const auto rise_count = rises.sum().item<int64_t>();
      const int64_t minority_count = std::min(rise_count, row_count_ - rise_count);
      const auto mismatch_count = is_high.ne(rises).sum().item<int64_t>();
      if (minority_count >= 15 &&
          50 * std::min(mismatch_count, row_count_ - mismatch_count) <= minority_count)
        return fmt::format("it encodes whether the close is higher {} bars later", offset);
    }
    return {};
  }

 private:
  Tensor read_shifted(const std::vector<double>& column, int64_t offset) const {
    Tensor values = make_host_tensor({row_count_}, at::kDouble);
    std::copy_n(column.begin() + first_bar_ + offset, row_count_, data<double>(values));
    return values;
  }

  const Bars& bars_;
  int64_t max_lag_;
  int64_t row_count_;
  int64_t first_bar_;
  Tensor returns_;  // [row_count_, 2 * max_lag_], past returns first
};

}  // namespace

void check_no_look_ahead(const Bars& bars, int64_t last_bar) {
  if (bars.features.empty()) return;
  const LookAheadDetector detector(bars, last_bar);
  for (const auto& [name, values] : bars.features) {
    const std::string leak = detector.detect_leak(values);
    if (leak.empty()) continue;
    throw InputError(fmt::format(
        "the feature {:?} leaks future data: {}. A row may hold only values known at its close",
        name, leak));
  }
}

}  // namespace dqn
