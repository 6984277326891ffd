#pragma once

#include <algorithm>

#include "core/random.h"
#include "env/environment.h"

namespace dqn {

// A near-zero-cost environment of any size, for timing networks. The observation is a queue of the
// latest actions, and the reward is its oldest entry.
class Synthetic final : public Environment {
 public:
  Synthetic(int64_t input_count, int64_t action_count, int64_t image_side)
      : queue_(input_count), action_count_(action_count), image_side_(image_side) {}

  [[nodiscard]] Spec spec() const override {
    if (image_side_ > 0)
      return {.shape = {image_side_, image_side_},
              .actions = action_count_,
              .time_limit = 100,
              .type = ObservationType::uint8};
    return {.shape = {std::ssize(queue_)}, .actions = action_count_, .time_limit = 100};
  }

  void reset(uint64_t seed, Observation out) override {
    Random rng(seed, "start");
    for (float& value : queue_) value = static_cast<float>(rng.uniform(-1, 1));
    write_observation(out);
  }

  Outcome step(int64_t action, Observation out) override {
    std::shift_right(queue_.begin(), queue_.end(), 1);
    queue_.front() = 2 * static_cast<float>(action) / static_cast<float>(action_count_) - 1;
    write_observation(out);
    return {.reward = queue_.back()};
  }

  bool visit(StateVisitor& state) override {
    state.array("queue", queue_);
    return true;
  }

 private:
  // If image_side_ > 0, each image row is filled with one queue entry.
  void write_observation(Observation out) const {
    if (image_side_ == 0) {
      std::ranges::copy(queue_, out.values().begin());
      return;
    }
    for (int64_t row = 0; row < image_side_; ++row) {
      const auto intensity = static_cast<uint8_t>(127 * (1 + queue_[row % queue_.size()]));
      std::ranges::fill(out.values<uint8_t>().subspan(row * image_side_, image_side_), intensity);
    }
  }

  std::vector<float> queue_;
  int64_t action_count_;
  int64_t image_side_;
};

}  // namespace dqn
