#pragma once

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>

#include "agent/forward_passes.h"
#include "agent/replay_agent.h"
#include "env/choices.h"
#include "env/parts.h"
#include "net/heads/head_module.h"
#include "ops/branches.h"
#include "ops/temporary.h"

namespace dqn {

// Bootstrapped DQN (Osband et al., 2016): Q-functions that share a torso and have separate targets.
// Outputs are [batch, members * actions]. Internal: the option `head` cannot select it.
class EnsembleHead final : public HeadModule {
 public:
  explicit EnsembleHead(const AgentContext& context)
      : HeadModule(context.backend, context.config.agent.ensemble_size) {}

  [[nodiscard]] Tensor compute_values(const Tensor& outputs) const override { return outputs; }

  // target_k = r + discount * Q_k(s', a'_k), with one next action per row and member.
  [[nodiscard]] Tensor compute_target(const Bootstrap& bootstrap,
                                      const Tensor& next_outputs) const override {
    const Tensor next_q =
        select_group(backend(), reshape_per_member(next_outputs), bootstrap.action, 1);
    return apply_bellman_backup(bootstrap, next_q.view({-1, atom_count()}));
  }

  [[nodiscard]] Loss compute_loss(const Tensor& outputs, const Tensor& action,
                                  const Tensor& target_values, const Tensor& weight,
                                  const ScaledHyperparameters& /*hyperparameters*/) const override {
    const Loss member_loss = compute_selected_action_loss(
        backend(), kernels::LossKind::squared, 1, reshape_per_member(outputs),
        repeat_rows(action, atom_count()), target_values.view({-1, 1}),
        repeat_rows(weight, atom_count()));
    return {member_loss.mean, member_loss.td_errors.view({-1, atom_count()}).mean(1)};
  }

 private:
  [[nodiscard]] Tensor reshape_per_member(const Tensor& outputs) const {
    return outputs.view({outputs.size(0) * atom_count(), -1});
  }
};

// The ensemble shares the policy's torso architecture and batches, but none of its extensions.
inline LearnerConfig make_ensemble_config(const AgentContext& context,
                                          std::string_view stream_name) {
  LearnerConfig config = context.config.learner;
  config.seed = derive_seed(config.seed, stream_name);
  config.network.cell = CellKind::none;
  config.network.state_size = 0;
  config.network.dueling = config.network.noisy = false;
  config.thresholds.clip_norm.reset();
  // Each bias gets the scale of one input weight. Larger biases would dominate a one-hot
  // observation and make the prior nearly constant.
  const auto input_count = static_cast<double>(count_inputs(get_parts(context.spec)));
  config.network.bias_init = std::sqrt(2 / input_count);
  return config;
}

// In units of the prior's scale, with f from the target network:
//   target_k = r + discount * max (f_k + p_k)(s', .) - p_k(s, a)
class PriorTargets final : public TargetEstimator {
 public:
  PriorTargets(const AgentContext& context, const LearnerConfig& config, Network& online,
               Network& prior)
      : config_(config.batch),
        prior_scale_(context.config.agent.prior_scale),
        branches_(context.backend, get_branch_sizes(context.spec)),
        prior_(prior),
        target_(make_network(context.backend, config.network, context.spec,
                             std::make_shared<EnsembleHead>(context))) {
    target_->copy_from(online);
  }

  Tensor compute_targets(const Transitions& batch,
                         const ScaledHyperparameters& hyperparameters) override {
    const int64_t member_count = target_->head().atom_count();
    const int64_t row_count = batch.reward.size(0) * member_count;
    Random unused_rng(0, "no noise");
    const Tensor next_q = forward_next_observations(*target_, config_, batch, unused_rng) +
                          forward_next_observations(prior_, config_, batch, unused_rng);
    const Bootstrap bootstrap{
        .reward = batch.reward / (prior_scale_ * hyperparameters.max_error),
        .discount = batch.discount,
        .action = branches_.argmax(next_q.view({row_count, -1}),
                                   repeat_rows(batch.next_mask, member_count))};
    const Tensor prior = forward_current_observations(prior_, config_, batch, unused_rng);
    const Tensor prior_q = select_group(branches_.backend(), prior.view({row_count, -1}),
                                        repeat_rows(batch.action, member_count), 1);
    return target_->head().compute_target(bootstrap, next_q) - prior_q.view({-1, member_count});
  }

