#pragma once

#include <string>
#include <vector>

#include "core/random.h"

namespace dqn::test {

// Overrides that make a preset's hyperparameters adapt to the task's reward scale.
constexpr const char* kScaleInvariantOverrides =
    " normalize_returns=true huber_delta=auto clip_norm=auto v_min=auto v_max=auto "
    "weight_average=0.3";

// Override strings: each feature and head alone, then `combination_count` seeded combinations.
inline std::vector<std::string> make_variants(int combination_count, uint64_t seed) {
  const std::vector<std::string> feature_overrides{
      "double=true",     "dueling=true",    "noisy=true", "munchausen=true",
      "layer_norm=true", "normalize=true",  "n_step=3",   "replay=prioritized",
      "envs=3",          "epsilon_repeat=5"};
  const std::vector<std::string> head_overrides{
      "head=scalar", "head=categorical atoms=11 v_min=-2 v_max=2", "head=quantile atoms=9"};
  std::vector<std::string> results = feature_overrides;
  results.insert(results.end(), head_overrides.begin(), head_overrides.end());
  Random random(seed, "variants");
  for (int i = 0; i < combination_count; ++i) {
    std::string& overrides = results.emplace_back(head_overrides[random.uniform_int(3)]);
    for (const std::string& assignment : feature_overrides) {
      if (random.uniform_int(2) == 0) overrides += " " + assignment;
    }
  }
  return results;
}

}  // namespace dqn::test
