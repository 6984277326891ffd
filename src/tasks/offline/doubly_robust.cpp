#include "tasks/offline/doubly_robust.h"

#include <ATen/TensorOperators.h>

#include <numeric>

#include "core/statistics.h"

namespace dqn {
namespace {

constexpr int64_t kFoldCount = 5;

// Returns, per step index, the fraction of nonterminal steps whose next state is logged. Terminal
// steps get that weight; otherwise only they would remain in the regression at a time limit.
std::vector<double> compute_observed_fractions(const EpisodeSample& sample) {
  std::vector<double> observed_counts;
  std::vector<double> step_counts;
  for (const Log::Episode& episode : sample.episodes) {
    step_counts.resize(std::max<size_t>(step_counts.size(), episode.row_count));
    observed_counts.resize(step_counts.size());
    for (int64_t t = 0; t < episode.row_count; ++t) {
      const bool has_next = t + 1 < episode.row_count;
      const bool is_terminal = episode.terminated && !has_next;
      if (is_terminal || std::isnan(sample.get_reward(episode.first_row + t))) continue;
      ++step_counts[t];
      observed_counts[t] += has_next ? 1 : 0;
    }
  }
  for (size_t t = 0; t < step_counts.size(); ++t)
    observed_counts[t] = step_counts[t] > 0 ? observed_counts[t] / step_counts[t] : 1;
  return observed_counts;
}

// Computes the sum of gamma^t * weight * TD error, where `weight` is an episode's cumulative
// product of importance ratios, normalized over all episodes at step t.
class SequentialCorrection {
 public:
  SequentialCorrection(int64_t horizon, int64_t episode_count)
      : active_weights_(horizon + 1), ended_weights_(horizon + 1), episode_count_(episode_count) {}

  void add_step(int64_t episode, int64_t t, double weight, double td_error) {
    terms_.push_back({episode, t, weight, td_error});
    active_weights_[t] += weight;
  }
  // From step `t` on, the episode has TD errors of 0.
  void end_episode(int64_t t, double weight) { ended_weights_[t] += weight; }

  // Returns the correction and its standard error.
  std::pair<double, double> compute_estimate(double gamma) const {
    std::vector<double> ended_sums(ended_weights_.size());
    std::partial_sum(ended_weights_.begin(), ended_weights_.end(), ended_sums.begin());
    std::vector<double> episode_sums(episode_count_);
    double squared_weights = 0;
    double squared_errors = 0;
    for (const auto& [episode, t, product, td_error] : terms_) {
      const double weight = std::pow(gamma, t) * product / (active_weights_[t] + ended_sums[t]);
      episode_sums[episode] += weight * td_error;
      squared_weights += weight * weight;
      squared_errors += td_error * td_error;
    }
    const SampleMean mean(episode_sums);
    // The few high-weight steps may all miss a rare outcome, which the pooled variance includes.
    const double pooled_variance =
        squared_weights * squared_errors / std::max<double>(std::ssize(terms_), 1);
    return {mean.value * mean.count,
            std::max(mean.standard_error * mean.count, std::sqrt(pooled_variance))};
  }

 private:
  struct Term {
    int64_t episode;
    int64_t t;
    double weight;
    double td_error;
  };

