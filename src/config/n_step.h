#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace dqn {

// The n of n-step returns under `n_step = "auto"`, from 2 to 10. It is 1/50 of the horizon
// 1 / (1 - gamma), so that a value crosses that horizon in a similar number of backups, and at most
// 1/10 of the mean number of steps to a termination.
inline int64_t choose_n_step(double gamma, double termination_rate = 0) {
  const double inverse = std::max(50 * (1 - gamma), 10 * termination_rate);
  return std::llround(1 / std::clamp(inverse, 0.1, 0.5));
}

}  // namespace dqn
