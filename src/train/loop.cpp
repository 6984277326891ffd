#include "train/loop.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

namespace dqn {

int64_t TrainingLoop::start_updates(StepRange steps) const {
  const int64_t count = context_.agent.count_due_updates(steps);
  for (int64_t i = 0; i < count; ++i)
    context_.agent.update(context_.schedules.get_learning_rate(),
                          context_.schedules.get_progress());
  return count;
}

void TrainingLoop::finish_updates(int64_t count) const {
  if (count == 0) return;
  const UpdateResult result = context_.agent.collect_results();
  context_.backend.thread_pool->record_iterations(count);
  context_.counters.add_updates(count, result.loss);
  check_finite(std::isfinite(result.loss), "the loss");
  check_finite(std::isfinite(result.gradient_norm), "the gradient");
}

void TrainingLoop::check_finite(bool is_finite, std::string_view quantity) const {
  if (is_finite) return;
  const LearnerConfig& learner = context_.config.learner;
  throw std::runtime_error(fmt::format(
      "step {}: {} is not finite; the likely cause is a learning rate that is too high (lr {}{}), "
      "or very large rewards{}",
      context_.counters.step_count(), quantity, context_.config.schedule.learning_rate.start,
      learner.thresholds.clip_norm == 0 ? ", with clipping off" : "",
      learner.network.has_user_torso() ? ", or the torso, which takes observations as they are"
      : learner.network.normalize      ? ""
                                       : " or observations (try --normalize true)"));
}

StepRange OfflineLoop::step() {
  TrainingCounters& counters = context().counters;
  const StepRange steps{counters.step_count(), counters.step_count() + context().ranks.size()};
  counters.set_rank_steps(++rank_steps_);
  context().agent.begin_offline_step(steps);
  finish_updates(start_updates(steps));
  context().agent.end_step(steps);
  return steps;
}

void OfflineLoop::visit(StateVisitor& state) {
  state.visit_count("rollout.steps", rank_steps_);
  context().counters.set_rank_steps(rank_steps_);
}

OnlineLoop::OnlineLoop(const Context& context, const Task& task, std::shared_ptr<Batch> batch)
    : TrainingLoop(context),
      environments_(std::move(batch), Random(context.config.seed, "training episodes").next_bits()),
      actor_(context.backend, environments_.spec(), environments_.size(), context.config.seed,
             context.config.exploration.epsilon_repeat),
      evaluation_runner_(context.backend, context.config, task, environments_, context.counters),
      resets_episodes_(environments_.spec().time_limit == 0 && !task.scoring) {
  context.agent.start_episodes(environments_.observations());
  actor_.reset(context.agent.policy());
}

StepRange OnlineLoop::step() {
  const auto& [config, backend, ranks, agent, counters, schedules, recorder] = context();
  const int64_t start = counters.step_count();
  const StepRange steps{start, start + environments_.size() * ranks.size()};
  const Exploration exploration = schedules.get_exploration();
  const Observations& observations = environments_.observations();
  const auto selected =
      actor_.select_epsilon_greedy(agent.policy(), observations, exploration,
                                   schedules.is_baseline_acting() ? &environments_ : nullptr);
  const auto actions = agent.override_actions(actor_, selected, observations);
  // If the environments are in other processes or the learner is on a GPU, the two run concurrently
  // and the updates lack this step. The number of cores does not decide that, so results repeat.
  const bool is_concurrent = environments_.begin_step(actions) || backend.accelerator != nullptr;
  const int64_t pending_count = is_concurrent ? start_updates(steps) : 0;
  const Step& step = environments_.step(actions);
  counters.set_rank_steps(environments_.step_count());
  finish_updates(pending_count);
  agent.observe(actions, actor_.input_states(), step, steps);
  actor_.reset(step);
  if (!is_concurrent) finish_updates(start_updates(steps));
  agent.end_step(steps);
  counters.record_episodes(environments_, recorder, exploration.epsilon);
  agent.relabel_goals(environments_);
  if (resets_episodes_ && is_reset_due()) {
    ++reset_count_;
    restart_episodes();
  }
  return steps;
}

// Evaluation starts from a reset, so training has to see those states too, even if the environment
// never ends an episode. The first episode may be long, in case it ends by itself. Later ones last
// for the evaluation's time limit, but the nth for n times that if n is a power of two, so that an
// ending at any distance is still reached.
bool OnlineLoop::is_reset_due() {
  constexpr double kMaxFirstEpisodeProgress = 0.1;
  const auto length = static_cast<int64_t>(
      context().ranks.all_reduce_max(static_cast<double>(environments_.get_max_active_length())));
  const int64_t limit =
      std::max(evaluation_runner_.get_time_limit(), 2 * context().counters.max_complete_length());
  const bool is_long_episode = std::has_single_bit(static_cast<uint64_t>(reset_count_));
  if (reset_count_ > 0) return length >= limit * (is_long_episode ? reset_count_ : 1);
  return length >= limit && (length >= Evaluator::kDefaultTimeLimit ||
                             context().schedules.get_progress() >= kMaxFirstEpisodeProgress);
}

void OnlineLoop::restart_episodes() {
  const auto& [config, backend, ranks, agent, counters, schedules, recorder] = context();
  environments_.clear_ended_episodes();  // `step` has recorded those
  environments_.truncate_episodes();
  counters.record_episodes(environments_, recorder, schedules.get_epsilon(),
                           /*were_truncated=*/true);
  const std::string stream = fmt::format("training episodes from {}", counters.step_count());
  environments_.reset(Random(config.seed, stream).next_bits());
  agent.start_episodes(environments_.observations());
  actor_.reset(agent.policy());
}

void OnlineLoop::visit(StateVisitor& state) {
  state.visit_component("actor", actor_);
  state.visit_component("rollout", environments_);
  context().counters.set_rank_steps(environments_.step_count());
  state.visit_component("arena", evaluation_runner_);
  state.visit_count("resets.count", reset_count_);
}

}  // namespace dqn