  std::vector<Term> terms_;
  std::vector<double> active_weights_;
  std::vector<double> ended_weights_;
  int64_t episode_count_;
};

}  // namespace

PolicySteps::PolicySteps(const EpisodeSample& sample, const StateFeatures& states,
                         std::vector<double> ratios)
    : sample_(sample), states_(states), features_(states.features), ratios_(std::move(ratios)) {
  const std::vector<double> observed_fractions = compute_observed_fractions(sample);
  double weight_sum = 0;
  for (const Log::Episode& episode : sample.episodes) {
    for (int64_t t = 0, row = episode.first_row; t < episode.row_count; ++t, ++row) {
      const double ratio = ratios_[row];
      if (ratio == 0 || std::isnan(sample.get_reward(row))) continue;
      const bool has_next = t + 1 < episode.row_count;
      const double fraction = has_next ? 1 : episode.terminated ? observed_fractions[t] : 0;
      steps_.push_back({std::ssize(start_states_), states.states[row],
                        has_next ? states.states[row + 1] : WeightedStep::kNoState,
                        sample.get_reward(row), ratio, ratio * fraction});
      weight_sum += ratio;
    }
    start_states_.push_back(states.states[episode.first_row]);
  }
  // Normalize to a mean weight of 1, so that the ridge and the leverage are in units of samples.
  for (WeightedStep& step : steps_) {
    step.reward_weight *= static_cast<double>(steps_.size()) / weight_sum;
    step.transition_weight *= static_cast<double>(steps_.size()) / weight_sum;
  }
  accumulate_sums();
}

void PolicySteps::accumulate_sums() {
  const Tensor start_counts = features_.new_zeros({features_.size(0)});
  for (const int64_t state : start_states_) ++data<double>(start_counts)[state];
  start_features_ = features_.t().mv(start_counts).div_(std::ssize(start_states_));
  fold_sums_.clear();
  for (int64_t fold = 0; fold < std::min(kFoldCount, std::ssize(start_states_)); ++fold) {
    fold_sums_.push_back(RegressionSums::accumulate(features_, get_fold(fold)));
    sums_ = fold == 0 ? fold_sums_[0] : sums_.add(fold_sums_[fold], 1);
  }
}

std::vector<WeightedStep> PolicySteps::get_fold(int64_t fold) const {
  std::vector<WeightedStep> steps;
  std::ranges::copy_if(steps_, std::back_inserter(steps),
                       [&](const WeightedStep& step) { return step.episode % kFoldCount == fold; });
  return steps;
}

std::vector<double> PolicySteps::limit_extrapolation() {
  const Tensor leverages =
      compute_bilinear(features_, invert_gram(sums_.reward_gram, kMinRidge), features_);
  const Tensor is_replaced = leverages.gt(kMaxLeverage);
  for (const WeightedStep& step : steps_) data<bool>(is_replaced)[step.state] = false;
  if (is_replaced.any().item<bool>()) {
    // Row 0 of the Gram matrix is the weighted sum of the features.
    const Tensor mean_features = sums_.reward_gram[0] / sums_.reward_gram[0][0];
    features_ = mean_features.where(is_replaced.unsqueeze(1), features_).contiguous();
    accumulate_sums();
  }
  return {data<double>(leverages), data<double>(leverages) + leverages.numel()};
}

CrossFit PolicySteps::cross_fit(double gamma, std::span<const double> survival,
                                double ridge) const {
  const int64_t episode_count = std::ssize(start_states_);
  const int64_t fold_count = std::ssize(fold_sums_);
  const int64_t horizon = std::ssize(survival);
  std::vector<double> start_values(episode_count);
  CrossFit fit{.episode_terms = start_values};
  SequentialCorrection sequential(horizon, episode_count);
  const auto add_episode = [&](const LinearModel& model, int64_t index) {
    const Log::Episode& episode = sample_.episodes[index];
    const int64_t step_count = sample_.log->count_steps(sample_.sources[index]);
    const auto get_value = [&](int64_t t) {
      return t < step_count ? model.get_value(states_.states[episode.first_row + t], t) : 0;
    };
    start_values[index] = get_value(0);
    // `sample_` may hold only a prefix of a long episode.
    const int64_t end =
        std::min(horizon, episode.row_count < step_count ? episode.row_count - 1 : step_count);
    double weight = 1;
    for (int64_t t = 0; t < end && (weight *= ratios_[episode.first_row + t]) > 0; ++t) {
      weight = std::min(weight, 1e100);
      const double reward = sample_.get_reward(episode.first_row + t);
      sequential.add_step(index, t, weight, reward + gamma * get_value(t + 1) - get_value(t));
    }
    sequential.end_episode(end, weight);
  };

  double squared_residuals = 0;
  for (int64_t fold = 0; fold < fold_count; ++fold) {
    const std::vector<WeightedStep> steps = get_fold(fold);
    const LinearModel model(features_, sums_.add(fold_sums_[fold], -1), start_features_, gamma,
                            survival, ridge);
    auto fitted_count = static_cast<double>(episode_count);
    for (int64_t index = fold; index < episode_count; index += fold_count, --fitted_count) {
      add_episode(model, index);
      fit.episode_terms[index] = start_values[index];
    }
    const auto residuals = model.compute_corrections(steps, /*is_held_out=*/true).residuals;
    for (size_t i = 0; i < steps.size(); ++i) {
      fit.episode_terms[steps[i].episode] += fitted_count * residuals[i];
      squared_residuals += std::pow(fitted_count * residuals[i], 2);
    }
  }
  const SampleMean start_mean(start_values);
  fit.step_error =
      std::hypot(std::sqrt(squared_residuals) / start_mean.count, start_mean.standard_error);
  const auto [correction, error] = sequential.compute_estimate(gamma);
  fit.sequential_value = start_mean.value + correction;
  fit.sequential_error = error;
  return fit;
}

}  // namespace dqn
