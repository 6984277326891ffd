#include "agent/learner.h"

#include "agent/forward_passes.h"
#include "kernels/dense_stack.h"
#include "net/layout.h"
#include "ops/accelerator.h"
#include "ops/flat.h"
#include "ops/rows.h"

namespace dqn {
namespace {

void all_reduce_tensor(Communicator& ranks, const Tensor& flat) {
  if (ranks.size() == 1) return;
  const Tensor host_copy = flat.cpu();
  ranks.all_reduce_sum(std::span(data(host_copy), host_copy.numel()));
  if (!flat.is_cpu()) flat.copy_(host_copy);
}

}  // namespace

std::unique_ptr<Network> make_initial_network(const Backend& backend, const LearnerConfig& config,
                                              const Spec& spec, Communicator& ranks,
                                              std::shared_ptr<Head> head) {
  auto network = make_network(backend, config.network, spec, std::move(head));
  Random rng(config.seed, "weights");
  network->initialize(rng);
  if (!ranks.is_root()) network->weights().zero_();
  all_reduce_tensor(ranks, network->weights());
  return network;
}

Learner::Learner(const Backend& backend, const LearnerConfig& config, const Spec& spec,
                 Communicator& ranks, const TargetEstimatorFactory& make_estimator,
                 std::shared_ptr<Head> head)
    : backend_(backend),
      config_(config),
      ranks_(ranks),
      online_(make_initial_network(backend, config, spec, ranks, std::move(head))),
      multiply_add_count_(Layout(config.network, spec, online_->head()).count_multiply_adds() *
                          static_cast<double>(config.batch.get_observation_count())),
      estimator_(make_estimator(backend, config, spec, *online_)),
      hyperparameters_(config.thresholds, {}, online_->head().get_loss_term_count()),
      gradient_engine_(backend, online_->leaves()),
      optimizer_(backend, config.optimizer, online_->weights(), online_->leaves(),
                 estimator_->target_network() != nullptr ? estimator_->target_network()->weights()
                                                         : Tensor()),
      noise_rng_(config.seed, "online noise"),
      rank_weight_(online_->weights().new_full({}, 1.0 / ranks.size())) {
  optimizer_.set_clip_norm(hyperparameters_.clip_norm);
}

Learner::UpdateOutput Learner::update(const Transitions& batch) {
  UpdateOutput result{compute_loss(batch)};
  result.gradient_norm = optimizer_.step(compute_gradients(result.loss));
  return result;
}

Loss Learner::compute_loss(const Transitions& batch) {
  // A penalty needs the outputs of all actions.
  const bool selects_action = !penalty_ && can_select_action(*online_, batch);
  Tensor outputs;
  Tensor target;
  const auto run_passes = [&](int64_t begin, int64_t end) {
    if (end == 2) {
      const c10::NoGradGuard no_grad;
      target = estimator_->compute_targets(batch, hyperparameters_);
    }
    if (begin != 0) return;
    outputs =
        forward_current_observations(*online_, config_.batch, batch, noise_rng_,
                                     selects_action ? &Network::forward_hidden : &Network::forward);
    if (selects_action) outputs = online_->forward_action(outputs, batch.action);
  };
  if (backend_.accelerator != nullptr) {
    backend_.accelerator->run_concurrently([&] { run_passes(0, 1); }, [&] { run_passes(1, 2); });
  } else {
    should_overlap_passes() ? backend_.thread_pool->parallel_for(2, run_passes) : run_passes(0, 2);
  }
  const Head& head = online_->head();
  const Tensor group_indices = selects_action ? make_zero_indices(outputs.size(0)) : batch.action;
  Loss loss = head.compute_loss(outputs, group_indices, target, batch.weight, hyperparameters_);
  if (penalty_) loss.mean = loss.mean.add(penalty_(head, outputs, batch, hyperparameters_));
  return loss;
}

std::vector<Tensor> Learner::compute_gradients(const Loss& loss) {
  std::vector<Tensor> gradients = gradient_engine_.compute_gradients(loss.mean, rank_weight_);
  if (ranks_.size() == 1) return gradients;
  const std::vector<Tensor>& leaves = online_->leaves();
  if (!reduced_gradient_.defined())
    reduced_gradient_ = online_->weights().new_zeros(online_->weights().sizes());
  gather_gradients(leaves, gradients, reduced_gradient_);
  all_reduce_tensor(ranks_, reduced_gradient_);
  // A user torso may branch on data, so a leaf with no local gradient may have one on another rank.
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i].requires_grad()) gradients[i] = view_like(reduced_gradient_, leaves[i]);
  }
  return gradients;
}

// One core per pass needs one synchronization and keeps each network in one cache. That is faster
// than splitting the batch, unless the batch is large and the targets take more work: several
// passes, or all actions against the online pass's one. A user torso cannot be split.
bool Learner::should_overlap_passes() const {
  const int thread_count = backend_.thread_pool != nullptr ? backend_.thread_pool->size() : 1;
  if (thread_count == 1 || estimator_->forward_pass_count() == 0) return false;
  return multiply_add_count_ < kernels::kMinParallelWork || config_.network.has_user_torso() ||
         (thread_count == 2 && estimator_->forward_pass_count() == 1 &&
          !online_->has_separable_output());
}

bool Learner::set_reward_statistics(const RewardStatistics& statistics) {
  const ScaledHyperparameters scaled(config_.thresholds, statistics,
                                     online_->head().get_loss_term_count());
  optimizer_.set_clip_norm(scaled.clip_norm);
  return std::exchange(hyperparameters_, scaled) != scaled;
}

void Learner::visit(StateVisitor& visitor) {
  visitor.visit_component("online", *online_);
  visitor.visit_component("optimizer", optimizer_);
  visitor.visit_component("online_noise", noise_rng_);
  estimator_->visit(visitor);
}

}  // namespace dqn
