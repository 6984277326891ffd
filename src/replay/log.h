#pragma once

#include <cmath>
#include <memory>
#include <vector>

#include "env/environment.h"

namespace dqn {

// An offline dataset: rows of (observation, action, reward), ordered by episode and then by step.
struct Log {
  struct Episode {
    int64_t first_row = 0;
    int64_t row_count = 0;
    bool terminated = false;  // if not, the last row has no next observation

    [[nodiscard]] int64_t transition_count() const {
      return terminated ? row_count : row_count - 1;
    }
  };

  [[nodiscard]] const std::byte* observation(int64_t row) const {
    return observations.data() + row * spec.observation_bytes();
  }
  // Counts the rows that have a reward. The last row may hold only the final observation.
  [[nodiscard]] int64_t count_steps(const Episode& episode) const {
    return episode.row_count -
           (std::isnan(rewards[episode.first_row + episode.row_count - 1]) ? 1 : 0);
  }

  Spec spec;  // without the option frame_stack
  std::vector<std::byte> observations;
  std::vector<int64_t> actions;  // [row count, branch_count], encoded as for Batch::step
  std::vector<double> rewards;
  std::vector<uint8_t> masks;       // [rows, spec.actions], or empty
  std::vector<float> propensities;  // of each row's action under the logging policy, or empty
  std::vector<Episode> episodes;
  bool is_unordered = false;  // rows are independent transitions, each stored as one Episode
  bool is_dated = false;      // episodes are sorted by date
};

// A count-based model's rating of a logged action. kInconclusive transitions are not trained on.
enum class ActionRating : uint8_t { kBest, kInferior, kInconclusive };

struct LogSubset {
  std::shared_ptr<const Log> log;  // null if there is no log
  std::span<const Log::Episode> episodes;
  std::vector<float> inverse_counts;  // per transition: about 1 / number of similar rows; or empty
  std::vector<ActionRating> ratings;  // per transition, or empty

  [[nodiscard]] int64_t transition_count() const {
    return std::transform_reduce(episodes.begin(), episodes.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&Log::Episode::transition_count));
  }
};

}  // namespace dqn
