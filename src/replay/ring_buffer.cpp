#include "replay/ring_buffer.h"

#include <hwy/cache_control.h>

#include <algorithm>

namespace dqn {
namespace {

// Smaller terminal frames are always stored: they use little memory even if episodes are short.
constexpr int64_t kMinDroppedFrameBytes = 256;

int64_t compute_slot_count(const Spec& spec, const RingBuffer::Settings& settings) {
  return ((settings.capacity + settings.env_count - 1) / settings.env_count + spec.frames) *
         settings.env_count;
}

Spec make_frame_spec(Spec spec) {
  if (spec.frames > 1) spec.shape = {spec.observation_size() / spec.frames};
  spec.fields.resize(spec.fields.size() / spec.frames);
  return spec;
}

void copy_newest_frame(const Observations& source, int64_t env, Frames& out, int64_t row) {
  std::memcpy(out.bytes(row), source.bytes(env + 1) - out.row_bytes(), out.row_bytes());
  out.copy_masks(row, source, env);
}

}  // namespace

RingBuffer::RingBuffer(const Spec& spec, const Settings& settings)
    : settings_(settings),
      frame_spec_(make_frame_spec(spec)),
      stack_size_(spec.frames),
      env_count_(settings.env_count),
      branch_count_(spec.branch_count()),
      gap_size_(stack_size_ * env_count_),
      slot_count_(compute_slot_count(spec, settings)),
      frames_(frame_spec_, slot_count_),
      actions_(std::make_unique_for_overwrite<int64_t[]>(slot_count_ * branch_count_)),
      rewards_(std::make_unique_for_overwrite<float[]>(slot_count_)),
      terminations_(std::make_unique_for_overwrite<uint8_t[]>(slot_count_)),
      last_rows_(std::make_unique_for_overwrite<int64_t[]>(slot_count_)),
      history_lengths_(stack_size_ > 1 ? make_host_tensor({slot_count_}, at::kByte) : Tensor()),
      states_(settings.state_size > 0 ? make_host_tensor({slot_count_, settings.state_size})
                                      : Tensor()),
      last_frames_(frame_spec_, env_count_) {
  clear_trailing_rows();
}

// A full buffer is saved whole before its last gap_size_ slots are written, so initialize them.
void RingBuffer::clear_trailing_rows() {
  for (const Tensor& column :
       {frames_.observations(), frames_.masks(), history_lengths_, states_}) {
    if (column.defined()) column.narrow(0, capacity(), gap_size_).zero_();
  }
  std::fill_n(&actions_[capacity() * branch_count_], gap_size_ * branch_count_, 0);
  std::fill_n(&rewards_[capacity()], gap_size_, 0);
  std::fill_n(&terminations_[capacity()], gap_size_, 0);
  std::fill_n(&last_rows_[capacity()], gap_size_, kNotEnded);
}

double RingBuffer::estimate_bytes(const Spec& spec, const Settings& settings) {
  const int64_t column_bytes =
      8 * spec.branch_count() + 4 + 1 + 8 + (spec.frames > 1 ? 1 : 0) + 4 * settings.state_size;
  return static_cast<double>(compute_slot_count(spec, settings)) *
         static_cast<double>(make_frame_spec(spec).observation_bytes() + spec.mask_size() +
                             column_bytes);
}

void RingBuffer::start(const Observations& initial_observations) {
  for (int64_t env = 0; env < env_count_ && size_ > 0; ++env) {
    int64_t& last_row = last_rows_[get_previous_slot(head_ + env)];
    if (last_row != kNotEnded) continue;
    last_row = allocate_last_row();
    last_frames_.copy_rows(last_row, frames_, head_ + env);
  }
  store_head(initial_observations);
  if (stack_size_ > 1) std::fill_n(data<uint8_t>(history_lengths_) + head_, env_count_, 0);
}

void RingBuffer::add(std::span<const int64_t> actions, const Step& step, const float* states) {
  const int64_t row = std::exchange(head_, get_next_slot(head_));
  if (size_ == capacity()) {  // evict the oldest row
    for (const int64_t last_row : std::span(&last_rows_[get_tail()], env_count_)) {
      if (last_row >= 0) free_last_rows_.push_back(last_row);
    }
  } else {
    size_ += env_count_;
  }
  std::ranges::copy(actions, &actions_[row * branch_count_]);
  for (int64_t env = 0; env < env_count_; ++env) {
    const Outcome& outcome = step.outcomes[env];
    const int64_t slot = row + env;
    const bool has_ended = step.has_ended(env);
    const bool terminates = outcome.terminated || (outcome.lost_life && settings_.lives_terminate);
    rewards_[slot] = to_stored_reward(outcome.reward);
    terminations_[slot] = outcome.skipped ? kSkipped : static_cast<uint8_t>(terminates);
    has_skipped_ |= outcome.skipped;
    last_rows_[slot] = has_ended ? kNotStored : kNotEnded;
    const bool is_needed = !outcome.skipped && (!outcome.terminated || frame_spec_.goals);
    if (has_ended && (is_needed || frames_.row_bytes() < kMinDroppedFrameBytes)) {
      last_rows_[slot] = allocate_last_row();
      copy_newest_frame(step.last, env, last_frames_, last_rows_[slot]);
    }
    if (stack_size_ == 1) continue;
    auto* const lengths = data<uint8_t>(history_lengths_);
    lengths[head_ + env] = has_ended ? 0 : std::min<int64_t>(lengths[slot] + 1, stack_size_ - 1);
  }
  const int64_t state_size = settings_.state_size;
  if (state_size > 0)
    std::copy_n(states, env_count_ * state_size, data(states_) + row * state_size);
  store_head(step.next);
}

void RingBuffer::store_head(const Observations& source) {
  if (stack_size_ == 1) return frames_.copy_rows(head_, source, 0, env_count_);
  for (int64_t env = 0; env < env_count_; ++env)
    copy_newest_frame(source, env, frames_, head_ + env);
}

int64_t RingBuffer::allocate_last_row() {
  if (free_last_rows_.empty()) {
    if (last_row_count_ == last_frames_.row_count())
      reserve_last_rows(last_row_count_ + (last_row_count_ + 1) / 2);
    return last_row_count_++;
  }
  const int64_t row = free_last_rows_.back();
  free_last_rows_.pop_back();
  return row;
}

void RingBuffer::reserve_last_rows(int64_t row_count) {
  if (row_count <= last_frames_.row_count()) return;
  Frames resized(frame_spec_, row_count);
  resized.copy_rows(0, last_frames_, 0, last_row_count_);
  last_frames_ = std::move(resized);
}

float RingBuffer::to_stored_reward(double reward) const {
  const float clip = settings_.reward_clip;
  const auto raw_reward = static_cast<float>(reward);
  return (clip > 0 ? std::clamp(raw_reward, -clip, clip) : raw_reward) /
         static_cast<float>(frame_spec_.reward_scale);
}

int64_t RingBuffer::get_next_reference(int64_t slot) const {
  const int64_t row = last_rows_[slot];
  return row == kNotEnded ? get_next_slot(slot) : row == kNotStored ? slot : slot_count_ + 1 + row;
}

void RingBuffer::write_frame(int64_t reference, std::byte* out, int64_t frame_index,
                             bool by_reference) const {
  const int64_t frame_bytes = frames_.row_bytes();
  if (by_reference) {
    std::memcpy(out + frame_index * sizeof reference, &reference, sizeof reference);
  } else if (const std::byte* bytes = get_frame(reference)) {
    std::memcpy(out + frame_index * frame_bytes, bytes, frame_bytes);
  } else {
    std::memset(out + frame_index * frame_bytes, 0, frame_bytes);
  }
}

void RingBuffer::copy_history(int64_t slot, int64_t frame_count, std::byte* out,
                              bool by_reference) const {
  const int64_t history_length = stack_size_ > 1 ? data<uint8_t>(history_lengths_)[slot] : 0;
  for (int64_t age = 0; age < frame_count; ++age) {
    write_frame(age > history_length && frame_spec_.zero_padded ? slot_count_ : slot, out,
                frame_count - 1 - age, by_reference);
    if (age < history_length) slot = get_previous_slot(slot);
  }
}

void RingBuffer::copy_observation(int64_t slot, Frames& out, int64_t row) const {
  if (stack_size_ == 1 && !out.is_by_reference()) return out.copy_rows(row, frames_, slot);
  copy_history(slot, stack_size_, out.bytes(row), out.is_by_reference());
  out.copy_masks(row, frames_, slot);
}

void RingBuffer::copy_next_observation(int64_t slot, Frames& out, int64_t row) const {
  if (last_rows_[slot] < 0) return copy_observation(get_next_reference(slot), out, row);
  copy_history(slot, stack_size_ - 1, out.bytes(row), out.is_by_reference());
  write_frame(get_next_reference(slot), out.bytes(row), stack_size_ - 1, out.is_by_reference());
  out.copy_masks(row, last_frames_, last_rows_[slot]);
}

void RingBuffer::read_transitions(std::span<const int64_t> slots, int64_t n_step,
                                  const ReturnRule& rule, const Transitions& out) const {
  // If the buffer exceeds the cache, prefetching all slots first overlaps the cache misses.
  if (constexpr int64_t kMaxCachedSlots = 8192; size_ > kMaxCachedSlots) {
    for (const int64_t slot : slots) {
      hwy::Prefetch(frames_.bytes(slot));
      hwy::Prefetch(&actions_[slot * branch_count_]);
      hwy::Prefetch(&rewards_[slot]);
      hwy::Prefetch(&terminations_[slot]);
      hwy::Prefetch(&last_rows_[slot]);
    }
  }
  Frames frames = out.get_frames();
  Frames next_frames = out.get_next_frames();
  auto* const out_action = data<int64_t>(out.action);
  auto* const out_reward = data(out.reward);
  auto* const out_discount = data(out.discount);
  for (int64_t i = 0; i < std::ssize(slots); ++i) {
    const NStepReturn n_step_return = compute_n_step_return(slots[i], n_step, rule);
    copy_observation(slots[i], frames, i);
    if (out.next_observation.defined())
      copy_next_observation(n_step_return.last_slot, next_frames, i);
    if (out.slot.defined()) data<int64_t>(out.slot)[i] = slots[i];
    for (int64_t action_index = i * branch_count_; const int64_t column : action(slots[i]))
      out_action[action_index++] = column;
    out_reward[i] = n_step_return.reward;
    out_discount[i] = n_step_return.discount;
  }
}

void RingBuffer::visit(StateVisitor& state) {
  if (state.restoring()) clear_trailing_rows();
  state.value("head", head_);
  state.require_in_range("head", head_, 0, slot_count_);
  state.value("size", size_);
  state.require_in_range("size", size_, 0, capacity() + 1);
  state.require(head_ % env_count_ == 0 && (size_ == capacity() || size_ == head_), "head");

  const int64_t last_row_count =
      state.visit_length("last_observations", last_row_count_, last_frames_.row_bytes());
  reserve_last_rows(last_row_count);
  last_row_count_ = last_row_count;
  last_frames_.visit_first_rows(state, "last_", last_row_count);
  state.list("last_free", free_last_rows_);
  for (const int64_t row : free_last_rows_)
    state.require_in_range("last_free", row, 0, last_row_count);

  // Until the buffer is full, the head row has frames, but its other columns are uninitialized.
  const int64_t used_count = used_slot_count();
  const int64_t written_count =
      head_ == size_ && used_count == size_ + env_count_ ? size_ : slot_count_;
  frames_.visit_first_rows(state, "", used_count);
  if (stack_size_ > 1) visit_tensor(state, "history", history_lengths_.narrow(0, 0, used_count));
  if (states_.defined()) visit_tensor(state, "states", states_.narrow(0, 0, written_count));
  state.visit_indices("action", std::span(actions_.get(), written_count * branch_count_), 0,
                      frame_spec_.actions);
  state.array("reward", std::span(rewards_.get(), written_count));
  const std::span terminations(terminations_.get(), written_count);
  state.array("terminated", terminations);
  if (state.restoring()) has_skipped_ = std::ranges::count(terminations, kSkipped) > 0;
  state.visit_indices("last_row", std::span(last_rows_.get(), written_count), kNotStored,
                      last_row_count);
}

}  // namespace dqn
