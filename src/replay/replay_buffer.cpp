#include "replay/replay_buffer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/schedule.h"

namespace dqn {
namespace {

// Added to |td_error|, so that a transition with zero error can still be sampled.
constexpr float kPriorityEpsilon = 1e-6F;
// Too small to be sampled, but not 0, which marks an empty slot.
constexpr float kSkippedPriority = 1e-30F;

// The default capacity fits kMemoryBudgetBytes, but large observations still get the minimum.
RingBuffer::Settings make_ring_settings(const Spec& spec, const ReplayConfig& config) {
  constexpr int64_t kMemoryBudgetBytes = int64_t{64} << 20;
  const int64_t state_size = config.batch.state_size;
  const int64_t slot_bytes = spec.observation_bytes() + spec.mask_size() + 4 * state_size;
  const int64_t default_capacity =
      std::clamp(kMemoryBudgetBytes / slot_bytes, kMinAutoCapacity, 4 * kMinAutoCapacity);
  return {config.env_count, config.capacity.value_or(default_capacity / config.rank_count),
          state_size, static_cast<float>(config.reward_clip), config.lives_terminate};
}

}  // namespace

ReplayBuffer::ReplayBuffer(const Spec& spec, const ReplayConfig& config, bool by_reference,
                           const ReplayBuffer* writer)
    : is_writer_(writer == nullptr),
      ring_(is_writer_ ? std::make_shared<RingBuffer>(spec, make_ring_settings(spec, config))
                       : writer->ring_),
      batch_size_(config.batch.size),
      n_step_(config.batch.max_n_step),
      rule_{config.gamma, config.truncation_terminates},
      alpha_(static_cast<float>(config.priority_alpha)),
      initial_beta_(config.priority_beta),
      rng_(config.seed, "replay") {
  if (spec.goals) {
    hindsight_ = is_writer_ ? std::make_shared<HindsightRelabeler>(*ring_, spec, config.seed)
                            : writer->hindsight_;
  }
  if (config.batch.state_size > 0) sequence_reader_.emplace(config.batch, rule_);
  batch_ = sequence_reader_ ? sequence_reader_->make_batch(spec, by_reference)
                            : make_transitions(spec, batch_size_, by_reference);
  if (!config.is_prioritized) return;
  priorities_.emplace(ring_->slot_count());
  batch_.weight = make_host_tensor(batch_.reward.sizes());
  weights_.resize(config.batch.size);
  changed_slots_.resize(2 * config.env_count);
  changed_priorities_.resize(2 * config.env_count);
}

double ReplayBuffer::estimate_bytes(const Spec& spec, const ReplayConfig& config) {
  constexpr double kBytesPerPriority = 4.3;
  const double slot_bytes = (config.is_prioritized ? kBytesPerPriority : 0) +
                            (spec.goals ? HindsightRelabeler::kBytesPerSlot : 0);
  const RingBuffer::Settings settings = make_ring_settings(spec, config);
  return RingBuffer::estimate_bytes(spec, settings) +
         slot_bytes * static_cast<double>(settings.capacity);
}

void ReplayBuffer::start(const Observations& initial_observations) {
  if (!is_writer_) return;
  ring_->start(initial_observations);
  if (hindsight_) hindsight_->start();
}

void ReplayBuffer::add(std::span<const int64_t> actions, const Step& step, const float* states) {
  if (is_writer_) ring_->add(actions, step, states);
  if (is_writer_ && hindsight_) hindsight_->add();
  if (!priorities_) return;
  const int64_t written_row = ring_->get_previous_slot(ring_->head());
  const auto tail_slots = changed_slots_.begin() + ring_->env_count();
  std::iota(changed_slots_.begin(), tail_slots, written_row);
  std::iota(tail_slots, changed_slots_.end(), ring_->get_tail());
  for (int64_t env = 0; env < ring_->env_count(); ++env)
    changed_priorities_[env] = step.outcomes[env].skipped ? kSkippedPriority : max_priority_;
  priorities_->set_priorities(changed_slots_, changed_priorities_);
}

void ReplayBuffer::sample(double progress) {
  sampled_slots_.resize(batch_size_);
  if (priorities_) {
    sample_by_priority(*priorities_, progress);
  } else {
    const auto sample_slot = [&] {
      if (sampling_window_ >= size()) return ring_->slot(rng_.uniform_int(size()));
      return ring_->get_slot_by_age(rng_.uniform_int(sampling_window_));
    };
    for (int64_t& slot : sampled_slots_) slot = ring_->sample_unskipped(sample_slot);
  }
  read_sampled_slots();
}

void ReplayBuffer::read_transitions(std::span<const int64_t> slots) {
  sampled_slots_.assign(slots.begin(), slots.end());
  read_sampled_slots();
}

void ReplayBuffer::read_sampled_slots() {
  if (sequence_reader_) {
    sequence_reader_->read_sequences(*ring_, sampled_slots_, weights_, batch_, hindsight_.get());
  } else {
    ring_->read_transitions(sampled_slots_, n_step_, rule_, batch_);
    if (hindsight_) relabel_batch();
    std::ranges::copy(weights_, data(batch_.weight));
  }
}

void ReplayBuffer::relabel_batch() {
  const Frames frames = batch_.get_frames();
  Frames next_frames = batch_.get_next_frames();
  for (int64_t row = 0; row < batch_size_; ++row) {
    const int64_t slot = sampled_slots_[row];
    const auto view = hindsight_->sample_view(slot);
    if (!view) continue;
    const auto n_step_return = ring_->compute_n_step_return(*view, slot, n_step_, rule_);
    if (n_step_ > 1) ring_->copy_next_observation(n_step_return.last_slot, next_frames, row);
    view->write_goal(slot, frames.bytes(row));
    view->write_goal(slot, next_frames.bytes(row));
    data(batch_.reward)[row] = n_step_return.reward;
    data(batch_.discount)[row] = n_step_return.discount;
  }
}

// Stratified sampling: one sample from each of batch_size_ equal ranges of the total priority.
void ReplayBuffer::sample_by_priority(SumTree& priorities, double progress) {
  const double stratum_width = priorities.total() / static_cast<double>(sampled_slots_.size());
  const auto sample_strata = [&]<class Real>(std::vector<Real>& targets) {
    targets.resize(sampled_slots_.size());
    for (size_t i = 0; i < sampled_slots_.size(); ++i)
      targets[i] = static_cast<Real>((static_cast<double>(i) + rng_.uniform()) * stratum_width);
    priorities.find_leaves(targets, sampled_slots_);
  };
  size() > SumTree::kMaxLeavesForFloat ? sample_strata(double_targets_) : sample_strata(weights_);
  std::ranges::transform(sampled_slots_, weights_.begin(),
                         [&](int64_t slot) { return priorities.get_priority(slot); });
  const float min_priority = std::ranges::min(weights_);
  const auto beta =
      static_cast<float>(Schedule{.start = initial_beta_, .end = 1}.evaluate(progress));
  for (float& weight : weights_) weight = std::pow(min_priority / weight, beta);
}

ReplayBuffer::TdErrorCallback ReplayBuffer::make_td_error_callback() {
  if (!priorities_) return {};
  // For sequences, a copy of the weights is needed to tell the real steps from padding.
  return [this, priorities = &*priorities_, slots = sampled_slots_,
          weight = sequence_reader_ ? batch_.weight.clone() : Tensor()](const Tensor& td_errors) {
    if (sequence_reader_) sequence_reader_->aggregate_td_errors(data(td_errors), weight, weights_);
    const float* errors = sequence_reader_ ? weights_.data() : data(td_errors);
    std::transform(errors, errors + weights_.size(), weights_.begin(),
                   [&](float td_error) { return std::pow(td_error + kPriorityEpsilon, alpha_); });
    max_priority_ = std::max(max_priority_, std::ranges::max(weights_));
    priorities->set_priorities(slots, weights_);
  };
}

void ReplayBuffer::visit(StateVisitor& state) {
  if (is_writer_) state.visit_component("ring", *ring_);
  state.visit_component("random", rng_);
  if (is_writer_ && hindsight_) state.visit_component("hindsight", *hindsight_);
  if (!priorities_) return;
  state.value("highest_priority", max_priority_);
  const int64_t used_slot_count = ring_->used_slot_count();
  priorities_->visit_first_leaves(state, used_slot_count);
  if (!state.restoring()) return;
  state.require(max_priority_ >= 1 && std::isfinite(max_priority_ * priorities_->total()),
                "masses");
  for (int64_t slot = 0; slot < used_slot_count; ++slot) {
    const float priority = priorities_->get_priority(slot);
    state.require(ring_->has_transition(slot) ? priority > 0 : priority == 0, "masses");
  }
}

}  // namespace dqn
