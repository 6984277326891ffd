#pragma once

#include "tasks/offline/episode_sample.h"
#include "tasks/offline/features.h"
#include "tasks/offline/linear_model.h"

namespace dqn {

// Two doubly robust estimates of one policy's discounted return, from the same model.
struct CrossFit {
  // With marginalized importance weights (Kallus and Uehara, 2020): the mean of `episode_terms`.
  std::vector<double> episode_terms;
  // Standard error of that mean if steps are independent, as with a Markov observation.
  double step_error = 0;
  // With self-normalized products of importance weights (Jiang and Li, 2016; Thomas and Brunskill,
  // 2016). It has higher variance, but does not assume a Markov observation.
  double sequential_value = 0;
  double sequential_error = 0;
};

// The steps of `sample` with a nonzero importance ratio under one target policy.
class PolicySteps {
 public:
  // `ratios[row]` is the logged action's probability under the target policy divided by that under
  // the logging policy. `sample` and `states` must outlive this object.
  PolicySteps(const EpisodeSample& sample, const StateFeatures& states, std::vector<double> ratios);

  [[nodiscard]] std::span<const WeightedStep> get_steps() const { return steps_; }
  [[nodiscard]] std::span<const int64_t> get_start_states() const { return start_states_; }

  // Returns each state's leverage: about 1 / n with n similar steps. States above kMaxLeverage are
  // less certain than one sample and get the mean features, because extrapolation can diverge.
  std::vector<double> limit_extrapolation();
  static constexpr double kMaxLeverage = 2;

  // Fits a model on all folds.
  [[nodiscard]] LinearModel fit_model(double gamma, std::span<const double> survival) const {
    return {features_, sums_, start_features_, gamma, survival, kMinRidge};
  }
  // Corrects each episode with a model fitted on the other folds.
  [[nodiscard]] CrossFit cross_fit(double gamma, std::span<const double> survival,
                                   double ridge) const;

 private:
  void accumulate_sums();
  [[nodiscard]] std::vector<WeightedStep> get_fold(int64_t fold) const;

  const EpisodeSample& sample_;
  const StateFeatures& states_;
  Tensor features_;
  std::vector<double> ratios_;
  std::vector<WeightedStep> steps_;  // sorted by episode
  std::vector<int64_t> start_states_;
  Tensor start_features_;
  std::vector<RegressionSums> fold_sums_;
  RegressionSums sums_;  // over all folds
};

}  // namespace dqn
