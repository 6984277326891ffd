#pragma once

#include "agent/replay_agent.h"
#include "algorithms/pqn_rollouts.h"

namespace dqn {

// PQN (Gallici and others, 2024): batches from the latest rollout, and lambda-returns as targets.
class PqnAgent final : public ReplayAgent {
 public:
  explicit PqnAgent(const AgentContext& context)
      : ReplayAgent(context, make_estimator), rollouts_(context, buffer(), policy()) {
    set_source(rollouts_);
  }

  void start_episodes(const Observations& first) override {
    ReplayAgent::start_episodes(first);
    rollouts_.record_step();
  }

  std::span<const int64_t> override_actions(const Actor& actor, std::span<const int64_t> actions,
                                            const Observations& /*observations*/) override {
    rollouts_.record_next_values(actor);
    return actions;
  }

  void observe(std::span<const int64_t> actions, const Tensor& states, const Step& step,
               StepRange steps) override {
    ReplayAgent::observe(actions, states, step, steps);
    rollouts_.record_step();
  }

  void visit(StateVisitor& state) override {
    ReplayAgent::visit(state);
    state.visit_component("rollouts", rollouts_);
  }

 private:
  struct PrecomputedReturns final : TargetEstimator {
    explicit PrecomputedReturns(const Head& head) : head(head) {}
    Tensor compute_targets(const Transitions& batch, const ScaledHyperparameters&) override {
      return head.compute_return_target(batch.reward);
    }
    [[nodiscard]] int forward_pass_count() const override { return 0; }

    const Head& head;
  };

  static std::unique_ptr<TargetEstimator> make_estimator(const Backend&, const LearnerConfig&,
                                                         const Spec&, Network& online) {
    return std::make_unique<PrecomputedReturns>(online.head());
  }

  PqnRollouts rollouts_;
};

}  // namespace dqn
