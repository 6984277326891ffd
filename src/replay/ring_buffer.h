#pragma once

#include <memory>

#include "replay/transitions.h"

namespace dqn {

// How one learner turns stored rewards into the rewards and discounts of its targets.
struct ReturnRule {
  double gamma = 1;
  bool truncation_terminates = false;
  double reward_factor = 1;  // converts a stored reward to normalized units
  double value_offset = 0;   // in normalized units
};

// Preallocated columns in time order, with slot = row * env_count + env and one row per
// batch step. Each observation is stored once: the next observation is in the next row, so the head
// row has observations but no actions yet. An episode's final observation goes to last_frames_.
// A large terminal one is dropped and replaced by its predecessor, unless hindsight needs it.
//
// Only the newest frame of a stack is stored; the older frames are read from previous rows. The
// rows just after the head therefore hold no transitions, only frames of the oldest stacks.
class RingBuffer {
 public:
  struct Settings {
    int64_t env_count = 1;
    int64_t capacity = 1;    // rounded up to whole rows
    int64_t state_size = 0;  // floats of recurrent state per slot
    float reward_clip = 0;   // 0 disables clipping
    bool lives_terminate = false;
  };

  // The n-step return (Sutton, 1988): reward = r_0 + gamma r_1 + ... + gamma^(n-1) r_(n-1) and
  // discount = gamma^n, where n is limited by `max_steps`, the episode's end and the head.
  struct NStepReturn {
    int64_t last_slot = 0;
    int64_t step_count = 0;
    float reward = 0;
    float discount = 0;
  };

  RingBuffer(const Spec& spec, const Settings& settings);
  static double estimate_bytes(const Spec& spec, const Settings& settings);

  // Starts new episodes, and marks the active ones as truncated.
  void start(const Observations& initial_observations);
  // `states` are the recurrent states from before the observations that `actions` respond to.
  void add(std::span<const int64_t> actions, const Step& step, const float* states = nullptr);

  [[nodiscard]] int64_t env_count() const { return env_count_; }
  [[nodiscard]] int64_t slot_count() const { return slot_count_; }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t capacity() const { return slot_count_ - gap_size_; }
  [[nodiscard]] int64_t used_slot_count() const {  // the leading slots that have frames
    return size_ == capacity() ? slot_count_ : size_ + env_count_;
  }
  // The first slot of the head row, and of the last row that holds no transitions.
  [[nodiscard]] int64_t head() const { return head_; }
  [[nodiscard]] int64_t get_tail() const { return (head_ + gap_size_ - env_count_) % slot_count_; }
  // Maps [0, size) onto the slots that hold transitions.
  [[nodiscard]] int64_t slot(int64_t index) const {
    return index < head_ ? index + std::max<int64_t>(head_ - size_, 0) : index + gap_size_;
  }
  [[nodiscard]] int64_t get_slot_by_age(int64_t age) const {  // age 0 is the newest
    return (age < head_ ? head_ : head_ + slot_count_) - 1 - age;
  }
  [[nodiscard]] bool has_transition(int64_t slot) const {
    return (slot < head_ ? head_ : head_ + slot_count_) - slot <= size_;
  }
  [[nodiscard]] int64_t get_next_slot(int64_t slot) const {
    return slot + env_count_ < slot_count_ ? slot + env_count_ : slot + env_count_ - slot_count_;
  }
  [[nodiscard]] int64_t get_previous_slot(int64_t slot) const {
    return slot >= env_count_ ? slot - env_count_ : slot - env_count_ + slot_count_;
  }

