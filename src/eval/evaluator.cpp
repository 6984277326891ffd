#include "eval/evaluator.h"

#include <algorithm>

#include "eval/decision_sample.h"

namespace dqn {

std::span<const int64_t> Evaluator::select_actions(QFunction& policy, const Request& request) {
  const Observations& observations = env_runner_.observations();
  if (request.plays_baseline) return actor_.select_baseline(env_runner_);
  if (request.mask_policy) return actor_.select_from_mask(request.mask_policy, observations);
  const auto actions = actor_.select_greedy(policy, observations);
  for (int64_t env = 0; request.decisions != nullptr && env < env_runner_.size(); ++env) {
    if (!actor_.is_idle(env)) request.decisions->add_decision(actor_, observations, env);
  }
  return actions;
}

void Evaluator::accumulate_metrics(std::span<EpisodeResult> round) {
  for (int64_t env = 0; env < std::ssize(round); ++env) {
    if (actor_.is_idle(env)) continue;
    const std::span<const double> values = env_runner_.batch()->get_metrics(env);
    round[env].metrics.resize(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      EpisodeResult::Metric& metric = round[env].metrics[i];
      if (!std::isnan(values[i]))
        metric = {values[i], metric.sum + values[i], metric.step_count + 1};
    }
  }
}

// Runs rounds of one episode per environment; taking the first to finish would favor short ones.
EvaluationResult Evaluator::run_episodes(QFunction& policy, const Request& request) {
  const int64_t start_step_count = step_count_;
  int64_t max_length = 1;
  std::vector<EpisodeResult> episodes;
  const auto get_round_size = [&] {
    const int64_t finished = std::ssize(episodes);
    const int64_t remaining_steps = request.step_budget - (step_count_ - start_step_count);
    int64_t episodes_in_budget = remaining_steps > 0 ? request.episode_count : 0;
    // Under a strict budget the round size doubles, since episode lengths are unknown at first.
    if (request.strict_step_budget)
      episodes_in_budget = std::min(remaining_steps / max_length, std::max<int64_t>(finished, 1));
    return std::min({env_runner_.size(), request.episode_count - finished,
                     std::max(episodes_in_budget, request.min_episodes - finished)});
  };
  Random seed_rng(request.seed, "waves");
  if (request.episode_seed) env_runner_.batch()->set_episode_seed(*request.episode_seed);
  int64_t first_id = 0;
  for (int64_t round_size = get_round_size(); round_size > 0; round_size = get_round_size()) {
    env_runner_.reset(seed_rng.next_bits());
    for (int64_t env = 0; env < round_size; ++env)
      episodes.push_back({first_id + env, env_runner_.batch()->get_episode_seed(env)});
    first_id += env_runner_.size();
    const std::span round = std::span(episodes).last(round_size);
    actor_.reset(policy);
    for (int64_t env = env_runner_.size() - 1; env >= round_size; --env) actor_.deactivate_env(env);
    for (int64_t active_count = round_size, episode_step = 0; active_count > 0;) {
      if (request.before_step) request.before_step(env_runner_);
      const auto actions = select_actions(policy, request);
      const Step& step = env_runner_.step(actions);
      step_count_ += active_count;
      accumulate_metrics(round);
      const bool should_continue = !request.after_step || request.after_step(actor_, actions, step);
      if (!should_continue || (++episode_step == request.time_limit && spec().time_limit == 0))
        env_runner_.truncate_episodes();
      for (const Episode& episode : env_runner_.ended_episodes()) {
        EpisodeResult& result = round[episode.env];
        result.total_reward = episode.total_reward;
        result.length = episode.length;
        result.terminated = episode.terminated;
        if (request.after_episode) request.after_episode(episode);
        actor_.deactivate_env(episode.env);
        max_length = std::max(max_length, episode.length);
        --active_count;
      }
    }
  }
  return {std::move(episodes)};
}

}  // namespace dqn