  [[nodiscard]] int forward_pass_count() const override { return 3; }
  [[nodiscard]] Network* target_network() const override { return target_.get(); }
  void visit(StateVisitor& visitor) override { visitor.visit_component("target", *target_); }

 private:
  BatchConfig config_;
  double prior_scale_;
  ActionBranches branches_;
  Network& prior_;
  std::unique_ptr<Network> target_;
};

// Deep exploration with randomized priors (Osband, Aslanides and Cassirer, 2018). Member k has
// Q_k = f_k + p_k, where p is a fixed random network that f cancels on visited states. On unvisited
// states some member is optimistic, and Q-learning propagates that over any horizon. The ensemble
// shares only the replay buffer with the policy, so priors far larger than any observed return do
// not bias the policy's Q-values.
class BootstrappedEnsemble final : public ExplorationStrategy {
 public:
  explicit BootstrappedEnsemble(const AgentContext& context)
      : member_count_(context.config.agent.ensemble_size),
        action_count_(context.spec.actions),
        branches_({.fused = context.backend.fused}, get_branch_sizes(context.spec)),
        prior_(make_initial_network(context.backend, make_ensemble_config(context, "prior"),
                                    context.spec, context.ranks,
                                    std::make_shared<EnsembleHead>(context))),
        learner_(
            context.backend, make_ensemble_config(context, "ensemble"), context.spec, context.ranks,
            [&](const Backend&, const LearnerConfig& config, const Spec&, Network& online) {
              return std::make_unique<PriorTargets>(context, config, online, *prior_);
            },
            std::make_shared<EnsembleHead>(context)),
        frames_(context.spec, context.config.env.count),
        member_indices_(context.config.env.count),
        rng_(context.config.seed, "explorers") {
    for (int64_t& index : member_indices_) index = rng_.uniform_int(2 * member_count_);
  }

  [[nodiscard]] Learner& learner() override { return learner_; }
  [[nodiscard]] Network* frozen_network() const override { return prior_.get(); }

  // Replaces `actions` with the member's greedy action in each environment that a member controls.
  std::span<const int64_t> override_actions(std::span<const int64_t> actions,
                                            const Observations& observations) override {
    if (std::ranges::min(member_indices_) >= member_count_) return actions;
    frames_.copy_rows(0, observations, 0, frames_.row_count());
    const Tensor& inputs = frames_.observations();
    const Tensor learned_q = learner_.online().compute_normalized_values(inputs, nullptr);
    const Tensor prior = prior_->compute_normalized_values(inputs, nullptr);
    const Tensor q = make_temporary({frames_.row_count(), action_count_});
    for (int64_t env = 0; env < frames_.row_count(); ++env) {
      const int64_t row = env * member_count_ + member_indices_[env] % member_count_;
      const float* const learned = data(learned_q) + row * action_count_;
      std::transform(learned, learned + action_count_, data(prior) + row * action_count_,
                     data(q) + env * action_count_, std::plus());
    }
    const Tensor greedy_actions = branches_.argmax(q, frames_.masks());
    overridden_actions_.assign(actions.begin(), actions.end());
    for (int64_t i = 0; i < std::ssize(overridden_actions_); ++i) {
      if (member_indices_[i / branches_.branch_count()] < member_count_)
        overridden_actions_[i] = data<int64_t>(greedy_actions)[i];
    }
    return overridden_actions_;
  }

  // Resamples `member_indices_` for the environments whose episodes ended in `step`.
  void observe(const Step& step) override {
    // Also resample at this mean interval in steps, since an episode may never end.
    constexpr int64_t kMeanResampleInterval = 2000;
    for (int64_t env = 0; env < std::ssize(member_indices_); ++env) {
      if (step.has_ended(env) || rng_.uniform_int(kMeanResampleInterval) == 0)
        member_indices_[env] = rng_.uniform_int(2 * member_count_);
    }
  }

  void visit(StateVisitor& visitor) override {
    const auto scope = visitor.enter_scope("explorers");
    learner_.visit(visitor);
    visitor.visit_component("prior", *prior_);
    visitor.visit_indices("turns", member_indices_, 0, 2 * member_count_);
    visitor.visit_component("random", rng_);
  }

 private:
  int64_t member_count_;
  int64_t action_count_;
  ActionBranches branches_;
  std::unique_ptr<Network> prior_;
  Learner learner_;
  Frames frames_;
  std::vector<int64_t> member_indices_;  // Per environment; >= the member count selects the policy.
  std::vector<int64_t> overridden_actions_;
  Random rng_;
};

}  // namespace dqn
