#pragma once

#include <chrono>
#include <filesystem>

#include "report/snapshot/contents.h"

namespace dqn {

// Writes snapshots.json, the report's data other than curves. Has no effect on training.
class SnapshotRecorder final : public Callback {
 public:
  // Continues the directory's file, dropping entries later than the trainer's step.
  SnapshotRecorder(const std::filesystem::path& directory, Trainer& trainer);

  // A frame records the replay buffer and the grid's Q-values. Frames are evenly spaced: at the
  // limit, every second one is dropped.
  void after_step(StepRange /*steps*/) override {
    if (trainer_.steps() >= next_step_) capture_frame();
  }
  // Adds an episode and Q-values of the selected policy, and writes the file. The episode's timeout
  // is max(1 s, `train_seconds` / 100). The worst of `final_episodes` is played again too.
  // `importances` are measured here if they are empty.
  void record_policy(double train_seconds,
                     const std::optional<EvaluationResult>& final_episodes = {},
                     std::vector<double> importances = {});
  void write();

  // Rate-limited to 1% of wall-clock time, for a run in progress.
  void on_timer() override;
  void after_periodic_checkpoint() override;

 private:
  // Skips `task` until 100 times its last duration has passed.
  struct RateLimiter {
    std::chrono::steady_clock::time_point next_time;
    void run_if_due(const std::function<void()>& task);
  };

  snapshot::Json make_frame(QFunction& policy) const;
  void capture_frame();

  std::filesystem::path path_;
  Trainer& trainer_;
  std::optional<snapshot::Lattice> lattice_;
  snapshot::Json json_;
  int64_t next_step_ = 0;
  RateLimiter write_limiter_;
  RateLimiter policy_record_limiter_;
};

}  // namespace dqn
