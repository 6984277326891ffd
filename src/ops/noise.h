#pragma once

#include <array>
#include <span>

#include "core/random.h"

namespace dqn {

constexpr int kNoiseLevelBits = 12;
constexpr size_t kNoiseLevelCount = 1U << kNoiseLevelBits;

// Factors at the midpoints of equiprobable bins; normal sampling costs more than a small update.
inline std::array<float, kNoiseLevelCount> make_noise_levels() {
  std::array<float, kNoiseLevelCount> levels{};
  double x = 0;
  for (size_t i = 0; i < kNoiseLevelCount / 2; ++i) {
    const double probability = (2 * static_cast<double>(i) + 1) / kNoiseLevelCount;
    for (int iteration = 0; iteration < 8; ++iteration)
      x -= (std::erf(x) - probability) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
    levels[2 * i] = static_cast<float>(std::sqrt(x * std::numbers::sqrt2));
    levels[2 * i + 1] = -levels[2 * i];
  }
  return levels;
}

// Samples a noisy layer's factors: sign(x) sqrt(|x|) for standard normal x.
inline void sample_noise(Random& random, std::span<float> out) {
  static const std::array<float, kNoiseLevelCount> levels = make_noise_levels();
  uint64_t bits = 0;
  for (size_t i = 0; i < out.size(); ++i, bits >>= kNoiseLevelBits) {
    if (i % 4 == 0) bits = random.next_bits();
    out[i] = levels[bits % kNoiseLevelCount];
  }
}

}  // namespace dqn
