#pragma once

#include <functional>
#include <limits>

#include "agent/actor.h"
#include "env/env_runner.h"
#include "eval/episode_results.h"

namespace dqn {

class DecisionSample;

// Runs complete greedy episodes, one per environment of the batch at a time.
class Evaluator {
 public:
  static constexpr int64_t kDefaultTimeLimit = 10'000;

  Evaluator(const Backend& backend, std::shared_ptr<Batch> batch)
      : env_runner_(std::move(batch)), actor_(backend, env_runner_.spec(), env_runner_.size()) {}

  struct Request {
    int64_t episode_count = 0;
    uint64_t seed = 0;
    // No episode starts once `step_budget` steps and `min_episodes` episodes are complete.
    int64_t step_budget = std::numeric_limits<int64_t>::max();
    int64_t min_episodes = 0;
    // Also do not start episodes that are expected to exceed `step_budget`.
    bool strict_step_budget = false;
    // Applies if the Spec has no time limit, since a greedy policy may loop forever.
    int64_t time_limit = kDefaultTimeLimit;
    // If set, selects the actions instead of the policy.
    Actor::MaskPolicy mask_policy;
    std::function<void(const EnvRunner&)> before_step;
    // Finished environments have the action Batch::kIdle. Returning false truncates all episodes.
    std::function<bool(const Actor&, std::span<const int64_t>, const Step&)> after_step;
    std::function<void(const Episode&)> after_episode;
    bool plays_baseline = false;           // the batch's baseline selects the actions
    std::optional<uint64_t> episode_seed;  // for the first episode, as in EpisodeResult::seed
    DecisionSample* decisions = nullptr;   // receives the inputs of each step
  };
  EvaluationResult run_episodes(QFunction& policy, const Request& request);

  // Total over all calls, excluding idle environments.
  [[nodiscard]] int64_t step_count() const { return step_count_; }
  [[nodiscard]] const Spec& spec() const { return env_runner_.spec(); }

 private:
  std::span<const int64_t> select_actions(QFunction& policy, const Request& request);
  void accumulate_metrics(std::span<EpisodeResult> round);

  EnvRunner env_runner_;
  Actor actor_;
  int64_t step_count_ = 0;
};

}  // namespace dqn
