#include "tasks/offline/linear_model.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <numeric>

#include "tasks/offline/features.h"

namespace dqn {
namespace {

// The horizon ends where the occupancy's norm falls below this fraction of the first step's.
constexpr double kNegligibleOccupancy = 1e-6;

// The distinct source states of `steps`, so that each is multiplied only once.
struct StateSubset {
  StateSubset(const Tensor& all_features, std::span<const WeightedStep> steps)
      : rows(all_features.size(0), -1) {
    std::vector<int64_t> states;
    for (const WeightedStep& step : steps) {
      if (rows[step.state] >= 0) continue;
      rows[step.state] = std::ssize(states);
      states.push_back(step.state);
    }
    features = all_features.index_select(0, make_index_tensor(states));
  }

  std::vector<int64_t> rows;  // state -> row of `features`, or -1
  Tensor features;
};

std::span<double> get_row(const Tensor& matrix, int64_t row) {
  const int64_t width = matrix.size(1);
  return {data<double>(matrix) + row * width, static_cast<size_t>(width)};
}

double compute_dot(std::span<const double> lhs, std::span<const double> rhs) {
  return std::transform_reduce(lhs.begin(), lhs.end(), rhs.begin(), 0.0);
}

}  // namespace

RegressionSums RegressionSums::accumulate(const Tensor& features,
                                          std::span<const WeightedStep> steps) {
  const StateSubset subset(features, steps);
  const Tensor& x = subset.features;
  const Tensor reward_weights = x.new_zeros({x.size(0)});
  const Tensor weight_deficits = x.new_zeros({x.size(0)});
  const Tensor rewards = x.new_zeros({x.size(0)});
  const Tensor next_x = x.new_zeros(x.sizes());
  for (const WeightedStep& step : steps) {
    const int64_t row = subset.rows[step.state];
    data<double>(reward_weights)[row] += step.reward_weight;
    data<double>(weight_deficits)[row] += step.reward_weight - step.transition_weight;
    data<double>(rewards)[row] += step.reward_weight * step.reward;
    if (step.next_state == WeightedStep::kNoState) continue;
    const std::span<double> sum = get_row(next_x, row);
    std::ranges::transform(
        sum, get_row(features, step.next_state), sum.begin(),
        [&](double total, double next) { return total + step.transition_weight * next; });
  }
  const auto compute_gram = [](const Tensor& matrix, const Tensor& weights) {
    return matrix.t().mm(matrix * weights.unsqueeze(1));
  };
  const Tensor gram = compute_gram(x, reward_weights);
  // The reward and transition weights differ in few states, so only those are recomputed.
  const Tensor rows = weight_deficits.nonzero().squeeze(1);
  return {gram, x.t().mv(rewards),
          gram - compute_gram(x.index_select(0, rows), weight_deficits.index_select(0, rows)),
          x.t().mm(next_x)};
}

RegressionSums RegressionSums::add(const RegressionSums& other, double factor) const {
  return {reward_gram.add(other.reward_gram, factor),
          reward_moment.add(other.reward_moment, factor),
          transition_gram.add(other.transition_gram, factor),
          transition_moment.add(other.transition_moment, factor)};
}

LinearModel::LinearModel(Tensor features, const RegressionSums& sums, const Tensor& start_features,
                         double gamma, std::span<const double> survival, double ridge)
    : features_(std::move(features)) {
  reward_inverse_ = invert_gram(sums.reward_gram, ridge);
  const Tensor transition_inverse = sums.transition_gram.equal(sums.reward_gram)
                                        ? reward_inverse_
                                        : invert_gram(sums.transition_gram, ridge);
  reward_coefficients_ = reward_inverse_.mv(sums.reward_moment);
  transition_ = transition_inverse.mm(sums.transition_moment);

  // Entry t is the expected x at step t, discounted.
  std::vector<Tensor> expected_x{start_features};
  const double threshold = kNegligibleOccupancy * start_features.norm().item<double>();
  while (expected_x.size() < survival.size() && expected_x.back().norm().item<double>() > threshold)
    expected_x.push_back(transition_.t().mv(expected_x.back()).mul_(gamma));
  survival_ = survival.first(expected_x.size());

  const int64_t horizon = std::ssize(survival_);
  values_ = start_features.new_zeros({horizon + 1, start_features.size(0)});
  occupancy_ = start_features.new_zeros(start_features.sizes());
  for (int64_t t = horizon - 1; t >= 0; --t) {
    values_[t].copy_(reward_coefficients_.addmv(transition_, values_[t + 1], survival[t], gamma));
    occupancy_.add_(expected_x[t], survival[t]);
  }
  reward_dual_ = reward_inverse_.mv(occupancy_);
  transition_dual_ =
      transition_inverse.mm(at::stack(expected_x, 1)).mm(values_.slice(0, 1)).mul_(gamma);
}

double LinearModel::get_value(int64_t state, int64_t t) const {
  if (t >= std::ssize(survival_)) return 0;
  return compute_dot(get_row(features_, state), get_row(values_, t)) / survival_[t];
}

LinearModel::Corrections LinearModel::compute_corrections(std::span<const WeightedStep> steps,
                                                          bool is_held_out) const {
  const StateSubset subset(features_, steps);
  const Tensor& x = subset.features;
  const Tensor weights = x.mv(reward_dual_);
  const Tensor rewards = x.mv(reward_coefficients_);
  const Tensor duals = x.mm(transition_dual_);
  const Tensor expected_effects = x.mm(transition_).mul_(duals).sum(1);
  const Tensor leverages =
      is_held_out ? compute_bilinear(x, reward_inverse_, x) : x.new_zeros({x.size(0)});
  Corrections corrections;
  for (const WeightedStep& step : steps) {
    const int64_t row = subset.rows[step.state];
    const double shrinkage = 1 / (1 + step.reward_weight * data<double>(leverages)[row]);
    const double weight = shrinkage * step.reward_weight * data<double>(weights)[row];
    const bool has_next = step.next_state != WeightedStep::kNoState;
    const double effect =
        has_next ? compute_dot(get_row(duals, row), get_row(features_, step.next_state)) : 0;
    corrections.weights.push_back(weight);
    corrections.residuals.push_back(weight * (step.reward - data<double>(rewards)[row]) +
                                    shrinkage * step.transition_weight *
                                        (effect - data<double>(expected_effects)[row]));
  }
  return corrections;
}

}  // namespace dqn
