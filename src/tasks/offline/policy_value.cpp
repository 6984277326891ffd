#include "tasks/offline/policy_value.h"

#include <algorithm>
#include <cmath>

#include "tasks/offline/doubly_robust.h"

namespace dqn {
namespace {

constexpr int64_t kMaxHorizon = 5000;
constexpr double kNegligibleWeight = 1e-4;  // discount weight of a reward in the return
// See StateFeatures. Lower than for the test, because validation runs once per checkpoint.
constexpr int64_t kMaxValidationIndicators = 300;
constexpr int64_t kMaxTestIndicators = 750;
constexpr double kMaxUncoveredFraction = 0.05;
constexpr double kMaxDiscrepancy = 3;  // between two estimates of one value, in standard errors

// Returns the range of logged rewards, including the 0 that follows termination.
Range compute_reward_range(const Log& log) {
  Range rewards;
  for (const double reward : log.rewards) {
    if (!std::isnan(reward)) rewards.include(reward);
  }
  if (std::ranges::any_of(log.episodes, &Log::Episode::terminated)) rewards.include(0);
  return rewards;
}

Range compute_return_range(const Range& rewards, double gamma, std::span<const double> survival) {
  double discounted_length = 0;
  for (size_t t = survival.size(); t-- > 0;)
    discounted_length = survival[t] + gamma * discounted_length;
  return {rewards.low * discounted_length, rewards.high * discounted_length};
}

std::vector<double> compute_returns(const Log& log, std::span<const Log::Episode> episodes,
                                    double gamma) {
  std::vector<double> returns;
  for (const Log::Episode& episode : episodes) {
    double& sum = returns.emplace_back();
    for (int64_t t = log.count_steps(episode); t-- > 0;)
      sum = log.rewards[episode.first_row + t] + gamma * sum;
  }
  return returns;
}

// A linear model fitted on all steps that match a greedy policy, with its coverage diagnostics.
class GreedyFit {
 public:
  GreedyFit(QFunction& policy, const EpisodeSample& sample, double gamma,
            std::span<const double> survival, int64_t max_indicators)
      : states(policy, sample.observations, sample.masks, max_indicators),
        actions(choose_actions(policy, sample)),
        steps(sample, states, compute_ratios(sample)),
        rewards(compute_reward_range(*sample.log)),
        return_range(compute_return_range(rewards, gamma, survival)) {
    if (steps.get_steps().empty()) return;
    const std::vector<double> leverage = steps.limit_extrapolation();
    const LinearModel model = steps.fit_model(gamma, survival);
    const auto [weights, residuals] =
        model.compute_corrections(steps.get_steps(), /*is_held_out=*/false);
    estimate_value(model, residuals, leverage);
    const double length = std::max(model.get_discounted_length(), 1.0);
    const auto [unknown_fraction, sample_size] =
        measure_coverage(sample, weights, leverage, length);
    // An estimate from n steps also misses events of probability 1 / n.
    uncovered_fraction = std::min(unknown_fraction + 1 / sample_size, 1.0);
    const double mean_reward = std::clamp(value / length, rewards.low, rewards.high);
    unknown_loss = (mean_reward - rewards.low) * length * unknown_fraction;
    rare_loss = (mean_reward - rewards.low) * length / sample_size;
    rare_gain = (rewards.high - mean_reward) * length / sample_size;
    const auto sum_squares = [](std::span<const double> values) {
      return std::transform_reduce(values.begin(), values.end(), values.begin(), 0.0);
    };
    // Assume that an uncovered step errs by the larger of the TD error and the reward scale.
    const double td_error = std::sqrt(sum_squares(residuals) / sum_squares(weights));
    uncovered_margin =
        unknown_fraction * length * std::max(policy.value_normalization().scale, td_error);
  }

  bool is_uncovered() const { return !(uncovered_fraction <= kMaxUncoveredFraction); }

  bool is_reliable(double estimate, double standard_error) const {
    const double tolerance =
        1e-3 * std::max(std::abs(return_range.low), std::abs(return_range.high));
    return !is_uncovered() && 4 * standard_error <= return_range.width() + tolerance &&
           estimate + 2 * standard_error + tolerance >= return_range.low &&
           estimate - 2 * standard_error - tolerance <= return_range.high;
  }

