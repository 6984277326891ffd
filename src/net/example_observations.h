#pragma once

#include "core/random.h"
#include "env/parts.h"
#include "ops/tensor.h"

namespace dqn {

// Synthetic float observations, for running a network without its environment. Values are small and
// non-negative, since the user's torso may use them as indices or take their square root.
inline Tensor make_example_observations(const Spec& spec, int64_t batch_size) {
  std::vector<int64_t> shape = spec.shape;
  shape.insert(shape.begin(), batch_size);
  Tensor observations = make_host_tensor(shape);
  Random random(0, "example");
  const std::vector<Part> parts = get_parts(spec);
  for (float* value = data(observations); value != data(observations) + observations.numel();) {
    for (const Part& part : parts) {
      value = std::generate_n(value, part.size, [&] {
        if (part.kind == Part::Kind::categories)
          return static_cast<double>(part.first_category + random.uniform_int(part.categories));
        return part.max_byte_value > 0 ? static_cast<double>(random.uniform_int(2))
                                       : random.uniform();
      });
    }
  }
  return observations;
}

}  // namespace dqn
