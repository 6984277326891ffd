#pragma once

#include "replay/log.h"
#include "tasks/offline/stacked_rows.h"

namespace dqn {

// Network inputs for the episodes of a LogSubset, subsampled evenly to about `max_rows` rows.
struct EpisodeSample {
  EpisodeSample(const LogSubset& subset, int64_t frame_count, int64_t max_rows) : log(subset.log) {
    max_rows =
        std::min(max_rows, (int64_t{64} << 20) / (frame_count * log->spec.observation_bytes()));
    const int64_t episode_count = std::ssize(subset.episodes);
    const int64_t stride = 1 + (subset.transition_count() + episode_count) / max_rows;
    // With few long episodes, take a prefix of each instead of skipping episodes.
    const int64_t episode_stride = std::clamp<int64_t>(episode_count / kMinEpisodes, 1, stride);
    const int64_t max_length =
        episode_stride < stride ? max_rows * episode_stride / episode_count : max_rows;
    for (int64_t i = 0; i < episode_count; i += episode_stride) {
      const Log::Episode& source = subset.episodes[i];
      const int64_t row_count = std::min(source.row_count, max_length);
      episodes.push_back({size(), row_count, source.terminated && row_count == source.row_count});
      sources.push_back(source);
      for (int64_t row = source.first_row; row < source.first_row + row_count; ++row)
        positions.push_back({row, source.first_row});
    }
    observations = stack_rows(log->spec, frame_count, log->observations, positions);
    masks = gather_masks(log->spec, log->masks, positions);
  }

  [[nodiscard]] int64_t size() const { return std::ssize(positions); }
  [[nodiscard]] int64_t get_action(int64_t row) const { return log->actions[positions[row].row]; }
  [[nodiscard]] double get_reward(int64_t row) const { return log->rewards[positions[row].row]; }
  // Returns the behaviour probability of `action`, relative to a uniform policy.
  [[nodiscard]] double get_coverage(int64_t row, int64_t action) const {
    const int64_t action_count = log->spec.actions;
    return data(behaviour_probs)[row * action_count + action] * static_cast<double>(action_count);
  }
  // Returns `scores`, [rows, actions], with illegal actions set to -inf.
  [[nodiscard]] Tensor apply_masks(const Tensor& scores) const {
    return masks.defined() ? scores.masked_fill(masks.logical_not(), -INFINITY) : scores;
  }

  static constexpr int64_t kMinEpisodes = 20;

  std::shared_ptr<const Log> log;
  std::vector<RowPosition> positions;
  std::vector<Log::Episode> episodes;  // ranges of `positions`
  std::vector<Log::Episode> sources;   // the same episodes in full, as ranges of the log's rows
  Tensor observations;
  Tensor masks;            // undefined if the log has none
  Tensor behaviour_probs;  // [rows, actions]: probabilities from fit_behaviour_model
};

}  // namespace dqn
