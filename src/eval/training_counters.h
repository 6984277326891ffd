#pragma once

#include "core/communicator.h"
#include "env/env_runner.h"
#include "eval/records.h"

namespace dqn {

// Counts steps, episodes and updates over all ranks, and emits an EpisodeRecord per episode.
class TrainingCounters {
 public:
  // `env_count` is this rank's.
  TrainingCounters(int64_t env_count, Communicator& ranks)
      : ranks_(ranks), loss_sums_(env_count * ranks.size()), start_updates_(loss_sums_.size()) {}

  [[nodiscard]] int64_t step_count() const { return steps_; }
  [[nodiscard]] int64_t episode_count() const { return episode_count_; }
  // Episodes whose return or length differs from the previous episode's.
  [[nodiscard]] int64_t novel_episode_count() const { return novel_episode_count_; }
  [[nodiscard]] int64_t update_count() const { return update_count_; }
  // Length of the longest episode that the trainer did not truncate, or 0.
  [[nodiscard]] int64_t max_complete_length() const { return max_complete_length_; }
  // The mean, over steps, of the length of the episode that a step is in; 0 until one has ended.
  // Unlike the mean over episodes, it is not dominated by many that end at once.
  [[nodiscard]] double get_step_weighted_length() const {
    return steps_ > 0 ? squared_length_sum_ / static_cast<double>(steps_) : 0;
  }

  void set_rank_steps(int64_t step_count) { steps_ = step_count * ranks_.size(); }
  void add_updates(int64_t count, double loss_sum);
  // Records the episodes that the latest step ended on any rank, or that the trainer truncated.
  void record_episodes(const EnvRunner& training_env, Recorder& recorder, double epsilon,
                       bool were_truncated = false);

  void visit(StateVisitor& visitor);

 private:
  std::span<const Episode> gather_ended_episodes(const EnvRunner& training_env);

  Communicator& ranks_;
  int64_t steps_ = 0;
  int64_t episode_count_ = 0;
  int64_t novel_episode_count_ = 0;
  Episode latest_;
  int64_t max_complete_length_ = 0;
  double squared_length_sum_ = 0;
  int64_t update_count_ = 0;
  std::vector<Episode> ended_episodes_;
  // Per global environment index, over its current episode.
  std::vector<double> loss_sums_;
  std::vector<int64_t> start_updates_;  // `update_count_` at its start
};

}  // namespace dqn
