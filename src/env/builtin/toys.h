#pragma once

#include <algorithm>

#include "core/random.h"
#include "env/environment.h"

// Minimal tasks that require image input and memory. The only reward is +1 or -1, at termination.
namespace dqn {

// A ball falls down one column of a 10x10 image, and a paddle in the bottom row must catch it.
class Catch final : public Environment {
 public:
  [[nodiscard]] Spec spec() const override {
    return {.shape = {kSide, kSide},
            .actions = 3,
            .time_limit = kSide - 1,
            .type = ObservationType::uint8,
            .action_names = {"left", "stay", "right"}};
  }

  void reset(uint64_t seed, Observation out) override {
    Random rng(seed, "start");
    ball_index_ = rng.uniform_int(kSide);
    paddle_index_ = kBottomRowStart + rng.uniform_int(kSide);
    write_observation(out);
  }

  Outcome step(int64_t action, Observation out) override {
    paddle_index_ =
        std::clamp(paddle_index_ + action - 1, kBottomRowStart, kBottomRowStart + kSide - 1);
    ball_index_ += kSide;
    write_observation(out);
    if (ball_index_ < kBottomRowStart) return {};
    return {.reward = ball_index_ == paddle_index_ ? 1.0 : -1.0, .terminated = true};
  }

  bool visit(StateVisitor& state) override {
    state.visit_indices("ball", {&ball_index_, 1}, 0, kBottomRowStart);
    state.visit_indices("paddle", {&paddle_index_, 1}, kBottomRowStart, kBottomRowStart + kSide);
    return true;
  }

  [[nodiscard]] std::string render() const override {
    std::string text;
    for (int64_t pixel = 0; pixel < kSide * kSide; ++pixel) {
      text += pixel == ball_index_ ? 'o' : pixel == paddle_index_ ? '=' : '.';
      text += (pixel + 1) % kSide == 0 ? '\n' : ' ';
    }
    return text;
  }

 private:
  static constexpr int64_t kSide = 10;
  static constexpr int64_t kBottomRowStart = kSide * (kSide - 1);

  void write_observation(Observation out) const {
    const auto pixels = out.values<uint8_t>();
    std::ranges::fill(pixels, 0);
    pixels[ball_index_] = pixels[paddle_index_] = 255;
  }

  int64_t ball_index_ = 0;  // a row-major pixel index, as is paddle_index_
  int64_t paddle_index_ = 0;
};

// The first observation has a cue. At the junction, ten steps later, the agent must turn to the
// cued side. Actions before the junction have no effect.
class TMaze final : public Environment {
 public:
  // The observation is [cue, is at junction]. The cue is -1 (left) or +1 (right) at step 0, else 0.
  [[nodiscard]] Spec spec() const override {
    return {.shape = {2},
            .actions = 2,
            .time_limit = kJunction + 1,
            .action_names = {"left", "right"},
            .input_names = {"cue", "junction"}};
  }

  void reset(uint64_t seed, Observation out) override {
    cue_side_ = Random(seed, "start").uniform_int(2);
    position_ = 0;
    write_observation(out);
  }

  Outcome step(int64_t action, Observation out) override {
    const bool has_turned = position_++ >= kJunction;
    write_observation(out);
    if (!has_turned) return {};
    return {.reward = action == cue_side_ ? 1.0 : -1.0, .terminated = true};
  }

  bool visit(StateVisitor& state) override {
    state.visit_indices("side", {&cue_side_, 1}, 0, 2);
    state.visit_indices("position", {&position_, 1}, 0, kJunction + 1);
    return true;
  }

  [[nodiscard]] std::string render() const override {
    std::string corridor(kJunction, '.');
    (corridor += 'T')[std::min(position_, kJunction)] = 'A';
    return corridor + (position_ > 0 ? "\n" : cue_side_ == 0 ? "  cue: left\n" : "  cue: right\n");
  }

 private:
  static constexpr int64_t kJunction = 10;  // the value of position_ at the junction

  void write_observation(Observation out) const {
    out.values()[0] = position_ == 0 ? static_cast<float>(2 * cue_side_ - 1) : 0;
    out.values()[1] = position_ == kJunction ? 1 : 0;
  }

  int64_t cue_side_ = 0;
  int64_t position_ = 0;
};

}  // namespace dqn
