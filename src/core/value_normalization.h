#pragma once

#include "core/state.h"

namespace dqn {

// PopArt shift and scale: Q = offset + scale * normalized_value, with Q in reward units.
struct ValueNormalization {
  double offset = 0;
  double scale = 1;

  [[nodiscard]] double denormalize(double normalized_value) const {
    return offset + scale * normalized_value;
  }
  [[nodiscard]] double normalize(double value) const { return (value - offset) / scale; }

  void visit(StateVisitor& state) {
    state.value("offset", offset);
    state.value("scale", scale);
    state.require(scale > 0, "scale");
  }

  bool operator==(const ValueNormalization&) const = default;
};

}  // namespace dqn
