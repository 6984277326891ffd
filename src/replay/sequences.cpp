#include "replay/sequences.h"

#include <algorithm>

namespace dqn {

Transitions SequenceReader::make_batch(const Spec& spec, bool by_reference) const {
  const int64_t batch_size = config_.size;
  const int64_t loss_row_count = config_.sequence_length * batch_size;
  Transitions batch = make_transitions(spec, loss_row_count, by_reference);
  batch.observation = make_observation_column(spec, row_count_ * batch_size, by_reference);
  batch.mask = make_mask_tensor(spec, row_count_ * batch_size);
  batch.next_observation.reset();
  batch.weight = make_host_tensor({loss_row_count});
  batch.next_row = make_host_tensor({loss_row_count}, at::kLong);
  batch.state = make_host_tensor({batch_size, config_.state_size});
  batch.carry = make_host_tensor({row_count_, batch_size});
  return batch;
}

void SequenceReader::read_sequences(const RingBuffer& ring, std::span<const int64_t> slots,
                                    std::span<const float> weights, const Transitions& out,
                                    HindsightRelabeler* hindsight) const {
  for (int64_t i = 0; i < std::ssize(slots); ++i) {
    const auto view = hindsight != nullptr ? hindsight->sample_view(slots[i]) : std::nullopt;
    read_sequence(ring, slots[i], i, weights.empty() ? 1 : weights[i], out,
                  view ? &*view : nullptr);
  }
  const Frames frames = out.get_frames();
  Frames next_frames = out.get_next_frames();
  const int64_t loss_row_count = out.reward.numel();
  const int64_t burn_in_offset = config_.burn_in * std::ssize(slots);
  for (int64_t i = 0; out.mask.defined() && i < loss_row_count; ++i)
    next_frames.copy_masks(i, frames, burn_in_offset + data<int64_t>(out.next_row)[i]);
}

void SequenceReader::read_sequence(const RingBuffer& ring, int64_t slot, int64_t column,
                                   float weight, const Transitions& out,
                                   const HindsightRelabeler::GoalView* view) const {
  const int64_t batch_size = config_.size;
  for (int64_t i = 0; i < config_.burn_in && ring.has_transition(ring.get_previous_slot(slot)); ++i)
    slot = ring.get_previous_slot(slot);
  std::ranges::copy(ring.state(slot), data(out.state) + column * out.state.size(1));

  Frames frames = out.get_frames();
  const int64_t loss_row_count = out.reward.numel();
  const int64_t n_step = config_.max_n_step;
  bool begins_episode = false;
  bool is_final = false;  // the row is the final observation of the episode that ended at `slot`
  bool is_relabelled = view != nullptr && view->has_label(slot);
  for (int64_t row = 0, index = column; row < row_count_; ++row, index += batch_size) {
    // The head slot has only an observation, which is repeated as padding.
    const bool is_step = !is_final && ring.has_transition(slot) && !ring.is_skipped(slot);
    is_final ? ring.copy_next_observation(slot, frames, index)
             : ring.copy_observation(slot, frames, index);
    if (is_relabelled) view->write_goal(slot, frames.bytes(index));
    data(out.carry)[index] = begins_episode ? 0 : 1;

    if (const int64_t i = index - config_.burn_in * batch_size; i >= 0 && i < loss_row_count) {
      const RingBuffer::NStepReturn n_step_return =
          !is_step        ? RingBuffer::NStepReturn()
          : is_relabelled ? ring.compute_n_step_return(*view, slot, n_step, rule_)
                          : ring.compute_n_step_return(slot, n_step, rule_);
      // Padding needs some valid action, and the slot before the head always has one.
      const auto action = ring.action(is_step ? slot : ring.get_previous_slot(ring.head()));
      std::ranges::copy(action, data<int64_t>(out.action) + i * action.size());
      data(out.reward)[i] = n_step_return.reward;
      data(out.discount)[i] = n_step_return.discount;
      data<int64_t>(out.next_row)[i] = i + n_step_return.step_count * batch_size;
      data(out.weight)[i] = is_step ? weight : 0;
      if (out.slot.defined()) data<int64_t>(out.slot)[i] = slot;
    }

    if (!ring.has_transition(slot)) continue;
    const bool ends_episode = is_relabelled ? view->ends_episode(slot) : ring.ends_episode(slot);
    const bool terminates = is_relabelled ? view->terminates(slot) : ring.terminates(slot);
    is_final = is_step && row >= config_.burn_in && ends_episode && !terminates;
    begins_episode = !is_final && ring.ends_episode(slot);
    if (is_final) continue;
    slot = ring.get_next_slot(slot);
    // After the relabelled goal is reached, the rest of the episode uses its original goal.
    is_relabelled = view != nullptr && (begins_episode || (is_relabelled && !ends_episode)) &&
                    view->has_label(slot);
  }
}

void SequenceReader::aggregate_td_errors(const float* td_errors, const Tensor& weight,
                                         std::span<float> out) const {
  for (int64_t column = 0; column < std::ssize(out); ++column) {
    float max_error = 0;
    float error_sum = 0;
    float step_count = 0;
    for (int64_t i = column; i < weight.size(0); i += std::ssize(out)) {
      if (data(weight)[i] == 0) continue;
      max_error = std::max(max_error, td_errors[i]);
      error_sum += td_errors[i];
      ++step_count;
    }
    out[column] = 0.9F * max_error + 0.1F * error_sum / std::max(step_count, 1.0F);
  }
}

}  // namespace dqn
