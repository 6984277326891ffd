#include "algorithms/pqn_rollouts.h"

#include <algorithm>
#include <cmath>

#include "env/choices.h"
#include "replay/lambda_returns.h"

namespace dqn {

PqnRollouts::PqnRollouts(const AgentContext& context, ReplayBuffer& buffer, QFunction& online)
    : config_(context.config.replay.batch),
      gamma_(context.config.replay.gamma),
      lambda_(context.config.agent.q_lambda),
      spec_(context.spec),
      branches_({.fused = context.backend.fused}, get_branch_sizes(spec_)),
      buffer_(buffer),
      ring_(buffer.ring()),
      online_(online),
      next_values_(ring_.slot_count(), kUnknown),
      returns_(ring_.slot_count()),
      rng_(context.config.seed, "minibatches") {
  Transitions batch = buffer.batch();
  batch.slot = make_host_tensor(batch.reward.sizes(), at::kLong);
  batch.next_observation.reset();
  buffer.share_batch(batch);
}

void PqnRollouts::record_next_values(const Actor& actor) {
  for (int64_t env = 0; ring_.size() > 0 && env < ring_.env_count(); ++env) {
    const int64_t slot = ring_.get_previous_slot(ring_.head() + env);
    if (!ring_.ends_episode(slot))
      next_values_[slot] = actor.get_max_q_value(env).value_or(kUnknown);
  }
}

void PqnRollouts::record_step() {
  std::fill_n(&next_values_[ring_.get_previous_slot(ring_.head())], ring_.env_count(), kUnknown);
  order_.clear();
}

void PqnRollouts::sample(double /*progress*/) {
  if (order_.empty()) finalize_rollout();
  std::vector<int64_t> slots(config_.size);
  for (int64_t& slot : slots) {  // incremental Fisher-Yates shuffle
    cursor_ %= std::ssize(order_);
    std::swap(order_[cursor_], order_[cursor_ + rng_.uniform_int(std::ssize(order_) - cursor_)]);
    slot = order_[cursor_++];
  }
  buffer_.read_transitions(slots);
  const ValueNormalization& normalization = online_.value_normalization();
  const std::span batch_slots(data<int64_t>(batch().slot), batch().slot.numel());
  for (float* reward = data(batch().reward); const int64_t slot : batch_slots)
    *reward++ = static_cast<float>(normalization.normalize(returns_[slot]));
}

void PqnRollouts::finalize_rollout() {
  // The actor has not evaluated the successors of the newest steps or of truncated steps.
  std::vector<int64_t> pending;
  for (int64_t age = 0; age < ring_.size(); ++age) {
    const int64_t slot = ring_.get_slot_by_age(age);
    if (std::isnan(next_values_[slot]) && !ring_.terminates(slot) && !ring_.is_skipped(slot))
      pending.push_back(slot);
  }
  constexpr size_t kMaxRows = 256;
  for (size_t i = 0; i < pending.size(); i += kMaxRows)
    compute_next_values(std::span(pending).subspan(i, std::min(kMaxRows, pending.size() - i)));
  compute_lambda_returns(ring_, next_values_, gamma_, lambda_, returns_);

  // Sequences do not overlap, and start after the rows reserved for the first burn-in.
  const bool is_recurrent = config_.state_size > 0;
  const int64_t env_count = ring_.env_count();
  const int64_t max_rows = ring_.capacity() / env_count - (is_recurrent ? config_.burn_in : 0);
  const int64_t row_count = std::min(ring_.size() / env_count, max_rows);
  for (int64_t row = row_count - 1; row >= 0; row -= is_recurrent ? config_.sequence_length : 1) {
    for (int64_t env = 0; env < env_count; ++env) {
      const int64_t slot = ring_.get_slot_by_age(row * env_count + env);
      if (is_recurrent || !ring_.is_skipped(slot)) order_.push_back(slot);
    }
  }
  cursor_ = 0;
}

void PqnRollouts::compute_next_values(std::span<const int64_t> slots) {
  const int64_t slot_count = std::ssize(slots);
  Frames frames(spec_, slot_count);
  RecurrentState recurrent;
  if (const int64_t state_width = config_.state_size; state_width > 0) {
    // The ring stores the recurrent state before each step, so recompute that step first.
    recurrent.state = make_host_tensor({slot_count, state_width});
    for (int64_t i = 0; i < slot_count; ++i) {
      std::ranges::copy(ring_.state(slots[i]), data(recurrent.state) + i * state_width);
      ring_.copy_observation(slots[i], frames, i);
    }
    online_.compute_normalized_values(frames.observations(), nullptr, &recurrent);
  }
  for (int64_t i = 0; i < slot_count; ++i) ring_.copy_next_observation(slots[i], frames, i);
  const Tensor q = online_.compute_normalized_values(frames.observations(), nullptr, &recurrent);
  const Tensor max_q = select_group(branches_.backend(), q, branches_.argmax(q, frames.masks()), 1);
  for (int64_t i = 0; i < slot_count; ++i)
    next_values_[slots[i]] = online_.value_normalization().denormalize(data(max_q)[i]);
}

void PqnRollouts::visit(StateVisitor& visitor) {
  visitor.array("next_values", next_values_);
  visitor.visit_component("random", rng_);
  if (visitor.restoring()) order_.clear();
}

}  // namespace dqn
