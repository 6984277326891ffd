#include "eval/final_evaluation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>

#include "env/choices.h"
#include "eval/explanation.h"
#include "eval/history_sample.h"
#include "replay/replay_buffer.h"
#include "replay/statistics.h"

namespace dqn {
namespace {

constexpr int64_t kMinFinalEpisodes = 100;
// Of the remaining budget, for the policy and for its baseline each.
constexpr double kPairedShare = 0.375;
constexpr double kDominantActionFraction = 0.95;
constexpr int64_t kMaxConstantBaselines = 8;

using Action = std::vector<int64_t>;

nlohmann::json action_to_json(const Spec& spec, const Action& action) {
  const Action native_action = to_env_action(spec, action);
  return spec.choices.empty() ? nlohmann::json(native_action[0]) : nlohmann::json(native_action);
}

// Shifts each branch of `action` cyclically by `shift_index` / `shift_count` of the branch's size.
Action shift_action(const Spec& spec, Action action, int64_t shift_index, int64_t shift_count) {
  int64_t offset = 0;
  for (auto column = action.begin(); const int64_t size : get_branch_sizes(spec)) {
    const int64_t shift = shift_index * std::max<int64_t>(size / shift_count, 1);
    *column = offset + (*column - offset + shift) % size;
    offset += size;
    ++column;
  }
  return action;
}

class MetricsCollector {
 public:
  MetricsCollector(const ReplayConfig& config, const Spec& spec) : config_(config), spec_(spec) {}

  void on_before_step(const EnvRunner& env_runner) {
    trajectories_.resize(env_runner.size());
    const Observations& observations = env_runner.observations();
    for (int64_t env = 0; env < env_runner.size(); ++env) {
      trajectories_[env].has_multiple_actions =
          (spec_.masked ? std::count(observations.mask(env), observations.mask(env + 1), 1)
                        : spec_.actions) > spec_.branch_count();
    }
  }

  void on_step(const Actor& actor, const Step& step) {
    for (int64_t env = 0; env < std::ssize(step.outcomes); ++env) {
      if (actor.is_idle(env)) continue;
      action_.assign(actor.get_action(env).begin(), actor.get_action(env).end());
      Trajectory& trajectory = trajectories_[env];
      trajectory.records.push_back({actor.get_q_value(env), step.outcomes[env]});
      if (trajectory.has_multiple_actions) ++action_counts_[action_];
      if (!all_episodes_equal_) continue;
      const std::byte* const next = (step.has_ended(env) ? step.last : step.next).bytes(env);
      const std::string_view bytes(reinterpret_cast<const char*>(next), spec_.observation_bytes());
      trajectory.hash = 31 * trajectory.hash + std::hash<std::string_view>()(bytes);
      for (const int64_t column : action_) trajectory.hash = 31 * trajectory.hash + column;
    }
  }

  void on_episode_end(const Episode& episode) {
    const Trajectory trajectory = std::exchange(trajectories_[episode.env], {});
    const std::pair fingerprint{trajectory.hash, episode.total_reward};
    if (value_errors_.empty()) first_fingerprint_ = fingerprint;
    all_episodes_equal_ &= fingerprint == first_fingerprint_;
    if (const auto success = trajectory.records.back().outcome.success) {
      reports_success_ = true;
      success_count_ += *success ? 1 : 0;
    }
    accumulate_value_errors(trajectory);
  }

  int64_t get_step_count() const { return compared_step_count_ + std::ssize(value_errors_); }

  Action get_modal_action() const {
    const auto it = std::ranges::max_element(action_counts_, {},
                                             [](const auto& entry) { return entry.second; });
    return it != action_counts_.end() ? it->first : action_;
  }

  void write_metrics(FinalEvaluation& evaluation) const {
    HealthMetrics& metrics = evaluation.metrics;
    const auto episode_count = static_cast<double>(value_errors_.size());
    const auto step_count = static_cast<double>(std::max<int64_t>(compared_step_count_, 1));
    metrics.valued_steps = compared_step_count_;
    metrics.predicted = prediction_sum_ / step_count;
    metrics.earned = return_sum_ / step_count;
    metrics.earned_size = std::sqrt(squared_return_sum_ / step_count);
    metrics.gap_error = SampleMean(value_errors_).standard_error * episode_count / step_count;
    const auto counts = std::views::values(action_counts_);
    metrics.commonest_action = action_to_json(spec_, get_modal_action());
    if (!counts.empty())
      metrics.commonest_share =
          std::ranges::max(counts) / std::reduce(counts.begin(), counts.end());
    metrics.same_episodes = all_episodes_equal_ && episode_count > 1;
    if (reports_success_) evaluation.success_rate = success_count_ / episode_count;
  }

