#pragma once

#include <fmt/format.h>

#include <atomic>
#include <chrono>
#include <string>

namespace dqn {

// The time limit for one call into an external environment.
struct Timeout {
  double seconds = 60;
  const std::atomic<int>* stop_signal = nullptr;  // once nonzero, kStopGraceSeconds applies as well

  [[nodiscard]] bool is_stopping() const { return stop_signal != nullptr && *stop_signal != 0; }

  [[nodiscard]] std::string format_message() const {
    if (is_stopping()) return "the environment has not finished its step";
    return fmt::format("the environment hangs: no response within env_timeout = {} s", seconds);
  }

  [[nodiscard]] bool has_expired(std::chrono::duration<double> elapsed) const {
    constexpr double kStopGraceSeconds = 2;
    return elapsed.count() > seconds || (elapsed.count() > kStopGraceSeconds && is_stopping());
  }
};

}  // namespace dqn
