#pragma once

#include "agent/actor.h"
#include "eval/training_counters.h"

namespace dqn {

// The progress of a run, and its epsilon and learning rate there.
class Schedules {
 public:
  Schedules(const ScheduleConfig& config, const ExplorationConfig& exploration,
            const TrainingCounters& counters)
      : config_(config),
        exploration_(exploration),
        counters_(counters),
        horizon_steps_((has_horizon() ? config.horizon : config.initial_length).steps.value_or(0)),
        horizon_episodes_(
            (has_horizon() ? config.horizon : config.initial_length).episodes.value_or(0)) {}

  [[nodiscard]] double get_fraction_done() const { return get_fraction(config_.length); }

  // The horizon that was given, or else the run's initial length.
  [[nodiscard]] RunLength get_horizon() const {
    if (has_horizon()) return config_.horizon;
    if (horizon_steps_ > 0) return {.steps = horizon_steps_};
    return {.episodes = horizon_episodes_};
  }
  // Above 1 in a run that has been extended.
  [[nodiscard]] double get_progress() const { return get_fraction(get_horizon()); }

  [[nodiscard]] double get_epsilon() const {
    if (counters_.step_count() < exploration_.warmup) return 1;
    // In short episodes a random action costs little, and the same fraction of steps would try the
    // other actions too seldom to learn their rare outcomes.
    constexpr double kMinEpsilon = 0.01;
    constexpr double kRandomActionsPerEpisode = 0.25;
    const double length = counters_.get_step_weighted_length();
    const double auto_end =
        std::max(kMinEpsilon, length > 0 ? kRandomActionsPerEpisode / std::max(length, 1.0) : 0);
    const double end =
        exploration_.epsilon_end.value_or(exploration_.has_noisy_layers ? 0 : auto_end);
    const double start =
        exploration_.epsilon_start.value_or(std::max(end, exploration_.auto_epsilon_start));
    const Schedule schedule{start, end, exploration_.epsilon_decay, exploration_.is_exponential};
    // While rewards are sparse, a greedy policy would only repeat what has earned nothing.
    return std::max(schedule.evaluate(get_progress()), std::min(get_reward_sparsity() / 2, start));
  }

  // Repeated actions reach distant states, whereas single ones find a sequence such as take, turn
  // and open, and do not crash a vehicle. A task may need either, so by default episodes alternate.
  [[nodiscard]] Exploration get_exploration() const {
    const int64_t episodes_per_env = counters_.episode_count() / exploration_.total_env_count;
    // Every second episode of a baseline is unperturbed, or it might never reach its goal.
    const bool is_demonstration = is_baseline_acting() && episodes_per_env % 2 == 0 &&
                                  !exploration_.epsilon_start &&
                                  counters_.step_count() >= exploration_.warmup;
    return {.epsilon = is_demonstration ? 0 : get_epsilon(),
            .is_step_fraction = exploration_.epsilon_start || exploration_.epsilon_end,
            .repeats_actions = exploration_.epsilon_end || exploration_.has_noisy_layers ||
                               episodes_per_env % 2 == 0};
  }

  // A baseline replaces the greedy policy for the first steps.
  [[nodiscard]] bool is_baseline_acting() const {
    constexpr int64_t kMinSteps = 1000;
    constexpr double kMinProgress = 0.05;
    return exploration_.has_baseline &&
           (counters_.step_count() < kMinSteps || get_progress() < kMinProgress);
  }

  // Without a horizon it spans the current length, or an extended run could learn nothing more.
  [[nodiscard]] double get_learning_rate() const {
    return config_.learning_rate.evaluate(has_horizon() ? get_progress() : get_fraction_done());
  }

  void visit(StateVisitor& state) {
    state.visit_count("horizon_steps", horizon_steps_);
    state.visit_count("horizon_episodes", horizon_episodes_);
    state.require(horizon_steps_ > 0 || horizon_episodes_ > 0, "horizon_episodes");
  }

 private:
  [[nodiscard]] bool has_horizon() const { return config_.horizon != RunLength(); }

  // Near 1 while most episodes repeat the previous return and length; 0 once enough have not.
  [[nodiscard]] double get_reward_sparsity() const {
    if (exploration_.epsilon_end || exploration_.has_noisy_layers) return 0;
    constexpr double kSufficientEpisodes = 200;
    const auto novel_count = static_cast<double>(counters_.novel_episode_count());
    const auto total_count = static_cast<double>(counters_.episode_count());
    return (total_count - novel_count) / std::max(total_count, 1.0) *
           std::max(1 - novel_count / kSufficientEpisodes, 0.0);
  }

  double get_fraction(const RunLength& length) const {
    return static_cast<double>(length.steps ? counters_.step_count() : counters_.episode_count()) /
           static_cast<double>(length.steps.value_or(length.episodes.value_or(1)));
  }

  ScheduleConfig config_;
  ExplorationConfig exploration_;
  const TrainingCounters& counters_;
  int64_t horizon_steps_;  // 0 if the horizon is in episodes
  int64_t horizon_episodes_;
};

}  // namespace dqn