 private:
  struct StepRecord {
    double q_value;
    Outcome outcome;
  };
  struct Trajectory {
    std::vector<StepRecord> records;
    size_t hash = 0;
    bool has_multiple_actions = false;
  };

  // The part of a Q-value beyond a truncation cannot be verified, so it is subtracted.
  void accumulate_value_errors(const Trajectory& trajectory) {
    const double max_reward = config_.reward_clip > 0 ? config_.reward_clip : INFINITY;
    std::span records(trajectory.records);
    double tail_value = 0;
    if (!records.back().outcome.terminated) {
      tail_value = records.back().q_value;
      records = records.first(records.size() - 1);
    }
    double discounted_return = 0;
    double& value_error = value_errors_.emplace_back();
    for (const auto& [q_value, outcome] : std::views::reverse(records)) {
      const double discount = outcome.lost_life && config_.lives_terminate ? 0 : config_.gamma;
      tail_value *= discount;
      const double reward = std::clamp(outcome.reward, -max_reward, max_reward);
      discounted_return = reward + discount * discounted_return;
      prediction_sum_ += q_value - tail_value;
      return_sum_ += discounted_return;
      squared_return_sum_ += discounted_return * discounted_return;
      value_error += q_value - tail_value - discounted_return;
      ++compared_step_count_;
    }
  }

