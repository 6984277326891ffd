#pragma once

#include <fmt/format.h>

#include <algorithm>

#include "env/builtin/grid.h"
#include "net/q_function.h"

namespace dqn {

// A policy's value and greedy action in each grid cell, compared with the exact solution.
class GridMap {
 public:
  // Whether the run's policy depends only on the current cell.
  static bool is_applicable(const Config& config) {
    return config.env.name == "grid" && config.env.frame_stack == 1 && config.env.history == 0 &&
           config.learner.network.state_size == 0;
  }

  GridMap(QFunction& policy, const Config& config)
      : grid_size_(config.env.grid_size), gamma_(config.replay.gamma) {
    const auto normalize_coordinate = [&](int64_t index) {
      return static_cast<float>(static_cast<double>(index) / static_cast<double>(grid_size_ - 1));
    };
    const Tensor cells = make_host_tensor({grid_size_, 2});
    for (int64_t row = 0; row < grid_size_; ++row) {
      for (int64_t column = 0; column < grid_size_; ++column) {
        data(cells)[2 * column] = normalize_coordinate(row);
        data(cells)[2 * column + 1] = normalize_coordinate(column);
      }
      const auto [values, actions] = policy.compute_q_values(cells, nullptr).max(1);
      std::copy_n(data(values), grid_size_, std::back_inserter(values_));
      std::copy_n(data<int64_t>(actions), grid_size_, std::back_inserter(actions_));
    }
  }

  // Steps from the start to the goal; nullopt if the greedy policy never reaches it.
  [[nodiscard]] std::optional<int64_t> compute_path_length() const {
    int64_t row = 0;
    int64_t column = 0;
    for (int64_t step_count = 1; step_count < grid_size_ * grid_size_; ++step_count) {
      const auto [row_delta, column_delta] = Grid::kMoves.at(actions_[row * grid_size_ + column]);
      row = std::clamp<int64_t>(row + row_delta, 0, grid_size_ - 1);
      column = std::clamp<int64_t>(column + column_delta, 0, grid_size_ - 1);
      if (row == grid_size_ - 1 && column == grid_size_ - 1) return step_count;
    }
    return std::nullopt;
  }

  // Maximum absolute value error over all cells except the goal.
  [[nodiscard]] double compute_max_error() const {
    std::vector<double> exact_values(2 * grid_size_);
    for (int64_t step_count = 0; step_count < 2 * grid_size_; ++step_count)
      exact_values[step_count] = Grid::compute_optimal_value(step_count, gamma_);
    double max_error = 0;
    for (int64_t cell = 0; cell + 1 < grid_size_ * grid_size_; ++cell) {
      const int64_t steps_to_goal = 2 * (grid_size_ - 1) - cell / grid_size_ - cell % grid_size_;
      max_error = std::max(max_error, std::abs(values_[cell] - exact_values[steps_to_goal]));
    }
    return max_error;
  }

  // Tables of values and actions (if they fit a terminal), the path length and the maximum error.
  [[nodiscard]] std::string format_text() const {
    constexpr int64_t kMaxPrintedSize = 12;
    constexpr std::array kArrows{"↑", "↓", "←", "→"};
    std::string text;
    if (grid_size_ <= kMaxPrintedSize) {
      text = fmt::format("{:<{}}   Greedy actions\n", "  Values", 7 * grid_size_);
      for (int64_t row = 0; row < grid_size_; ++row) {
        std::string arrows;
        for (int64_t cell = row * grid_size_; cell < (row + 1) * grid_size_; ++cell) {
          const bool is_goal = cell + 1 == grid_size_ * grid_size_;
          text += is_goal ? "   goal" : fmt::format("{:7.3f}", values_[cell]);
          arrows += fmt::format(" {}", is_goal ? "G" : kArrows.at(actions_[cell]));
        }
        text += fmt::format("  {}\n", arrows);
      }
    }
    const auto step_count = compute_path_length();
    return text +
           fmt::format("Greedy path: {} (the shortest has {}). Largest value error: {:.4f}.\n",
                       step_count ? fmt::format("{} steps", *step_count) : "never arrives",
                       2 * (grid_size_ - 1), compute_max_error());
  }

 private:
  int64_t grid_size_;
  double gamma_;
  std::vector<float> values_;
  std::vector<int64_t> actions_;
};

}  // namespace dqn
