#include "agent/network_agent.h"

#include "agent/device_updater.h"
#include "net/layout.h"

namespace dqn {

NetworkAgent::NetworkAgent(const AgentContext& context,
                           const TargetEstimatorFactory& make_estimator)
    : context_(context),
      learner_(context.backend, context.config.learner, context.spec, context.ranks,
               make_estimator),
      policy_copies_{&learner_.online()} {
  const NetworkConfig& network = context.config.learner.network;
  if (Layout(network, context.spec).normalizes_inputs)
    input_normalizer_ = std::make_unique<ObservationNormalizer>(context.spec, network);
  if (context.config.agent.measures_returns)
    return_normalizer_ = std::make_unique<ReturnNormalizer>(context);
  if (Network* target = learner_.target_estimator().target_network())
    policy_copies_.push_back(target);
  if (context.config.agent.weight_average == 0) return;
  average_ = make_network(context.backend, network, context.spec);
  average_->copy_from(learner_.online());
  policy_copies_.push_back(average_.get());
}

void NetworkAgent::set_source(ExperienceSource& source, DeviceFrames* frames) {
  source_ = &source;
  device_frames_ = frames;
  add_learner(learner_, average_.get());
}

void NetworkAgent::add_learner(Learner& learner, Network* frozen) {
  Network* const target = learner.target_estimator().target_network();
  for (Network* network : {&learner.online(), target, frozen}) {
    if (network != nullptr) all_networks_.push_back(network);
  }
  std::unique_ptr<Updater> updater = std::make_unique<HostUpdater>(*source_, learner);
  if (Accelerator* accelerator = context_.accelerator) {
    // Ranks sum their gradients through the host, and the user's torso may read values there.
    const bool is_capturable =
        context_.ranks.size() == 1 && !context_.config.learner.network.has_user_torso();
    updater = std::make_unique<DeviceUpdater>(*accelerator, *source_, learner, is_capturable,
                                              device_frames_);
  }
  updaters_.emplace(updaters_.begin(), &learner, std::move(updater));
}

void NetworkAgent::on_weights_loaded() {
  Network& online = learner_.online();
  return_normalizer_ ? return_normalizer_->initialize_from_pretrained(online)
                     : online.rescale({.scale = context_.spec.reward_scale});
  for (Network* network : policy_copies_) network->copy_from(online);
  if (input_normalizer_)
    input_normalizer_->initialize_from_pretrained(online.get_input_normalization());
  if (return_normalizer_) apply_return_normalization();
}

int64_t NetworkAgent::count_due_updates(StepRange steps) const {
  const AgentConfig& config = context_.config.agent;
  return steps.count_multiples(config.train_every) * config.gradient_steps;
}

void NetworkAgent::update(double learning_rate, double progress) {
  source_->sample(progress);
  for (const auto& [learner, updater] : updaters_) updater->run_update(learning_rate);
}

UpdateResult NetworkAgent::collect_results() {
  UpdateResult result;
  for (const auto& [learner, updater] : updaters_) result = updater->collect_results();
  return result;
}

void NetworkAgent::end_step(StepRange steps) {
  const AgentConfig& config = context_.config.agent;
  if (config.target_every && steps.count_multiples(*config.target_every) > 0) {
    for (const auto& [learner, updater] : updaters_)
      learner->target_estimator().target_network()->weights().copy_(learner->online().weights());
  }
  // Weights a few updates apart are nearly equal, so the average samples them once a period.
  const int64_t period = 16 * config.train_every;
  if (const int64_t period_count = steps.count_multiples(period); average_ && period_count > 0) {
    const double window = config.weight_average * static_cast<double>(steps.after);
    average_->weights().lerp_(learner_.online().weights(),
                              std::min(static_cast<double>(period_count * period) / window, 1.0));
  }
}

void NetworkAgent::initialize_inputs(const Tensor& observations) {
  for (Network* network : all_networks_)
    network->calibrate_pixel_scale(observations, context_.ranks);
}

void NetworkAgent::fit_normalizers(const RingBuffer& log, int64_t next_update_step) {
  if (input_normalizer_) {
    Frames observation(context_.spec, 1);
    for (int64_t index = 0; index < log.size(); ++index) {
      log.copy_observation(log.slot(index), observation, 0);
      input_normalizer_->add_observation(observation.bytes(0));
    }
    apply_input_normalization();
  }
  if (!return_normalizer_) return;
  update_return_normalization(log, 0, nullptr);
  return_normalizer_->end_warmup(next_update_step);
}

void NetworkAgent::apply_input_normalization() {
  const auto normalization = input_normalizer_->compute_normalization(context_.ranks);
  for (Network* network : all_networks_) network->set_input_normalization(normalization);
}

void NetworkAgent::update_return_normalization(const RingBuffer& ring, int64_t step,
                                               const HindsightRelabeler* hindsight) {
  const ReturnStatistics statistics(ring, context_.config.replay.gamma, context_.ranks, hindsight);
  on_return_statistics(ring, statistics);
  const auto [normalization, preserves_values] =
      return_normalizer_->update(ring, statistics, learner_.online(), step);
  for (Network* network : policy_copies_)
    preserves_values ? network->rescale(normalization)
                     : network->set_value_normalization(normalization);
  apply_return_normalization();
}

void NetworkAgent::apply_return_normalization() {
  const ValueNormalization& normalization = learner_.online().value_normalization();
  for (ReplayBuffer* buffer : buffers_) buffer->set_normalization(normalization);
  const RewardStatistics statistics = return_normalizer_->get_reward_statistics(normalization);
  for (const auto& [learner, updater] : updaters_) {
    if (learner->set_reward_statistics(statistics)) updater->recapture_graph();
  }
}

void NetworkAgent::visit(StateVisitor& state) {
  learner_.visit(state);
  if (input_normalizer_) state.visit_component("statistics", *input_normalizer_);
  if (average_) state.visit_component("average", *average_);
  if (return_normalizer_) state.visit_component("normalizer", *return_normalizer_);
  if (return_normalizer_ && state.restoring()) apply_return_normalization();
}

}  // namespace dqn
