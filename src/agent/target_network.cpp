#include "agent/bootstrap.h"
#include "agent/forward_passes.h"
#include "agent/target_estimator.h"
#include "env/choices.h"

namespace dqn {
namespace {

// DQN (Mnih and others, 2015): target = r + discount * Q_target(s', argmax Q_target(s', .)).
// Double DQN (van Hasselt, Guez and Silver, 2016) takes the argmax over Q_online(s', .) instead.
class TargetNetwork final : public TargetEstimator {
 public:
  TargetNetwork(const Backend& backend, const LearnerConfig& config, const Spec& spec,
                Network& online)
      : branches_(backend, get_branch_sizes(spec)),
        config_(config),
        online_(online),
        target_(make_network(backend, config.network, spec)),
        noise_rng_(config.seed, "target noise") {
    target_->copy_from(online);
  }

  Tensor compute_targets(const Transitions& batch,
                         const ScaledHyperparameters& hyperparameters) override {
    const Head& head = target_->head();
    const auto forward_next = [&](Network& network) {
      return forward_next_observations(network, config_.batch, batch, noise_rng_);
    };
    const auto [is_double, is_munchausen, alpha] = config_.target;
    if (!is_munchausen && can_select_action(*target_, batch))
      return compute_selected_targets(batch);
    const Tensor next_outputs = forward_next(*target_);
    const Tensor next_q = head.compute_values(is_double ? forward_next(online_) : next_outputs);
    if (!is_munchausen)
      return head.compute_target(compute_greedy_bootstrap(branches_, batch, next_q), next_outputs);

    const Tensor q = head.compute_values(
        forward_current_observations(*target_, config_.batch, batch, noise_rng_));
    const Bootstrap bootstrap = compute_munchausen_bootstrap(
        branches_, {alpha, hyperparameters.temperature, hyperparameters.log_policy_clip}, batch, q,
        get_current_masks(config_.batch, batch), next_q);
    return head.compute_target(bootstrap, next_outputs);
  }

  [[nodiscard]] int forward_pass_count() const override {
    return 1 + (config_.target.is_double ? 1 : 0) + (config_.target.is_munchausen ? 1 : 0);
  }
  [[nodiscard]] Network* target_network() const override { return target_.get(); }

  void visit(StateVisitor& visitor) override {
    visitor.visit_component("target", *target_);
    visitor.visit_component("target_noise", noise_rng_);
  }

 private:
  // The same targets. Only the values of all actions are stored, and the outputs of the greedy one.
  Tensor compute_selected_targets(const Transitions& batch) {
    const auto forward_next = [&](Network& network) {
      return forward_next_observations(network, config_.batch, batch, noise_rng_,
                                       &Network::forward_hidden);
    };
    const Tensor hidden = forward_next(*target_);
    const Tensor next_q = config_.target.is_double ? online_.forward_values(forward_next(online_))
                                                   : target_->forward_values(hidden);
    Bootstrap bootstrap = compute_greedy_bootstrap(branches_, batch, next_q);
    const Tensor next_outputs = target_->forward_action(hidden, bootstrap.action);
    bootstrap.action = make_zero_indices(next_outputs.size(0));
    return target_->head().compute_target(bootstrap, next_outputs);
  }

  ActionBranches branches_;
  LearnerConfig config_;
  Network& online_;
  std::unique_ptr<Network> target_;
  Random noise_rng_;
};

}  // namespace

std::unique_ptr<TargetEstimator> make_target_network(const Backend& backend,
                                                     const LearnerConfig& config, const Spec& spec,
                                                     Network& online) {
  return std::make_unique<TargetNetwork>(backend, config, spec, online);
}

}  // namespace dqn
