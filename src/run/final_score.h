#pragma once

#include <fmt/format.h>

#include "eval/explanation.h"
#include "eval/final_evaluation.h"
#include "replay/replay_buffer.h"
#include "run/run.h"
#include "train/trainer.h"

namespace dqn {

// Scores the trainer's best policy on data that was not used to select it, and fills in the
// `result` and the `explanation`. Returns the evidence for the health checks, unless the task has
// its own `scoring`.
inline std::optional<HealthMetrics> evaluate_final_policy(Trainer& trainer, const Scoring* scoring,
                                                          const WarningCallback& warn,
                                                          RunResult& result,
                                                          nlohmann::ordered_json& explanation) {
  const auto set_return = [&](const Estimate& estimate, int64_t episode_count) {
    result.eval_return = estimate.value;
    result.eval_episodes = episode_count;
    if (episode_count > 1 || scoring != nullptr)
      result.eval_interval = {estimate.low, estimate.high};
  };
  QFunction& policy = trainer.get_best_policy();
  if (scoring != nullptr) {
    const Score& score = result.task_score.emplace(
        scoring->test_policy(policy, trainer.backend(), result.run_directory));
    if (score.eval_return) set_return(*score.eval_return, 1);
    result.random_return = score.random_return;
    if (const ReplayBuffer* replay = trainer.agent().replay();
        replay != nullptr && replay->size() > 0) {
      DecisionSample sample(trainer.spec(), policy.state_size());
      sample.add_replay(replay->ring());
      explanation = explain_policy(policy, trainer.spec(), sample.get_decisions(), nullptr);
    }
    return std::nullopt;
  }
  EvaluationRunner& runner = trainer.online_loop()->evaluation_runner();
  const bool is_continuing = trainer.online_loop()->is_continuing();
  if (is_continuing) {
    warn(fmt::format(
        "no episode has ended by itself, so evaluation cuts them at {} steps (the option "
        "eval_time_limit), and training was reset at multiples of that; a time limit in the "
        "environment settles both",
        runner.get_time_limit()));
  }
  const FinalEvaluation evaluation(policy, runner, trainer.agent().replay(),
                                   trainer.get_best_config(), trainer.spec());
  if (!is_continuing && trainer.spec().time_limit == 0 &&
      evaluation.max_episode_length >= runner.get_time_limit()) {
    warn(fmt::format(
        "the task has no time limit, so greedy episodes were cut at {} steps (the option "
        "eval_time_limit). Their return does not compare with that of shorter ones; give the "
        "task a time limit",
        evaluation.max_episode_length));
  }
  set_return(SampleMean(evaluation.result.list_returns()).compute_interval(),
             std::ssize(evaluation.result.episodes));
  result.final_episodes = evaluation.result;
  explanation = evaluation.explanation;
  result.random_return = evaluation.random_return;
  result.success_rate = evaluation.success_rate;
  return evaluation.metrics;
}

}  // namespace dqn
