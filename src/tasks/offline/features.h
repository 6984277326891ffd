#pragma once

#include "net/q_function.h"

// Features for linear regression, derived from a network, in double precision.
namespace dqn {

// Returns [rows, features]: a constant, then the centred network inputs, last hidden layer, and
// random ReLU features of the inputs, which capture what the network's own Q-values ignore.
Tensor embed_observations(QFunction& network, const Tensor& observations);

// Deduplicates (observation, mask) pairs into states and embeds them. `masks` may be undefined.
struct StateFeatures {
  StateFeatures(QFunction& policy, const Tensor& observations, const Tensor& masks,
                int64_t max_indicators);

  std::vector<int64_t> states;  // observation index -> row of `features`
  // From embed_observations. With at most `max_indicators` states (the cost is cubic), they
  // also span the state indicators, and so can represent any value function.
  Tensor features;
};

// Inverts `gram` = x'x with `ridge` (in samples) on the diagonal, except for the constant feature.
Tensor invert_gram(const Tensor& gram, double ridge);
constexpr double kLeverageRidge = 0.01;  // small, so that novel rows keep a high leverage

// Returns lhs_i' matrix rhs_i for each row i. With the inverse Gram matrix and lhs = rhs, it
// is the leverage: 1 / n among n equal rows, and above 1 outside the data.
inline Tensor compute_bilinear(const Tensor& lhs, const Tensor& matrix, const Tensor& rhs) {
  return lhs.mm(matrix).mul_(rhs).sum(1);
}

}  // namespace dqn
