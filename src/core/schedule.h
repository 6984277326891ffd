#pragma once

#include <algorithm>
#include <cmath>

namespace dqn {

// Linear or exponential interpolation from `start` to `end` over the run's progress in [0, 1].
struct Schedule {
  double start = 0;
  double end = 0;
  // As a fraction of the run: the length of the linear ramp, or the exponential's time constant.
  double duration = 1;
  bool is_exponential = false;

  [[nodiscard]] double evaluate(double progress) const {
    if (duration <= 0) return end;
    const double remaining_fraction =
        is_exponential ? std::exp(-progress / duration) : std::max(0.0, 1 - progress / duration);
    return end + (start - end) * remaining_fraction;
  }
};

}  // namespace dqn
