#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "core/state.h"

namespace dqn {

// A SplitMix64 generator. Each consumer has its own named stream, so draws from one never advance
// another. The standard library's distributions are avoided: they vary by vendor and hide state.
class Random {
 public:
  Random(uint64_t seed, std::string_view stream_name) : state_(seed) {
    state_ = next_bits();
    for (const char character : stream_name) {
      state_ += static_cast<unsigned char>(character);
      state_ = next_bits();
    }
  }

  uint64_t next_bits() {
    uint64_t hash = state_ += 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
    hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
    return hash ^ (hash >> 31);
  }

  // In [0, 1).
  double uniform() {
    return static_cast<double>(static_cast<int64_t>(next_bits() >> 11)) * 0x1p-53;
  }

  double uniform(double low, double high) { return low + (high - low) * uniform(); }

  // In [0, count).
  int64_t uniform_int(int64_t count) {
    return static_cast<int64_t>((__uint128_t{next_bits()} * static_cast<uint64_t>(count)) >> 64);
  }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

  void visit(StateVisitor& state) { state.value("state", state_); }

 private:
  uint64_t state_;
};

// The seed of an independent component, within the range of the option seed's type.
inline int64_t derive_seed(int64_t seed, std::string_view stream_name) {
  return static_cast<int64_t>(Random(seed, stream_name).next_bits() >> 1);
}

}  // namespace dqn
