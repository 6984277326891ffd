#include "tasks/offline/behaviour_model.h"

#include "agent/imitation_loss.h"
#include "agent/learner.h"
#include "agent/normalization/observation_normalizer.h"
#include "net/layout.h"
#include "tasks/offline/features.h"
#include "train/resources.h"

namespace dqn {

std::vector<float> fit_behaviour_model(int64_t frame_stack, const EpisodeSample& training,
                                       std::span<EpisodeSample* const> held_out) {
  constexpr int64_t kUpdateCount = 1500;
  constexpr int64_t kBatchSize = 128;
  constexpr double kMaskedLogit = -1e4;
  const Config defaults = make_default_config();
  const LearnerConfig& config = defaults.learner;
  const Spec spec = make_stacked_spec(training.log->spec, frame_stack);
  ThreadPool pool;
  const Backend backend = make_backend(defaults.compute, pool);
  const auto network = make_initial_network(backend, config, spec, Communicator::single_process());
  const Frames frames(training.observations, {});
  if (Layout(config.network, spec).normalizes_inputs) {
    ObservationNormalizer normalizer(spec, config.network);
    for (int64_t index = 0; index < training.size(); ++index)
      normalizer.add_observation(frames.bytes(index));
    network->set_input_normalization(normalizer.compute_normalization());
  }

  GradientEngine engine(backend, network->leaves());
  Optimizer optimizer(backend, config.optimizer, network->weights(), network->leaves(), {});
  Random random(0, "behaviour");
  Frames batch(make_observation_tensor(spec, kBatchSize), {});
  const Tensor actions = make_host_tensor({kBatchSize}, at::kLong);
  const Tensor indexes = make_host_tensor({kBatchSize}, at::kLong);
  const Tensor grad_output = network->weights().new_ones({});
  for (int64_t update = 0; update < kUpdateCount; ++update) {
    for (int64_t row = 0; row < kBatchSize; ++row) {
      int64_t index = random.uniform_int(training.size());
      if (std::isnan(training.get_reward(index))) --index;
      batch.copy_rows(row, frames, index);
      data<int64_t>(indexes)[row] = index;
      data<int64_t>(actions)[row] = training.get_action(index);
    }
    optimizer.begin_step(2 * defaults.schedule.learning_rate.start *
                         static_cast<double>(kUpdateCount - update) / kUpdateCount);
    Tensor logits = network->forward(batch.observations(), nullptr);
    if (const Tensor& masks = training.masks; masks.defined())
      logits = logits.masked_fill(masks.index_select(0, indexes).logical_not(), kMaskedLogit);
    optimizer.step(engine.compute_gradients(compute_imitation_loss(backend, logits, actions, {}),
                                            grad_output));
  }
  for (EpisodeSample* sample : held_out) {
    const Tensor logits = network->compute_normalized_values(sample->observations, nullptr);
    sample->behaviour_probs = sample->apply_masks(logits).softmax(1);
  }

  const Tensor x = embed_observations(*network, training.observations);
  const Tensor leverage = compute_bilinear(x, invert_gram(x.t().mm(x), kLeverageRidge), x);
  std::vector<float> transition_leverages;
  for (const Log::Episode& episode : training.episodes)
    std::copy_n(data<double>(leverage) + episode.first_row, episode.transition_count(),
                std::back_inserter(transition_leverages));
  return transition_leverages;
}

}  // namespace dqn
