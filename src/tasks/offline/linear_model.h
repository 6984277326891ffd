#pragma once

#include <span>

#include "ops/tensor.h"

// Fitted Q evaluation (Le, Voloshin and Yue, 2019) with linear regression, in double precision.
// `features` is [states, d] throughout, and its column 0 is the constant 1.
namespace dqn {

// A step whose logged action is the evaluated policy's action.
struct WeightedStep {
  static constexpr int64_t kNoState = -1;

  int64_t episode = 0;
  int64_t state = 0;
  int64_t next_state = kNoState;  // kNoState if terminal or not logged
  double reward = 0;
  // The importance weights in the regressions of the reward and of the next state's features.
  double reward_weight = 0;
  double transition_weight = 0;
};

// The sufficient statistics of both regressions. With x and x' the features before and after a
// step, they are weighted sums of x x^T, x r, x x^T and x x'^T.
struct RegressionSums {
  static RegressionSums accumulate(const Tensor& features, std::span<const WeightedStep> steps);
  // Returns *this + factor * other.
  [[nodiscard]] RegressionSums add(const RegressionSums& other, double factor) const;

  Tensor reward_gram;
  Tensor reward_moment;
  Tensor transition_gram;
  Tensor transition_moment;
};

// With a smaller ridge, the value iteration can diverge along rarely active features.
constexpr double kMinRidge = 1;

// With the regressions r = x theta and x' = x P, the value at step t is x v_t, where
//   v_t = survival_t theta + gamma P v_(t+1).
class LinearModel {
 public:
  // `start_features`: mean over initial states. `survival`: see compute_survival. `ridge`: samples.
  LinearModel(Tensor features, const RegressionSums& sums, const Tensor& start_features,
              double gamma, std::span<const double> survival, double ridge);

  // Returns the discounted return from step `t`, given that the episode is not truncated before it.
  [[nodiscard]] double get_value(int64_t state, int64_t t) const;
  // Returns the expected discounted number of steps.
  [[nodiscard]] double get_discounted_length() const { return occupancy_[0].item<double>(); }

  struct Corrections {
    // The marginalized importance weight of each step (Uehara, Huang and Jiang, 2020). Over the
    // fitted steps, they sum to the discounted length.
    std::vector<double> weights;
    // The weighted Bellman residual of each step: its first-order effect on the value.
    std::vector<double> residuals;
  };
  // If `is_held_out`, each step gets the weight that it would have if added to the fit:
  // 1 / (n + 1) in a state with n fitted steps, which is bounded for n = 0.
  [[nodiscard]] Corrections compute_corrections(std::span<const WeightedStep> steps,
                                                bool is_held_out) const;

 private:
  Tensor features_;
  std::span<const double> survival_;
  Tensor reward_inverse_;       // inverse of the regularized reward Gram matrix
  Tensor reward_coefficients_;  // theta
  Tensor transition_;           // P
  Tensor values_;               // [horizon + 1, d]: v_t
  Tensor occupancy_;            // the expected discounted sum of x over an episode
  Tensor reward_dual_;          // x reward_dual_ is the weight of a reward's residual
  Tensor transition_dual_;      // x transition_dual_ e is the effect of an error e in x'
};

}  // namespace dqn
