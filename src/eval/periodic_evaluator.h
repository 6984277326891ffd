#pragma once

#include "agent/agent.h"
#include "eval/best_policy_tracker.h"
#include "eval/evaluation_runner.h"
#include "eval/health_metrics.h"

namespace dqn {

// Evaluates the agent's policy every eval_every steps, and selects the one to export.
class PeriodicEvaluator {
 public:
  PeriodicEvaluator(const Backend& backend, const Config& config, const Spec& spec, Agent& agent,
                    EvaluationRunner* runner, std::shared_ptr<const Scoring> scoring,
                    const TrainingCounters& counters, Communicator& ranks);

  // Whether an evaluation is due and every rank is ready for it.
  [[nodiscard]] bool is_due() const;
  // Whether the current weights have been evaluated, or eval_every is 0.
  [[nodiscard]] bool is_up_to_date() const {
    return config_.interval == 0 || evaluated_step_ == counters_.step_count();
  }
  // Evaluates each of the agent's members, and records the best. An interrupted evaluation stays
  // due. `is_last` marks the run's last evaluation, and `progress` is passed on to the agent.
  void evaluate(Recorder& recorder, bool is_last, double progress);

  // Call on the root rank after the last evaluation. Compares the candidates on fresh episodes, and
  // returns the winner's advantage over the last policy.
  HealthMetrics::ReturnDifference select_final_policy();

  // Null if eval_every is 0.
  [[nodiscard]] BestPolicyTracker* get_tracker() const { return tracker_.get(); }
  // Null before the first evaluation.
  [[nodiscard]] const Candidate* get_best() const {
    return tracker_ ? tracker_->get_best() : nullptr;
  }
  // The step of get_best(), or the current step if that is null.
  [[nodiscard]] int64_t get_policy_step() const {
    return get_best() != nullptr ? get_best()->step : counters_.step_count();
  }
  [[nodiscard]] bool has_reached_target() const;

  void visit(StateVisitor& visitor);

 private:
  std::optional<Candidate> evaluate_candidate(QFunction& policy, const Evaluator::Request& request);

  Backend backend_;
  EvaluationConfig config_;
  Spec spec_;
  Agent& agent_;
  EvaluationRunner* runner_;  // may be null if there is a `scoring_`
  std::shared_ptr<const Scoring> scoring_;
  const TrainingCounters& counters_;
  Communicator& ranks_;
  std::unique_ptr<BestPolicyTracker> tracker_;
  int64_t evaluated_step_ = 0;
};

}  // namespace dqn
