#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/random.h"
#include "env/environment.h"

// Control tasks with Gymnasium's constants, integrators, rewards and time limits.
namespace dqn {

template <size_t StateSize>
class ControlEnvironment : public Environment {
 public:
  bool visit(StateVisitor& visitor) override {
    visitor.array("state", state);
    return true;
  }

 protected:
  using StateVector = std::array<double, StateSize>;
  static constexpr double kPi = std::numbers::pi;
  static constexpr double kGravity = 9.8;

  static void write_floats(std::span<const double> values, Observation out) {
    std::ranges::copy(values, out.values().begin());
  }

  static std::string render_gauge(double value, double low, double high, char marker) {
    constexpr int kWidth = 61;
    std::string line(kWidth, '-');
    line[std::lround(std::clamp((value - low) / (high - low), 0.0, 1.0) * (kWidth - 1))] = marker;
    return line;
  }

  static StateVector integrate_euler(StateVector state, const StateVector& derivatives, double dt) {
    for (size_t i = 0; i < state.size(); ++i) state[i] += derivatives[i] * dt;
    return state;
  }

  void randomize_state(uint64_t seed, double bound) {
    Random rng(seed, "start");
    for (double& value : state) value = rng.uniform(-bound, bound);
  }

  StateVector state{};
};

// CartPole-v1 (Barto, Sutton and Anderson, 1983). State: position, velocity, angle, angular rate.
class CartPole final : public ControlEnvironment<4> {
 public:
  [[nodiscard]] Spec spec() const override {
    return {.shape = {4},
            .actions = 2,
            .time_limit = 500,
            .action_names = {"left", "right"},
            .input_names = {"position", "speed", "angle", "spin"}};
  }

  void reset(uint64_t seed, Observation out) override {
    randomize_state(seed, 0.05);
    write_floats(state, out);
  }

  Outcome step(int64_t action, Observation out) override {
    constexpr double kPoleMass = 0.1;
    constexpr double kTotalMass = 1 + kPoleMass;
    constexpr double kHalfLength = 0.5;
    constexpr double kMaxAngle = 12 * kPi / 180;
    const auto [position, velocity, angle, angular_velocity] = state;
    const double sine = std::sin(angle);
    const double cosine = std::cos(angle);
    const double force = action == 1 ? 10 : -10;
    const double force_per_mass =
        (force + kPoleMass * kHalfLength * angular_velocity * angular_velocity * sine) / kTotalMass;
    const double angular_acceleration =
        (kGravity * sine - cosine * force_per_mass) /
        (kHalfLength * (4.0 / 3 - kPoleMass * cosine * cosine / kTotalMass));
    const double acceleration =
        force_per_mass - kPoleMass * kHalfLength * angular_acceleration * cosine / kTotalMass;
    state = integrate_euler(state, {velocity, acceleration, angular_velocity, angular_acceleration},
                            0.02);
    write_floats(state, out);
    const bool has_failed = std::abs(state[0]) > kMaxPosition || std::abs(state[2]) > kMaxAngle;
    return {.reward = 1, .terminated = has_failed};
  }

  [[nodiscard]] std::string render() const override {
    const char tilt_symbol = state[2] > 0 ? '/' : '\\';
    const char pole_symbol = std::abs(state[2]) < 0.03 ? '|' : tilt_symbol;
    return fmt::format("[{}] {:+5.1f} degrees\n",
                       render_gauge(state[0], -kMaxPosition, kMaxPosition, pole_symbol),
                       state[2] * 180 / kPi);
  }

 private:
  static constexpr double kMaxPosition = 2.4;
};

// Acrobot-v1, a two-link pendulum (Sutton, 1996). State: two angles, then their angular velocities.
class Acrobot final : public ControlEnvironment<4> {
 public:
  [[nodiscard]] Spec spec() const override {
    return {.shape = {6},
            .actions = 3,
            .time_limit = 500,
            .action_names = {"-1", "0", "+1"},
            .input_names = {"cos of angle 1", "sin of angle 1", "cos of angle 2", "sin of angle 2",
                            "spin 1", "spin 2"}};
  }