  const ReplayConfig& config_;
  const Spec& spec_;
  std::vector<Trajectory> trajectories_;    // The current episode of each environment.
  std::map<Action, double> action_counts_;  // Only over steps with more than one legal action.
  std::vector<double> value_errors_;        // Predicted minus actual return, summed per episode.
  Action action_ = Action(spec_.branch_count());
  int64_t compared_step_count_ = 0;
  double prediction_sum_ = 0;
  double return_sum_ = 0;
  double squared_return_sum_ = 0;
  std::pair<size_t, double> first_fingerprint_;
  bool all_episodes_equal_ = true;
  bool reports_success_ = false;
  double success_count_ = 0;
};

// Uses the paired estimate (equal seeds) if its standard error is smaller, else the unpaired one.
HealthMetrics::ReturnDifference compute_return_difference(
    std::span<const double> returns, std::span<const double> baseline_returns) {
  const SampleMean paired(subtract_pairs(returns, baseline_returns));
  const SampleMean policy(returns);
  const SampleMean baseline(baseline_returns);
  const double unpaired_error = std::hypot(policy.standard_error, baseline.standard_error);
  if (paired.count > 1 && paired.standard_error < unpaired_error)
    return {paired.value, paired.standard_error, paired.count};
  return {policy.value - baseline.value, unpaired_error, paired.count};
}

void collect_replay_metrics(const ReplayBuffer* replay, QFunction& policy, const Spec& spec,
                            HealthMetrics& metrics) {
  if (replay == nullptr || replay->size() == 0) return;
  metrics.replay_steps = replay->size();
  metrics.eventful_steps = count_nonmodal_rewards(replay->ring());
  const Range rewards = compute_reward_range(replay->ring());
  metrics.lowest_reward = rewards.low;
  metrics.highest_reward = rewards.high;
  const Tensor observations = sample_uniform_transitions(replay->ring(), spec).observation;
  const std::vector<LayerActivations> layers = policy.compute_activations(observations);
  for (int64_t index = 0; index < std::ssize(layers); ++index) {
    if (!layers[index].relu) continue;
    const int64_t unit_count = layers[index].activations.size(1);
    const auto dead_count = layers[index].activations.amax(0).le(0).sum().item<int64_t>();
    if (dead_count * metrics.units < metrics.dead_units * unit_count) continue;
    std::tie(metrics.layer, metrics.units, metrics.dead_units) =
        std::tie(index, unit_count, dead_count);
  }
}

}  // namespace

FinalEvaluation::FinalEvaluation(QFunction& policy, EvaluationRunner& runner,
                                 const ReplayBuffer* replay, const Config& config,
                                 const Spec& spec) {
  const bool has_baseline = config.exploration.has_baseline;
  MetricsCollector collector(config.replay, spec);
  DecisionSample decisions(spec, policy.state_size());
  Evaluator::Request request =
      runner.make_final_request(has_baseline ? kPairedShare : EvaluationRunner::kStageShare);
  if (!runner.has_step_budget()) request.min_episodes = kMinFinalEpisodes;
  if (config.evaluation.final_episodes)
    request = {.episode_count = *config.evaluation.final_episodes};
  Evaluator::Request baseline_request = request;
  request.decisions = &decisions;
  request.before_step = std::bind_front(&MetricsCollector::on_before_step, &collector);
  request.after_step = [&](const Actor& actor, std::span<const int64_t>, const Step& step) {
    collector.on_step(actor, step);
    return true;
  };
  request.after_episode = [&](const Episode& episode) {
    collector.on_episode_end(episode);
    max_episode_length = std::max(max_episode_length, episode.length);
  };
  result = runner.run_final_episodes(policy, request);
  result.metric_names = config.env.metrics;
  if (has_baseline) {
    baseline_request.plays_baseline = true;
    baseline_request.episode_count = std::ssize(result.episodes);
    result.set_baseline(runner.run_final_episodes(policy, baseline_request).episodes);
  }
  collector.write_metrics(*this);
  collect_replay_metrics(replay, policy, spec, metrics);
  if (metrics.replay_steps > 0 && spec.frames == 1 && policy.state_size() == 0) {
    metrics.history_gain = estimate_history_gain(
        HistorySampler(replay->ring(), spec).make_sample(policy, config.replay.gamma));
  }
  const int64_t mean_length = collector.get_step_count() / std::ssize(result.episodes);
  compare_with_naive_policies(policy, runner, config, spec, collector.get_modal_action(),
                              mean_length);

  const auto play_tree = [&](QFunction& tree, DecisionSample* visited) {
    request = runner.make_final_request(visited != nullptr ? 1.0 / 3 : 1);
    if (runner.has_step_budget() && request.step_budget < mean_length) return EvaluationResult();
    request.episode_count = std::ssize(result.episodes);
    request.decisions = visited;
    return visited != nullptr ? runner.run_episodes(tree, "episodes for the tree", request)
                              : runner.run_final_episodes(tree, request);
  };
  const ExplanationEpisodes episodes{result, play_tree};
  explanation = explain_policy(policy, spec, decisions.get_decisions(), &episodes);
}

void FinalEvaluation::compare_with_naive_policies(QFunction& policy, EvaluationRunner& runner,
                                                  const Config& config, const Spec& spec,
                                                  const Action& modal_action, int64_t mean_length) {
  const std::vector<double> returns = result.list_returns();
  Random rng(config.seed, "random play");
  const auto sample_legal_action = [&](const uint8_t* mask, std::span<int64_t> out) {
    sample_random_action(spec, mask, rng, out);
  };
  // Runs one of `remaining_count` policies, which share the remaining budget with the tree.
  const auto run_naive_policy = [&](int64_t remaining_count, const Actor::MaskPolicy& mask_policy) {
    Evaluator::Request request =
        runner.make_final_request(1 / static_cast<double>(remaining_count + 1));
    request.episode_count = std::ssize(returns);
    request.mask_policy = mask_policy;
    return runner.run_final_episodes(policy, request).list_returns();
  };
  const bool has_dominant_action = metrics.commonest_share >= kDominantActionFraction;
  const auto random_returns = run_naive_policy(has_dominant_action ? 2 : 1, sample_legal_action);
  random_return = compute_mean(random_returns);
  metrics.over_random = compute_return_difference(returns, random_returns);

  if (!has_dominant_action) return;
  const int64_t count = std::min(std::ranges::max(get_branch_sizes(spec)), kMaxConstantBaselines);
  // A policy that takes only one action equals that constant baseline, so the baseline is skipped.
  for (int64_t i = metrics.commonest_share == 1 ? 1 : 0; i < count; ++i) {
    // Stop once the remaining step budget is below one episode.
    if (runner.has_step_budget() && metrics.has_rival &&
        runner.make_final_request(1).step_budget < mean_length)
      break;
    const Action action = shift_action(spec, modal_action, i, count);
    const auto select_constant = [&](const uint8_t* mask, std::span<int64_t> out) {
      const auto is_legal = [&](int64_t column) { return !spec.masked || mask[column] != 0; };
      if (!std::ranges::all_of(action, is_legal)) sample_legal_action(mask, out);
      for (size_t branch = 0; branch < out.size(); ++branch) {
        if (is_legal(action[branch])) out[branch] = action[branch];
      }
    };
    const auto advantage =
        compute_return_difference(returns, run_naive_policy(count - i, select_constant));
    if (metrics.has_rival && advantage.mean >= metrics.over_rival.mean) continue;
    metrics.has_rival = true;
    metrics.rival_action = action_to_json(spec, action);
    metrics.over_rival = advantage;
  }
}

}  // namespace dqn
