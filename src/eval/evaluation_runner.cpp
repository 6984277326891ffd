#include "eval/evaluation_runner.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "env/check.h"
#include "env/frame_stack.h"
#include "env/history.h"

namespace dqn {
namespace {

constexpr int64_t kMaxPeriodicEpisodes = 2048;
constexpr int64_t kMaxFinalEpisodes = 10'000;
// Fewer episodes give no usable estimate of an evaluation's variance.
constexpr int64_t kMinPeriodicEpisodes = 4;
constexpr int64_t kContinuingLimit = 500;  // the time limit of a task that ends no episode
// Evaluation steps per training step. The remainder up to 0.5 covers the environment check, the
// report, and episodes that run longer than expected.
constexpr double kBudgetPerStep = 0.44;

int64_t get_min_episodes(int64_t policy_count) {
  return policy_count == 1 ? kMinPeriodicEpisodes : kMinPeriodicEpisodes / 2;
}

int64_t scale_steps(int64_t step_count, double fraction) {
  return static_cast<int64_t>(fraction * static_cast<double>(step_count));
}

}  // namespace

EvaluationRunner::EvaluationRunner(const Backend& backend, const Config& config, const Task& task,
                                   EnvRunner& training_env, const TrainingCounters& counters)
    : backend_(backend),
      config_(config.evaluation),
      rank_count_(config.compute.rank_count),
      frame_stack_(config.env.frame_stack),
      seed_(config.seed),
      task_(task),
      training_env_(training_env),
      counters_(counters),
      eval_env_count_(task.scoring ? 1 : config.env.evaluation_count) {}

void EvaluationRunner::visit(StateVisitor& visitor) {
  visitor.visit_count("steps", used_steps_);
  visitor.visit_count("shared_at", last_evaluation_step_);
}

bool EvaluationRunner::is_ready(int64_t policy_count) const {
  if (shares_training_env()) {
    // Evaluation truncates training episodes, whose late states would then never be visited. So
    // wait for an episode boundary or, with several environments, until each has ended an episode.
    const int64_t active_steps = training_env_.get_max_active_length() * training_env_.size();
    const int64_t elapsed_steps = training_env_.step_count() - last_evaluation_step_;
    if (training_env_.size() == 1 ? active_steps != 0 : active_steps >= elapsed_steps) return false;
  }
  if (!has_step_budget() || config_.episodes) return true;
  return policy_count * get_min_episodes(policy_count) * get_mean_episode_length() <=
         get_periodic_budget();
}

int64_t EvaluationRunner::get_periodic_budget() const {
  return scale_steps(training_env_.step_count(), kBudgetPerStep * kStageShare) - used_steps_;
}

// Short episodes have noisy returns, so the budget is in steps: they get a larger sample.
Evaluator::Request EvaluationRunner::make_periodic_request(bool is_only,
                                                           int64_t policy_count) const {
  const auto divide_by_ranks = [&](int64_t total) {
    return (total + rank_count_ - 1) / rank_count_;
  };
  if (config_.episodes > 0) return {.episode_count = divide_by_ranks(config_.episodes.value_or(0))};
  // A run shorter than eval_every has one evaluation, which must not take more steps than the run.
  const int64_t interval =
      std::clamp<int64_t>(training_env_.step_count(), 1, divide_by_ranks(config_.interval));
  Evaluator::Request request{.episode_count = divide_by_ranks(kMaxPeriodicEpisodes),
                             .step_budget = std::max<int64_t>(interval / policy_count, 1)};
  if (!has_step_budget() || config_.episodes) return request;
  request.strict_step_budget = true;
  request.min_episodes = is_only ? 1 : get_min_episodes(policy_count);
  request.step_budget =
      get_periodic_budget() / std::max(is_only ? kMinPeriodicEpisodes : 1, policy_count);
  return request;
}

Evaluator::Request EvaluationRunner::make_final_request(double share) const {
  const int64_t training_steps = training_env_.step_count() * rank_count_;
  const int64_t budget = scale_steps(training_steps, kBudgetPerStep) - used_steps_ * rank_count_;
  const int64_t remaining_steps = has_step_budget() ? budget : training_steps / 5;
  return {.episode_count = kMaxFinalEpisodes,
          .step_budget = std::max<int64_t>(scale_steps(remaining_steps, share), 1),
          .min_episodes = 1,
          .strict_step_budget = has_step_budget()};
}

int64_t EvaluationRunner::get_time_limit() const {
  const bool is_episodic = counters_.max_complete_length() > 0;
  return config_.time_limit.value_or(is_episodic ? Evaluator::kDefaultTimeLimit : kContinuingLimit);
}

int64_t EvaluationRunner::get_mean_episode_length() const {
  const bool is_known = counters_.max_complete_length() > 0;
  return is_known ? counters_.step_count() / counters_.episode_count() : get_time_limit();
}

int64_t EvaluationRunner::get_max_demo_steps() const {
  constexpr int64_t kMaxDemoSteps = 1000;
  const int64_t remaining = training_env_.step_count() / 2 - used_steps_ - kMaxCheckSteps;
  return has_step_budget() ? std::clamp<int64_t>(remaining, 10, kMaxDemoSteps) : kMaxDemoSteps;
}

Evaluator& EvaluationRunner::get_evaluator() {
  if (evaluator_) return *evaluator_;
  if (shares_training_env()) return evaluator_.emplace(backend_, training_env_.batch());
  const int64_t episodes = config_.interval > 0 ? make_periodic_request(false).episode_count
                                                : config_.final_episodes.value_or(eval_env_count_);
  const BatchMaker make_batch = add_history(
      stack_frames(task_.scoring ? task_.scoring->get_demo_env_factory() : task_.env_factory,
                   frame_stack_),
      training_env_.spec().history.length);
  return evaluator_.emplace(backend_,
                            make_batch(std::clamp<int64_t>(episodes, 1, eval_env_count_)));
}

EvaluationResult EvaluationRunner::run_final_episodes(QFunction& policy,
                                                      Evaluator::Request request) {
  // Episodes requested by final_episodes are not charged, so that the baselines keep their budget.
  const bool is_exempt = request.step_budget == Evaluator::Request().step_budget;
  const int64_t previous_used_steps = used_steps_;
  EvaluationResult result = run_episodes(policy, "final evaluation", std::move(request));
  if (is_exempt) used_steps_ = previous_used_steps;
  return result;
}

EvaluationResult EvaluationRunner::run_episodes(QFunction& policy, std::string_view stream_name,
                                                Evaluator::Request request) try {
  Evaluator& evaluator = get_evaluator();
  const int64_t start_step = evaluator.step_count();
  last_evaluation_step_ = training_env_.step_count();
  int64_t episode_count = 0;
  request.time_limit = get_time_limit();
  request.seed = Random(seed_, stream_name).next_bits();
  request.before_step = [&, callback = request.before_step](const EnvRunner& env_runner) {
    if (on_progress_) on_progress_(stream_name, episode_count, evaluator.step_count() - start_step);
    if (callback) callback(env_runner);
  };
  request.after_episode = [&, callback = request.after_episode](const Episode& episode) {
    ++episode_count;
    if (callback) callback(episode);
  };
  EvaluationResult result = evaluator.run_episodes(policy, request);
  if (has_step_budget()) used_steps_ += evaluator.step_count() - start_step;
  return result;
} catch (const EvaluationInterrupted&) {
  throw;
} catch (const std::exception& error) {
  if (shares_training_env()) training_env_.invalidate_env_state();
  throw EnvironmentError(fmt::format("in the {} at step {}: {}", stream_name,
                                     training_env_.step_count() * rank_count_, error.what()));
}

}  // namespace dqn