  void reset(uint64_t seed, Observation out) override {
    randomize_state(seed, 0.1);
    write_observation(out);
  }

  Outcome step(int64_t action, Observation out) override {
    constexpr double kTimeStep = 0.2;
    const auto torque = static_cast<double>(action - 1);
    // One step of fourth-order Runge-Kutta.
    const StateVector k1 = compute_derivatives(state, torque);
    const StateVector k2 = compute_derivatives(integrate_euler(state, k1, kTimeStep / 2), torque);
    const StateVector k3 = compute_derivatives(integrate_euler(state, k2, kTimeStep / 2), torque);
    const StateVector k4 = compute_derivatives(integrate_euler(state, k3, kTimeStep), torque);
    for (size_t i = 0; i < state.size(); ++i)
      state[i] += kTimeStep / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]);
    state = {std::remainder(state[0], 2 * kPi), std::remainder(state[1], 2 * kPi),
             std::clamp(state[2], -4 * kPi, 4 * kPi), std::clamp(state[3], -9 * kPi, 9 * kPi)};
    write_observation(out);
    const bool is_above_goal = compute_tip_height() > 1;
    return {.reward = is_above_goal ? 0.0 : -1.0, .terminated = is_above_goal};
  }

  [[nodiscard]] std::string render() const override {
    return fmt::format("hanging [{}] goal\n", render_gauge(compute_tip_height(), -2, 1, 'o'));
  }

 private:
  // The equations of motion: links of unit mass, length and inertia, with centred masses.
  static StateVector compute_derivatives(const StateVector& state, double torque) {
    const auto [angle1, angle2, velocity1, velocity2] = state;
    const double cosine = std::cos(angle2);
    const double sine = std::sin(angle2);
    const double inertia1 = 3.5 + cosine;
    const double coupling = 1.25 + 0.5 * cosine;
    const double load_torque2 = 0.5 * kGravity * std::sin(angle1 + angle2);
    const double load_torque1 = 1.5 * kGravity * std::sin(angle1) + load_torque2 -
                                sine * velocity2 * (0.5 * velocity2 + velocity1);
    const double acceleration2 = (torque + coupling / inertia1 * load_torque1 -
                                  0.5 * velocity1 * velocity1 * sine - load_torque2) /
                                 (1.25 - coupling * coupling / inertia1);
    return {velocity1, velocity2, -(coupling * acceleration2 + load_torque1) / inertia1,
            acceleration2};
  }

  double compute_tip_height() const { return -std::cos(state[0]) - std::cos(state[0] + state[1]); }

  void write_observation(Observation out) const {
    write_floats(std::array{std::cos(state[0]), std::sin(state[0]), std::cos(state[1]),
                            std::sin(state[1]), state[2], state[3]},
                 out);
  }
};

// MountainCar-v0, an underpowered car in a valley (Moore, 1990). State: position, velocity.
class MountainCar final : public ControlEnvironment<2> {
 public:
  [[nodiscard]] Spec spec() const override {
    return {.shape = {2},
            .actions = 3,
            .time_limit = 200,
            .action_names = {"left", "coast", "right"},
            .input_names = {"position", "speed"}};
  }

  void reset(uint64_t seed, Observation out) override {
    state = {Random(seed, "start").uniform(-0.6, -0.4), 0};
    write_floats(state, out);
  }

  Outcome step(int64_t action, Observation out) override {
    auto& [position, velocity] = state;
    velocity += static_cast<double>(action - 1) * 0.001 - 0.0025 * std::cos(3 * position);
    velocity = std::clamp(velocity, -0.07, 0.07);
    position = std::clamp(position + velocity, kMinPosition, kMaxPosition);
    if (position == kMinPosition) velocity = std::max(velocity, 0.0);
    write_floats(state, out);
    return {.reward = -1, .terminated = position >= 0.5 && velocity >= 0};
  }

  [[nodiscard]] std::string render() const override {
    return fmt::format("wall [{}] flag\n", render_gauge(state[0], kMinPosition, 0.5, 'o'));
  }

 private:
  static constexpr double kMinPosition = -1.2;
  static constexpr double kMaxPosition = 0.6;
};

}  // namespace dqn