  StateFeatures states;
  std::vector<int64_t> actions;
  PolicySteps steps;
  Range rewards;
  Range return_range;
  double value = NAN;
  double error = 0;
  double uncovered_fraction = 1;
  double uncovered_margin = 0;  // bound on the value's error from steps in unknown states
  // The effect on the value of one more step with the log's lowest or highest reward.
  double rare_loss = 0;
  double rare_gain = 0;
  double unknown_loss = 0;  // the value lost if each step in an unknown state had the lowest reward

 private:
  static std::vector<int64_t> choose_actions(QFunction& policy, const EpisodeSample& sample) {
    const Tensor values = policy.compute_normalized_values(sample.observations, nullptr);
    const Tensor greedy_actions = sample.apply_masks(values).argmax(1);
    return {data<int64_t>(greedy_actions), data<int64_t>(greedy_actions) + greedy_actions.numel()};
  }

  std::vector<double> compute_ratios(const EpisodeSample& sample) const {
    const Log& log = *sample.log;
    std::vector<double> ratios(sample.size());
    for (int64_t row = 0; row < sample.size(); ++row) {
      if (sample.get_action(row) != actions[row] || std::isnan(sample.get_reward(row))) continue;
      const double coverage = std::max(sample.get_coverage(row, actions[row]), kMinCoverage);
      ratios[row] = log.propensities.empty() ? static_cast<double>(log.spec.actions) / coverage
                                             : 1.0 / log.propensities[sample.positions[row].row];
    }
    return ratios;
  }

  // In-sample residuals underestimate the variance by a factor of 1 - leverage.
  void estimate_value(const LinearModel& model, std::span<const double> residuals,
                      std::span<const double> leverage) {
    std::vector<double> start_values;
    for (const int64_t state : steps.get_start_states())
      start_values.push_back(model.get_value(state, 0));
    value = compute_mean(start_values);
    double variance = std::pow(SampleMean(start_values).standard_error, 2);
    for (size_t i = 0; const WeightedStep& step : steps.get_steps())
      variance += std::pow(residuals[i++], 2) /
                  std::max(1 - step.reward_weight * leverage[step.state], 0.1);
    error = std::sqrt(variance);
  }

