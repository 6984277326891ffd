#include "eval/training_counters.h"

#include <cmath>
#include <utility>

namespace dqn {

void TrainingCounters::add_updates(int64_t count, double loss_sum) {
  update_count_ += count;
  for (double& sum : loss_sums_) sum += loss_sum;
}

// Gathers the ended episodes of all ranks, with global environment indices.
std::span<const Episode> TrainingCounters::gather_ended_episodes(const EnvRunner& training_env) {
  if (ranks_.size() == 1) return training_env.ended_episodes();
  std::vector<double> totals(2 * loss_sums_.size());  // (return, length) per environment
  for (const Episode& episode : training_env.ended_episodes()) {
    const int64_t env = ranks_.rank() * training_env.size() + episode.env;
    totals[2 * env] = episode.total_reward;
    totals[2 * env + 1] = static_cast<double>(episode.length);
  }
  ranks_.all_reduce_sum(totals);
  ended_episodes_.clear();
  for (int64_t env = 0; env < std::ssize(loss_sums_); ++env) {
    const auto length = static_cast<int64_t>(totals[2 * env + 1]);
    if (length > 0) ended_episodes_.push_back({env, totals[2 * env], length});
  }
  return ended_episodes_;
}

void TrainingCounters::record_episodes(const EnvRunner& training_env, Recorder& recorder,
                                       double epsilon, bool were_truncated) {
  for (const Episode& episode : gather_ended_episodes(training_env)) {
    if (!were_truncated) max_complete_length_ = std::max(max_complete_length_, episode.length);
    if (episode.total_reward != latest_.total_reward || episode.length != latest_.length)
      ++novel_episode_count_;
    squared_length_sum_ += static_cast<double>(episode.length * episode.length);
    latest_ = episode;
    const int64_t updates =
        update_count_ - std::exchange(start_updates_[episode.env], update_count_);
    const double loss_sum = std::exchange(loss_sums_[episode.env], 0);
    recorder.record(
        EpisodeRecord{.episode = ++episode_count_,
                      .step = step_count(),
                      .sequential_step = step_count() - std::ssize(loss_sums_) + episode.env + 1,
                      .total_reward = episode.total_reward,
                      .length = episode.length,
                      .epsilon = epsilon,
                      .loss = updates > 0 ? std::optional(loss_sum / static_cast<double>(updates))
                                          : std::nullopt});
  }
}

void TrainingCounters::visit(StateVisitor& visitor) {
  visitor.visit_count("episodes", episode_count_);
  visitor.visit_count("novelty.episodes", novel_episode_count_);
  visitor.value("novelty.return", latest_.total_reward);
  visitor.value("novelty.length", latest_.length);
  // Default for formats 1 to 4, which lack this key: the latest episode's length.
  if (visitor.restoring())
    max_complete_length_ = episode_count_ > 0 ? std::max<int64_t>(latest_.length, 1) : 0;
  visitor.visit_count("resets.longest_complete_episode", max_complete_length_);
  // Default for formats 1 to 5, which lack this key: episodes of equal length.
  if (visitor.restoring() && episode_count_ > 0)
    squared_length_sum_ =
        std::pow(static_cast<double>(steps_), 2) / static_cast<double>(episode_count_);
  visitor.value("schedule.squared_length_sum", squared_length_sum_);
  visitor.visit_count("updates", update_count_);
  visitor.array("loss_sums", loss_sums_);
  visitor.visit_indices("first_updates", start_updates_, 0, update_count_ + 1);
}

}  // namespace dqn
