#pragma once

#include <chrono>

#include "run/run.h"
#include "storage/run_log.h"
#include "train/trainer.h"

namespace dqn {

// Times a run across its resumes, and reports its progress to `on_progress`, which may be empty.
class ProgressCallback final : public Callback {
 public:
  ProgressCallback(const Trainer& trainer, const RunLog& log, const RunDirectory& directory,
                   std::function<void(const Progress&)> on_progress)
      : trainer_(trainer), log_(log), directory_(directory), on_progress_(std::move(on_progress)) {}

  void start_clock() { start_ = std::chrono::steady_clock::now(); }
  [[nodiscard]] double get_seconds() const {
    return restored_seconds_ +
           std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  void on_timer() override {
    if (!on_progress_) return;
    on_progress_({.seed = trainer_.config().seed,
                  .completed_fraction =
                      trainer_.is_finished() ? 1 : trainer_.schedules().get_fraction_done(),
                  .steps = trainer_.steps(),
                  .episodes = trainer_.episodes(),
                  .elapsed_seconds = get_seconds(),
                  .recent_return = log_.compute_recent_return(),
                  .run_directory = directory_.display_path()});
  }

  void visit(StateVisitor& state) override {
    if (!state.restoring()) saved_seconds_ = get_seconds();
    state.value("seconds", state.restoring() ? restored_seconds_ : saved_seconds_);
  }

 private:
  const Trainer& trainer_;
  const RunLog& log_;
  const RunDirectory& directory_;
  std::function<void(const Progress&)> on_progress_;
  std::chrono::steady_clock::time_point start_;
  double restored_seconds_ = 0;
  double saved_seconds_ = 0;
};

}  // namespace dqn
