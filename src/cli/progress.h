#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <indicators/progress_bar.hpp>
#include <map>

#include "cli/printing.h"

namespace dqn {

// Writes to standard error: a bar on a terminal, otherwise one line every 5 seconds.
class ProgressDisplay {
 public:
  ProgressDisplay() {
    namespace option = indicators::option;
    if (isatty(STDERR_FILENO) != 0) bar_.emplace(option::BarWidth{12}, option::Stream{std::cerr});
  }

  ~ProgressDisplay() {
    if (bar_ && !latest_progress_.empty() && !bar_->is_completed()) std::cerr << '\n';
  }

  void show_progress(const Progress& progress) {
    initial_progress_.try_emplace(progress.seed, progress);
    latest_progress_[progress.seed] = progress;
    // Rates are relative to each seed's first report, since a resumed run does not start at step 0.
    double fraction_sum = 0;
    double fraction_delta = 0;
    int64_t step_count = 0;
    int64_t step_delta = 0;
    for (const auto& [seed, latest] : latest_progress_) {
      fraction_sum += latest.completed_fraction;
      fraction_delta += latest.completed_fraction - initial_progress_[seed].completed_fraction;
      step_count += latest.steps;
      step_delta += latest.steps - initial_progress_[seed].steps;
    }
    const auto seed_count = static_cast<double>(progress.seed_count);
    const auto now = Clock::now();
    if (step_delta == 0) {
      if (latest_progress_.size() == 1) start_time_ = last_print_time_ = now;
      return;
    }
    if (!bar_ && fraction_sum < seed_count && now - last_print_time_ < kLineInterval) return;
    if (std::exchange(is_complete_, fraction_sum >= seed_count)) return;
    last_print_time_ = now;

    const double seconds = std::chrono::duration<double>(now - start_time_).count();
    const double percent = 100 * fraction_sum / seed_count;
    const std::string text = fmt::format(
        "{:3.0f}%  step {}  {:.0f}/s  {} left{}", std::floor(percent), step_count,
        static_cast<double>(step_delta) / seconds,
        fraction_delta > 0 ? format_duration(seconds * (seed_count - fraction_sum) / fraction_delta)
                           : "?",
        progress.recent_return ? fmt::format("  return {:.4g}", *progress.recent_return) : "");
    if (!bar_) return write_stderr(text + "\n");
    bar_->set_option(indicators::option::PostfixText{text});
    bar_->set_progress(static_cast<size_t>(percent));
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr auto kLineInterval = std::chrono::seconds(5);

  static std::string format_duration(double duration_seconds) {
    const auto seconds = static_cast<int64_t>(std::min(duration_seconds, 1e9));
    if (seconds < 3600) return fmt::format("{}:{:02}", seconds / 60, seconds % 60);
    return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
  }

  std::map<int64_t, Progress> initial_progress_;  // Keyed by seed.
  std::map<int64_t, Progress> latest_progress_;
  Clock::time_point start_time_ = Clock::now();
  Clock::time_point last_print_time_ = start_time_;
  bool is_complete_ = false;
  std::optional<indicators::ProgressBar> bar_;
};

}  // namespace dqn
