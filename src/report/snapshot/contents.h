#pragma once

#include <chrono>
#include <nlohmann/json.hpp>

#include "net/q_function.h"
#include "train/trainer.h"

// The entries of snapshots.json that show a policy: see playback.cpp and value_slices.cpp.
namespace dqn::snapshot {

// Uses float, so that network values round-trip with the fewest digits.
using Json =
    nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t, float>;

template <class T = float>
Json to_json_array(const Tensor& tensor) {
  const Tensor host_copy = tensor.to(at::kCPU, c10::CppTypeToScalarType<T>()).contiguous();
  return std::vector<T>(data<T>(host_copy), data<T>(host_copy) + host_copy.numel());
}

// Plays the selected policy for at most 1,000 steps or `timeout`, recording its activations.
Json record_episode(Trainer& trainer, std::chrono::duration<double> timeout,
                    std::optional<uint64_t> episode_seed = {});

// A square lattice of at most 21 x 21 points on the grid; a small grid also gets fractional cells.
class Lattice {
 public:
  explicit Lattice(const Config& config);

  // The point positions in cells, and each point's exact value, or null if unknown.
  [[nodiscard]] Json describe() const {
    return {{"positions", positions_}, {"exact", exact_values_}};
  }
  // Flattened [row, column, action].
  [[nodiscard]] Json compute_q_values(QFunction& policy) const {
    return to_json_array(policy.compute_q_values(observations_, nullptr));
  }

 private:
  std::vector<double> positions_;
  Json exact_values_;
  Tensor observations_;
};

// The greedy value and action over each pair of inputs, across their range in `observations`, with
// the other inputs at their medians. Keeps the 16 with the highest `importances`, in that order.
Json compute_slices(QFunction& policy, const Spec& spec, const Tensor& observations,
                    std::span<const double> importances);

}  // namespace dqn::snapshot