  [[nodiscard]] std::span<const int64_t> action(int64_t slot) const {
    return {&actions_[slot * branch_count_], static_cast<size_t>(branch_count_)};
  }
  // Clips `reward` and divides it by Spec::reward_scale.
  [[nodiscard]] float to_stored_reward(double reward) const;
  [[nodiscard]] float stored_reward(int64_t slot) const { return rewards_[slot]; }
  [[nodiscard]] double reward_scale() const { return frame_spec_.reward_scale; }
  // In reward units, after clipping.
  [[nodiscard]] double reward(int64_t slot) const { return rewards_[slot] * reward_scale(); }
  [[nodiscard]] bool ends_episode(int64_t slot) const { return last_rows_[slot] != kNotEnded; }
  [[nodiscard]] bool terminates(int64_t slot) const { return terminations_[slot] == 1; }
  // A skipped slot only keeps the environments' rows aligned: see Outcome::skipped.
  [[nodiscard]] bool is_skipped(int64_t slot) const { return terminations_[slot] == kSkipped; }
  // Rejection sampling. At most half of the slots are skipped, so 64 retries suffice.
  template <class SampleSlot>
  [[nodiscard]] int64_t sample_unskipped(const SampleSlot& sample_slot) const {
    int64_t slot = sample_slot();
    for (int retry = 0; has_skipped_ && retry < 64 && is_skipped(slot); ++retry)
      slot = sample_slot();
    return slot;
  }
  [[nodiscard]] std::span<const float> state(int64_t slot) const {
    return {data(states_) + slot * states_.size(1), static_cast<size_t>(states_.size(1))};
  }
  [[nodiscard]] NStepReturn compute_n_step_return(int64_t slot, int64_t max_steps,
                                                  const ReturnRule& rule) const {
    return compute_n_step_return(*this, slot, max_steps, rule);
  }
  // Uses the stored_reward, terminates and ends_episode methods of `view` instead.
  template <class View>
  [[nodiscard]] NStepReturn compute_n_step_return(const View& view, int64_t slot, int64_t max_steps,
                                                  const ReturnRule& rule) const;
  // The newest frame of the observation that followed a slot's action.
  [[nodiscard]] const std::byte* get_next_frame(int64_t slot) const {
    return get_frame(get_next_reference(slot));
  }
  // `reference` is a slot, slot_count() for a zero frame (null), or above that for last_frames_.
  [[nodiscard]] const std::byte* get_frame(int64_t reference) const {
    return reference < slot_count_   ? frames_.bytes(reference)
           : reference > slot_count_ ? last_frames_.bytes(reference - slot_count_ - 1)
                                     : nullptr;
  }
  // Copy the observation before and after the action of `slot`, respectively, to `row` of `out`.
  void copy_observation(int64_t slot, Frames& out, int64_t row) const;
  void copy_next_observation(int64_t slot, Frames& out, int64_t row) const;

  // Writes one transition of up to `n_step` steps per slot to `out`.
  void read_transitions(std::span<const int64_t> slots, int64_t n_step, const ReturnRule& rule,
                        const Transitions& out) const;

  void visit(StateVisitor& state);

 private:
  static constexpr int64_t kNotEnded = -1;
  static constexpr int64_t kNotStored = -2;  // in last_rows_, as is kNotEnded
  static constexpr uint8_t kSkipped = 2;     // in terminations_

  void store_head(const Observations& source);
  // Copies the `frame_count` frames that end with the frame of `slot`.
  void copy_history(int64_t slot, int64_t frame_count, std::byte* out, bool by_reference) const;
  void write_frame(int64_t reference, std::byte* out, int64_t frame_index, bool by_reference) const;
  [[nodiscard]] int64_t get_next_reference(int64_t slot) const;
  void clear_trailing_rows();
  int64_t allocate_last_row();
  void reserve_last_rows(int64_t row_count);

  Settings settings_;
  Spec frame_spec_;
  int64_t stack_size_;
  int64_t env_count_;
  int64_t branch_count_;
  int64_t gap_size_;  // the number of slots, starting at head_, that hold no transitions
  int64_t slot_count_;
  int64_t head_ = 0;
  int64_t size_ = 0;
  bool has_skipped_ = false;  // if false, sampling avoids a cache miss on terminations_
  Frames frames_;
  // The columns are not initialized, so that the memory of unused slots is never touched.
  std::unique_ptr<int64_t[]> actions_;
  std::unique_ptr<float[]> rewards_;
  std::unique_ptr<uint8_t[]> terminations_;
  std::unique_ptr<int64_t[]> last_rows_;  // the row in last_frames_, if the episode ended here
  Tensor history_lengths_;  // the episode's frames before this slot, at most stack_size_ - 1
  Tensor states_;
  Frames last_frames_;
  int64_t last_row_count_ = 0;
  std::vector<int64_t> free_last_rows_;
};

// With Q = offset + scale * q, the target R + discount * Q' becomes
// (R - (1 - discount) * offset) / scale + discount * q', which is also exact at terminations.
template <class View>
RingBuffer::NStepReturn RingBuffer::compute_n_step_return(const View& view, int64_t slot,
                                                          int64_t max_steps,
                                                          const ReturnRule& rule) const {
  double sum = 0;
  double discount = 1;
  for (int64_t step_count = 1;; ++step_count, slot = get_next_slot(slot)) {
    sum += discount * view.stored_reward(slot);
    const bool terminates =
        view.terminates(slot) || (rule.truncation_terminates && view.ends_episode(slot));
    discount *= terminates ? 0 : rule.gamma;
    if (step_count == max_steps || terminates || view.ends_episode(slot) ||
        !has_transition(get_next_slot(slot))) {
      const double normalized = sum * rule.reward_factor - (1 - discount) * rule.value_offset;
      return {slot, step_count, static_cast<float>(normalized), static_cast<float>(discount)};
    }
  }
}

}  // namespace dqn
