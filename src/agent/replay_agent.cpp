#include "agent/replay_agent.h"

#include "env/env_runner.h"

namespace dqn {

ReplayAgent::ReplayAgent(const AgentContext& context, const TargetEstimatorFactory& make_estimator)
    : NetworkAgent(context, make_estimator),
      buffer_(context.spec, context.config.replay,
              DeviceFrames::should_mirror(context.accelerator, context.spec, context.config.replay),
              context.shared_replay),
      tuner_(context.config.replay, context.spec, buffer_),
      relabelled_observation_(context.spec.goals ? context.spec.observation_bytes() : 0) {
  add_buffer(buffer_);
  if (buffer_.batch().get_frames().is_by_reference())
    device_frames_ = std::make_unique<DeviceFrames>(*context.accelerator, context.spec, buffer_);
}

void ReplayAgent::set_exploration(std::unique_ptr<ExplorationStrategy> exploration) {
  exploration_ = std::move(exploration);
  add_learner(exploration_->learner(), exploration_->frozen_network());
}

void ReplayAgent::start_episodes(const Observations& first) {
  if (!std::exchange(has_started_, true)) {
    Frames frames(context().spec, buffer_.ring().env_count());
    frames.copy_rows(0, first, 0, frames.row_count());
    initialize_inputs(frames.observations());
    on_first_reset();
  }
  buffer_.start(first);
  if (device_frames_) device_frames_->upload_head();
}

std::span<const int64_t> ReplayAgent::override_actions(const Actor& /*actor*/,
                                                       std::span<const int64_t> actions,
                                                       const Observations& observations) {
  return exploration_ ? exploration_->override_actions(actions, observations) : actions;
}

void ReplayAgent::observe(std::span<const int64_t> actions, const Tensor& states, const Step& step,
                          StepRange steps) {
  buffer_.add(actions, step, data(states));
  if (exploration_) exploration_->observe(step);
  if (device_frames_) device_frames_->upload_head();
  if (return_normalizer() != nullptr && return_normalizer()->is_update_due(buffer_.ring(), steps))
    update_return_normalization(buffer_.ring(), steps.after, buffer_.hindsight());
  if (input_normalizer() == nullptr) return;
  add_observation_statistics(step.next);
  // The statistics soon converge, and copying them into the networks costs as much as a step.
  constexpr int64_t kRefreshSteps = 256;
  if (steps.before < kRefreshSteps || steps.count_multiples(kRefreshSteps) > 0)
    apply_input_normalization();
}

void ReplayAgent::add_observation_statistics(const Observations& observations) {
  for (int64_t env = 0; env < buffer_.ring().env_count(); ++env) {
    input_normalizer()->add_observation(observations.bytes(env));
    if (buffer_.hindsight() == nullptr) continue;
    // The goals that the network is given are mostly ones that were achieved.
    std::byte* const relabelled = relabelled_observation_.data();
    std::copy_n(observations.bytes(env), relabelled_observation_.size(), relabelled);
    buffer_.hindsight()->set_goal_to_achieved(relabelled);
    input_normalizer()->add_observation(relabelled);
  }
}

void ReplayAgent::relabel_goals(EnvRunner& environments) {
  if (buffer_.hindsight() != nullptr)
    buffer_.relabel(std::bind_front(&EnvRunner::compute_goal_rewards, &environments));
}

int64_t ReplayAgent::count_due_updates(StepRange steps) const {
  const Config& config = context().config;
  if (steps.after <= config.agent.warmup || buffer_.size() < config.replay.batch.size) return 0;
  return NetworkAgent::count_due_updates(steps);
}

void ReplayAgent::visit(StateVisitor& state) {
  state.visit_component("replay", buffer_);
  if (exploration_) exploration_->visit(state);
  if (return_normalizer() != nullptr) state.visit_component("normalizer", tuner_);
  NetworkAgent::visit(state);
  if (device_frames_ && state.restoring()) device_frames_->upload_all();
}

}  // namespace dqn