  // Returns the fraction of the policy's steps in unknown states (coverage below kMinCoverage, or
  // leverage above kMaxLeverage), and the effective sample size.
  std::pair<double, double> measure_coverage(const EpisodeSample& sample,
                                             std::span<const double> weights,
                                             std::span<const double> leverage,
                                             double length) const {
    std::vector<double> is_unknown(leverage.size());
    for (int64_t row = 0; row < sample.size(); ++row) {
      const int64_t state = states.states[row];
      is_unknown[state] = leverage[state] > PolicySteps::kMaxLeverage ||
                          sample.get_coverage(row, actions[row]) < kMinCoverage;
    }
    const std::span start_states = steps.get_start_states();
    double unknown_starts = 0;
    for (const int64_t state : start_states) unknown_starts += is_unknown[state];
    double weight_sum = 0;
    double squared_weights = 0;
    double unknown_weight = 0;
    for (size_t i = 0; const WeightedStep& step : steps.get_steps()) {
      const double weight = std::max(weights[i++], 0.0);
      weight_sum += weight;
      squared_weights += weight * weight;
      if (step.next_state != WeightedStep::kNoState)
        unknown_weight += weight * is_unknown[step.next_state];
    }
    if (!(weight_sum > 0) || !std::isfinite(squared_weights)) return {1, 1};
    return {unknown_starts / static_cast<double>(start_states.size()) / length +
                unknown_weight / weight_sum,
            weight_sum * weight_sum / squared_weights};
  }
};

double get_standard_error(const CrossFit& fit) {
  return std::max(SampleMean(fit.episode_terms).standard_error, fit.step_error);
}

// A fold's model can be inaccurate in states that only its held-out episodes visit, so the ridge
// is increased until cross-fitting adds little variance.
CrossFit cross_fit_with_adaptive_ridge(const GreedyFit& greedy, double gamma,
                                       std::span<const double> survival) {
  constexpr double kMaxErrorRatio = 1.3;
  constexpr double kMaxRidge = 64;
  for (double ridge = kMinRidge;; ridge *= 4) {
    CrossFit fit = greedy.steps.cross_fit(gamma, survival, ridge);
    if (fit.step_error <= kMaxErrorRatio * greedy.error || ridge >= kMaxRidge) return fit;
  }
}

// Returns 0 if the two estimates agree, else the distance from the marginalized one to the far end
// of the sequential one's interval. For the logging policy, the latter is the mean logged return.
double measure_model_error(const CrossFit& fit) {
  const double discrepancy = std::abs(fit.sequential_value - compute_mean(fit.episode_terms));
  const double error = std::max(fit.sequential_error, get_standard_error(fit));
  return discrepancy > kMaxDiscrepancy * error ? discrepancy + 2 * fit.sequential_error : 0;
}

// Returns the mean gain and its variance. `terms` and `returns` are paired by episode. The logged
// value needs no fit, so it uses `all_returns` if consistent, with `returns` as a control variate.
std::pair<double, double> estimate_gain(std::span<const double> terms,
                                        std::span<const double> returns,
                                        std::span<const double> all_returns) {
  const SampleMean paired_mean(returns);
  const SampleMean overall(all_returns);
  const SampleMean difference(subtract_pairs(terms, returns));
  const double mean_shift = paired_mean.value - overall.value;
  const double difference_variance = difference.standard_error * difference.standard_error;
  const double error = paired_mean.standard_error;
  if (error == 0 || std::abs(mean_shift) > kMaxDiscrepancy * error)
    return {difference.value, difference_variance};
  // The regression of the difference on the return, from var(a + b) = var(a) + var(b) + 2 cov.
  const double variance = error * error;
  const double covariance =
      (std::pow(SampleMean(terms).standard_error, 2) - difference_variance - variance) / 2;
  const double slope = std::clamp(covariance / variance, -1.0, 0.0);
  const double residual = difference_variance - 2 * slope * covariance + slope * slope * variance;
  return {difference.value - slope * mean_shift,
          std::max(residual, 0.0) + std::pow(slope * overall.standard_error, 2)};
}

}  // namespace

std::vector<double> compute_survival(const Log& log, double gamma) {
  std::vector<double> terminated(kMaxHorizon + 1);
  std::vector<double> truncated(kMaxHorizon + 1);
  for (const Log::Episode& episode : log.episodes) {
    const int64_t length = std::min(log.count_steps(episode), kMaxHorizon);
    if (!log.is_unordered) ++(episode.terminated ? terminated : truncated)[length];
  }
  std::vector<double> probabilities;
  auto at_risk_count = static_cast<double>(log.episodes.size());
  double probability = 1;
  while (std::ssize(probabilities) < kMaxHorizon &&
         probability * std::pow(gamma, probabilities.size()) > kNegligibleWeight) {
    probabilities.push_back(probability);
    at_risk_count -= terminated[probabilities.size()];
    if (at_risk_count > 0) probability *= 1 - truncated[probabilities.size()] / at_risk_count;
    at_risk_count -= truncated[probabilities.size()];
  }
  return probabilities;
}

ValidationScore validate_policy(QFunction& policy, const EpisodeSample& sample, double gamma,
                                std::span<const double> survival) {
  const at::NoGradGuard no_grad;
  const GreedyFit fit(policy, sample, gamma, survival, kMaxValidationIndicators);
  const double min_score =
      fit.return_range.low - fit.return_range.width() - std::abs(fit.return_range.low);
  // Among policies without a reliable estimate, prefer the lowest uncovered_fraction.
  if (!fit.is_reliable(fit.value, fit.error))
    return {min_score - (std::abs(min_score) + 1) * fit.uncovered_fraction, false};
  return {std::max(std::min(fit.value, fit.return_range.high) -
                       std::hypot(fit.error, fit.rare_loss) - fit.uncovered_margin,
                   fit.return_range.low),
          true};
}

PolicyComparison compare_with_log(QFunction& policy, const EpisodeSample& sample,
                                  const LogSubset& subset, double gamma,
                                  std::span<const double> survival) {
  const at::NoGradGuard no_grad;
  const Log& log = *sample.log;
  const GreedyFit greedy(policy, sample, gamma, survival, kMaxTestIndicators);
  const CrossFit logged_fit =
      PolicySteps(sample, greedy.states, std::vector<double>(sample.size(), 1))
          .cross_fit(gamma, survival, kMinRidge);
  // Unordered transitions have no episode returns, so the logging policy's value is estimated too.
  const auto get_returns = [&](std::span<const Log::Episode> episodes) {
    return log.is_unordered ? logged_fit.episode_terms : compute_returns(log, episodes, gamma);
  };
  PolicyComparison result{
      .logged_value = SampleMean(get_returns(subset.episodes)).compute_interval(),
      .uncovered_fraction = greedy.uncovered_fraction,
      .is_uncovered = greedy.is_uncovered(),
      .match_count = std::ssize(greedy.steps.get_steps()),
      .actions = greedy.actions};
  if (greedy.is_uncovered()) return result;

  const CrossFit fit = cross_fit_with_adaptive_ridge(greedy, gamma, survival);
  const SampleMean value(fit.episode_terms);
  const double error = get_standard_error(fit);
  if (value.count < 2 || !greedy.is_reliable(value.value, error)) return result;
  if (!log.is_unordered)
    result.model_error = measure_model_error(fit) + measure_model_error(logged_fit);
  const auto [gain, gain_variance] =
      estimate_gain(fit.episode_terms, get_returns(sample.sources),
                    get_returns(log.is_dated ? sample.sources : log.episodes));
  // `tail` bounds the value beyond a horizon truncated by the discount. `margin` also covers the
  // ridge's small bias, which matters in a noise-free log.
  const double last_weight = survival.back() * std::pow(gamma, survival.size());
  const double tail =
      last_weight <= kNegligibleWeight ? 2 * last_weight * std::abs(value.value) : 0;
  const double margin = result.model_error + tail + kNegligibleWeight * greedy.return_range.width();
  result.episode_terms = fit.episode_terms;
  const double variance = value.standard_error * value.standard_error;
  result.uncertainty = {error * error - variance, greedy.rare_loss, greedy.rare_gain,
                        std::max(greedy.unknown_loss, greedy.uncovered_margin) + margin,
                        greedy.uncovered_margin + margin};
  Estimate& interval =
      result.value.emplace(result.uncertainty.make_interval(value.value, variance, value.count));
  for (double* bound : {&interval.value, &interval.low, &interval.high})
    *bound = std::clamp(*bound, greedy.return_range.low, greedy.return_range.high);
  result.gain = result.uncertainty.make_interval(gain, gain_variance, value.count);
  return result;
}

Estimate ValueUncertainty::make_interval(double estimate, double variance,
                                         double episode_count) const {
  const double quantile = compute_t_quantile(episode_count);
  const double standard_error = std::sqrt(variance + extra_variance);
  return {estimate, estimate - quantile * std::hypot(standard_error, rare_loss) - low_margin,
          estimate + quantile * std::hypot(standard_error, rare_gain) + high_margin};
}

std::optional<Estimate> estimate_difference(const PolicyComparison& first,
                                            const PolicyComparison& second) {
  if (!first.value || !second.value) return std::nullopt;
  const SampleMean difference(subtract_pairs(first.episode_terms, second.episode_terms));
  const ValueUncertainty& lhs = first.uncertainty;
  const ValueUncertainty& rhs = second.uncertainty;
  const ValueUncertainty uncertainty{
      lhs.extra_variance + rhs.extra_variance, std::hypot(lhs.rare_loss, rhs.rare_gain),
      std::hypot(lhs.rare_gain, rhs.rare_loss), lhs.low_margin + rhs.high_margin,
      lhs.high_margin + rhs.low_margin};
  return uncertainty.make_interval(difference.value, std::pow(difference.standard_error, 2),
                                   difference.count);
}

}  // namespace dqn
