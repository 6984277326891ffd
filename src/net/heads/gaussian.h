#pragma once

#include "net/heads/categorical.h"

namespace dqn {

// HL-Gauss (Imani and White, 2018; Farebrother et al., 2024): the categorical head with a narrow
// normal target around the scalar TD target. It learns the expected return, not its distribution.
class GaussianHead final : public CategoricalHead {
 public:
  using CategoricalHead::CategoricalHead;

  [[nodiscard]] ReturnDistribution compute_distribution(const Tensor& /*outputs*/) const override {
    return {};
  }

  [[nodiscard]] Tensor compute_target(const Bootstrap& bootstrap,
                                      const Tensor& next_outputs) const override {
    return compute_return_target(apply_bellman_backup(
        bootstrap, select_next_action(bootstrap, compute_values(next_outputs), 1)));
  }

  // The normal density at the atoms. Its mean equals the return to 1e-4 of the atom spacing.
  [[nodiscard]] Tensor compute_return_target(const Tensor& returns) const override {
    constexpr double kStddevInAtoms = 0.8;
    const Range support_range = get_support().value_or(Range());
    return discretize_normal(backend(), returns, support_range.low, support_range.high,
                             atom_count(), kStddevInAtoms);
  }
};

}  // namespace dqn
