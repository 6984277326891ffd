#pragma once

#include <cstdint>
#include <optional>

namespace dqn {

struct EpisodeRecord {
  int64_t episode = 0;          // 1-based
  int64_t step = 0;             // The run's step count when the episode ended.
  int64_t sequential_step = 0;  // `step` if the batch's environments had stepped sequentially.
  double total_reward = 0;
  int64_t length = 0;
  double epsilon = 0;          // At the episode's last step.
  std::optional<double> loss;  // Mean over the updates during the episode.
};

struct EvaluationRecord {
  int64_t step = 0;
  int64_t episode = 0;
  double mean_return = 0;
};

class Recorder {
 public:
  virtual ~Recorder() = default;
  virtual void record(const EpisodeRecord& episode) = 0;
  virtual void record(const EvaluationRecord& evaluation) = 0;
};

}  // namespace dqn
