#pragma once

#include <algorithm>
#include <cmath>

#include "net/heads/head_module.h"

namespace dqn {

// C51 (Bellemare, Dabney and Munos, 2017): an action's outputs are the logits of the probabilities
// p_i that its return is z_i, on a support of evenly spaced atoms.
class CategoricalHead : public HeadModule {
 public:
  // Without v_min and v_max the support is [-1, 1], and the value normalization positions it.
  CategoricalHead(const Backend& backend, const HeadConfig& config)
      : HeadModule(backend, config.atoms.value_or(kDefaultAtomCount)),
        risk_(config.risk),
        range_(config.v_min && config.v_max ? Range{*config.v_min, *config.v_max} : Range{-1, 1}),
        support_(
            torch::linspace(range_.low, range_.high, atom_count(), backend.get_tensor_options())) {}

  // Q = sum_i p_i z_i, restricted to the lower tail if `risk_` < 1.
  [[nodiscard]] Tensor compute_values(const Tensor& outputs) const override {
    if (risk_ >= 1) return compute_softmax_means(backend(), outputs, support_);
    return compute_mean(
        condition_on_lower_tail(backend(), compute_probs(outputs), atom_count(), risk_));
  }
  [[nodiscard]] Tensor get_softmax_support() const override {
    return risk_ >= 1 ? support_ : Tensor();
  }
  [[nodiscard]] ReturnDistribution compute_distribution(const Tensor& outputs) const override {
    const Tensor mass = view_as_groups(compute_probs(outputs), atom_count());
    return {support_.expand_as(mass), mass};
  }
  [[nodiscard]] ValueReduction get_value_reduction() const override {
    return ValueReduction::softmax_over_support;
  }
  [[nodiscard]] std::optional<Range> get_support() const override { return range_; }

  // The mass p_j(s', a') at r + discount * z_j, projected onto the support.
  [[nodiscard]] Tensor compute_target(const Bootstrap& bootstrap,
                                      const Tensor& next_outputs) const override {
    if (bootstrap.is_branched) return compute_branched_target(bootstrap, next_outputs);
    // A single action's logits can be selected before the softmax; a policy mixes probabilities.
    const Tensor next_probs = bootstrap.action.defined()
                                  ? compute_probs(select_next_action(bootstrap, next_outputs))
                                  : select_next_action(bootstrap, compute_probs(next_outputs));
    return project_to_support(next_probs, apply_bellman_backup(bootstrap, support_));
  }

  // Cross-entropy: -sum_i target_i log p_i(s, a).
  [[nodiscard]] Loss compute_loss(const Tensor& outputs, const Tensor& action,
                                  const Tensor& target_values, const Tensor& weight,
                                  const ScaledHyperparameters& /*hyperparameters*/) const override {
    return action.dim() > 1 ? compute_branched_loss(outputs, action, target_values, weight)
                            : compute_cross_entropy(outputs, action, target_values, weight);
  }

  // Interpolates each atom's logit between the old atoms, with a linear penalty outside the old
  // support. The Q-values are only approximately preserved, since the atoms move.
  [[nodiscard]] AffineTransform compute_rescaling(const ValueNormalization& from,
                                                  const ValueNormalization& to) const override {
    constexpr double kPenaltyPerAtom = 2;
    constexpr double kMaxPenalty = 12;
    AffineTransform result{make_host_tensor({atom_count(), atom_count()}).zero_(),
                           make_host_tensor({atom_count()})};
    const auto last_index = static_cast<double>(atom_count() - 1);
    for (int64_t atom = 0; atom < atom_count(); ++atom) {
      float* const row = data(result.matrix) + atom * atom_count();
      const double value =
          std::lerp(range_.low, range_.high, static_cast<double>(atom) / last_index);
      const double old_value = from.normalize(to.denormalize(value));
      const double position = (old_value - range_.low) / range_.width() * last_index;
      const double clamped = std::clamp(position, 0.0, last_index);
      const int64_t lower = std::min(static_cast<int64_t>(clamped), atom_count() - 2);
      row[lower + 1] = static_cast<float>(clamped - static_cast<double>(lower));
      row[lower] = 1 - row[lower + 1];
      const double penalty = std::min(kPenaltyPerAtom * std::abs(position - clamped), kMaxPenalty);
      data(result.shift)[atom] = static_cast<float>(-penalty);
    }
    return result;
  }

 private:
  Tensor compute_probs(const Tensor& logits) const {
    return softmax_groups(backend(), logits, atom_count());
  }
  Tensor compute_mean(const Tensor& mass) const { return dot_groups(backend(), mass, support_); }

  Tensor project_to_support(const Tensor& mass, const Tensor& positions) const {
    return project_distribution(backend(), mass, positions, range_.low, range_.high);
  }

  Loss compute_cross_entropy(const Tensor& outputs, const Tensor& action, const Tensor& target,
                             const Tensor& weight) const {
    return compute_selected_action_loss(backend(), kernels::LossKind::cross_entropy, 1, outputs,
                                        action, target, weight);
  }

  // Logits cannot be averaged, so each branch models the joint action's return plus an offset: its
  // Q-value minus the mean over branches. The target removes the offsets.
  Tensor compute_branched_target(const Bootstrap& bootstrap, const Tensor& next_outputs) const {
    const bool is_greedy = bootstrap.action.defined();
    const Tensor mass = compute_probs(
        is_greedy ? gather_groups(next_outputs, bootstrap.action, atom_count()).flatten(1)
                  : next_outputs);
    const Tensor q = compute_mean(mass);
    const Tensor weights =
        is_greedy ? torch::full_like(q, 1 / static_cast<double>(q.size(1))) : bootstrap.policy;
    const Tensor branch_offsets = q - sum_weighted_groups(backend(), q, weights, 1);
    const Tensor discount = bootstrap.discount.view({-1, 1});
    const Tensor positions =
        scale_rows(backend(), support_, discount.expand_as(q).flatten(),
                   (bootstrap.reward.view({-1, 1}) - discount * branch_offsets).flatten());
    const Tensor projected = project_to_support(mass.view({-1, atom_count()}), positions);
    return sum_weighted_groups(backend(), projected.view_as(mass), weights, atom_count());
  }

  // Adds the offsets back to the target, so each branch's value moves by the joint TD error.
  Loss compute_branched_loss(const Tensor& outputs, const Tensor& action, const Tensor& target,
                             const Tensor& weight) const {
    const int64_t branch_count = action.size(1);
    const Tensor logits = gather_groups(outputs, action, atom_count());
    const Tensor q = compute_mean(compute_probs(logits.detach().flatten(1)));
    const Tensor branch_offsets = (q - q.mean(1, /*keepdim=*/true)).flatten();
    const Tensor targets = project_to_support(
        repeat_rows(target, branch_count),
        scale_rows(backend(), support_, torch::ones_like(branch_offsets), branch_offsets));
    const Loss branch_loss =
        compute_cross_entropy(logits.flatten(0, 1), action.new_zeros({action.numel()}), targets,
                              repeat_rows(weight, branch_count));
    return {branch_loss.mean, branch_loss.td_errors.view({-1, branch_count}).mean(1)};
  }

  double risk_;
  Range range_;
  Tensor support_;
};

}  // namespace dqn
