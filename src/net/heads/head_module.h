#pragma once

#include <torch/nn/module.h>

#include "net/heads/head.h"
#include "ops/rows.h"

namespace dqn {

// Base class of all heads. Registered parameters are trained, saved and exported with the network.
class HeadModule : public Head, public torch::nn::Module {
 public:
  static constexpr int64_t kDefaultAtomCount = 51;

  HeadModule(const Backend& backend, int64_t atom_count)
      : backend_(backend), atom_count_(atom_count) {}

  [[nodiscard]] int64_t atom_count() const final { return atom_count_; }

  // target_j = r + discount * output_j(s', a'), which suits outputs that are returns.
  [[nodiscard]] Tensor compute_target(const Bootstrap& bootstrap,
                                      const Tensor& next_outputs) const override {
    return apply_bellman_backup(bootstrap, select_next_action(bootstrap, next_outputs));
  }

 protected:
  [[nodiscard]] const Backend& backend() const { return backend_; }

  // [batch, size]: the next action's group of `per_action`, or its mean under the next policy.
  [[nodiscard]] Tensor select_next_action(const Bootstrap& bootstrap, const Tensor& per_action,
                                          int64_t group_size) const {
    return bootstrap.action.defined()
               ? select_group(backend_, per_action, bootstrap.action, group_size)
               : sum_weighted_groups(backend_, per_action, bootstrap.policy, group_size);
  }
  [[nodiscard]] Tensor select_next_action(const Bootstrap& bootstrap,
                                          const Tensor& per_action) const {
    return select_next_action(bootstrap, per_action, atom_count_);
  }

  // The Bellman backup, reward + discount * returns, of returns[batch, atoms] or returns[atoms].
  [[nodiscard]] Tensor apply_bellman_backup(const Bootstrap& bootstrap,
                                            const Tensor& returns) const {
    return scale_rows(backend_, returns, bootstrap.discount, bootstrap.reward);
  }

  static ReturnDistribution make_uniform_distribution(const Tensor& returns) {
    return {returns, torch::full_like(returns, 1 / static_cast<double>(returns.size(2)))};
  }

 private:
  Backend backend_;
  int64_t atom_count_;
};

}  // namespace dqn
