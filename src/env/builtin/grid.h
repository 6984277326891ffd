#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "core/random.h"
#include "env/environment.h"

namespace dqn {

// The tutorial's grid world, from the top left cell to the bottom right. The observation is (row,
// column) in [0, 1]. `is_continuous` adds noise to each position; the goal is then the whole cell.
class Grid final : public Environment {
 public:
  static constexpr double kGoalReward = 1;
  static constexpr double kStepReward = -0.01;
  // Up, down, left, right, as (rows, columns).
  static constexpr std::array<std::array<int, 2>, 4> kMoves{{{-1, 0}, {1, 0}, {0, -1}, {0, 1}}};

  explicit Grid(int64_t size, bool is_continuous = false)
      : size_(size), is_continuous_(is_continuous) {}

  [[nodiscard]] Spec spec() const override {
    // The time limit is the tutorial's 100 steps for 4x4, and grows linearly with size_.
    return {.shape = {2},
            .actions = 4,
            .time_limit = 25 * std::max<int64_t>(size_, 4),
            .action_names = {"up", "down", "left", "right"},
            .input_names = {"row", "column"}};
  }

  void reset(uint64_t seed, Observation out) override {
    rng_ = Random(seed, "grid");
    position_ = {0, 0};
    apply_move({0, 0}, out);
  }

  Outcome step(int64_t action, Observation out) override {
    apply_move(kMoves.at(action), out);
    const bool is_at_goal = std::ranges::min(position_) >= static_cast<double>(size_) - 1.5;
    return {.reward = is_at_goal ? kGoalReward : kStepReward, .terminated = is_at_goal};
  }

  bool visit(StateVisitor& state) override {
    state.array("position", position_);
    state.visit_component("random", rng_);
    return true;
  }

  [[nodiscard]] std::string render() const override {
    std::string text;
    for (int64_t row = 0; row < size_; ++row) {
      for (int64_t column = 0; column < size_; ++column) {
        const bool has_agent =
            row == std::lround(position_[0]) && column == std::lround(position_[1]);
        const bool is_goal = row == size_ - 1 && column == size_ - 1;
        text += has_agent ? 'A' : is_goal ? 'G' : '.';
        text += column + 1 < size_ ? ' ' : '\n';
      }
    }
    return text;
  }

  // Valid only for a grid that is not continuous.
  static double compute_optimal_value(int64_t steps_to_goal, double gamma) {
    double value = kGoalReward;
    for (int64_t step = 1; step < steps_to_goal; ++step) value = kStepReward + gamma * value;
    return value;
  }

 private:
  void apply_move(std::array<int, 2> delta, Observation out) {
    constexpr double kMaxNoise = 0.25;
    const auto max_coordinate = static_cast<double>(size_ - 1);
    for (size_t axis = 0; axis < 2; ++axis) {
      const double noise = is_continuous_ ? rng_.uniform(-kMaxNoise, kMaxNoise) : 0;
      position_[axis] = std::clamp(position_[axis] + delta[axis] + noise, 0.0, max_coordinate);
      out.values()[axis] = static_cast<float>(position_[axis] / max_coordinate);
    }
  }

  int64_t size_;
  bool is_continuous_;
  std::array<double, 2> position_{};
  Random rng_{0, "grid"};
};

}  // namespace dqn
