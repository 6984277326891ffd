#pragma once

#include "config/config.h"
#include "eval/evaluator.h"
#include "eval/task.h"
#include "eval/training_counters.h"

namespace dqn {

// Thrown by a progress callback to abort an evaluation.
struct EvaluationInterrupted : std::exception {};

// Returns false if `work` threw EvaluationInterrupted.
inline bool run_interruptibly(const std::function<void()>& work) try {
  work();
  return true;
} catch (const EvaluationInterrupted&) {
  return false;
}

// Runs all evaluation episodes and enforces their step budget. Built-in tasks have no budget. On an
// external environment, evaluation takes under half as many steps as training, unless an option
// requests more or single episodes are too long. All counts are for this rank.
class EvaluationRunner {
 public:
  // The stages are periodic evaluation, policy selection, final evaluation and baselines. Each may
  // spend this fraction of the budget that the earlier stages left.
  static constexpr double kStageShare = 0.5;

  // If eval_envs is 0, evaluation runs on `training_env`.
  EvaluationRunner(const Backend& backend, const Config& config, const Task& task,
                   EnvRunner& training_env, const TrainingCounters& counters);

  [[nodiscard]] bool shares_training_env() const { return eval_env_count_ == 0; }
  [[nodiscard]] bool has_step_budget() const { return config_.has_step_budget; }

  [[nodiscard]] bool is_ready(int64_t policy_count) const;
  // If `is_only`, no policy is selected, so the minimum is 1 episode and the budget is a quarter.
  // The request is for each of `policy_count` policies, which share the budget.
  [[nodiscard]] Evaluator::Request make_periodic_request(bool is_only,
                                                         int64_t policy_count = 1) const;
  // A request after training, which may use the fraction `share` of the remaining budget.
  [[nodiscard]] Evaluator::Request make_final_request(double share) const;
  // Steps after which an episode is truncated if the Spec has no time limit.
  [[nodiscard]] int64_t get_time_limit() const;
  // Mean over the training episodes, or get_time_limit() until the first one completes.
  [[nodiscard]] int64_t get_mean_episode_length() const;
  // The maximum length of the report's demonstration episode.
  [[nodiscard]] int64_t get_max_demo_steps() const;

  // `stream_name` determines the episodes' seeds.
  EvaluationResult run_episodes(QFunction& policy, std::string_view stream_name,
                                Evaluator::Request request);

  // Uses seeds independent of policy selection. Training cannot continue after this call.
  EvaluationResult run_final_episodes(QFunction& policy, Evaluator::Request request);

  // Called before each evaluation step with the episodes and steps completed so far.
  using ProgressCallback =
      std::function<void(std::string_view stream_name, int64_t episode_count, int64_t step_count)>;
  void set_progress_callback(ProgressCallback callback) { on_progress_ = std::move(callback); }

  void visit(StateVisitor& visitor);

 private:
  [[nodiscard]] int64_t get_periodic_budget() const;
  Evaluator& get_evaluator();

  Backend backend_;
  EvaluationConfig config_;
  int64_t rank_count_;
  int64_t frame_stack_;
  uint64_t seed_;
  Task task_;
  EnvRunner& training_env_;
  const TrainingCounters& counters_;
  int64_t eval_env_count_;
  std::optional<Evaluator> evaluator_;  // Created on first use.
  ProgressCallback on_progress_;
  int64_t used_steps_ = 0;  // Counted only if has_step_budget().
  int64_t last_evaluation_step_ = 0;
};

}  // namespace dqn
