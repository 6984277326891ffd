#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <functional>

#include "config/option_table.h"
#include "core/communicator.h"
#include "core/statistics.h"
#include "core/warning_callback.h"
#include "env/batch.h"
#include "eval/episode_results.h"
#include "eval/task.h"

// The library's entry points. They throw InputError before any work, other exceptions during it.
namespace dqn {

struct Progress {
  int64_t seed = 0;
  int64_t seed_count = 1;         // The number of seeds that report progress.
  double completed_fraction = 0;  // Completed fraction of the run, in [0, 1].
  int64_t steps = 0;
  int64_t episodes = 0;
  double elapsed_seconds = 0;
  std::optional<double> recent_return;
  std::filesystem::path run_directory;  // This seed's directory.
};

struct Hooks {
  // Called at the start, about every 0.1 s, and at the end; never concurrently, even across seeds.
  std::function<void(const Progress&)> on_progress;
  WarningCallback on_warning;
  // When this becomes nonzero, runs save their state and return.
  const std::atomic<int>* stop_signal = nullptr;
  // The processes that make this call and share the run or its seeds. The root rank reports.
  Communicator* communicator = &Communicator::single_process();
  // Allows a resumed run to execute code that this user has not run before.
  bool trust = false;

  [[nodiscard]] bool is_stop_requested() const {
    return stop_signal != nullptr && stop_signal->load() != 0;
  }
};

// The contents of summary.json.
struct RunResult {
  std::filesystem::path run_directory;
  int64_t seed = 0;
  std::string status;  // finished, reached_target, stopped, failed or running
  int64_t steps = 0;
  int64_t updates = 0;
  int64_t episodes = 0;
  double train_seconds = 0;
  double checkpoint_seconds = 0;  // Part of `train_seconds`: periodic checkpoints since resuming.
  int64_t policy_step = 0;
  int64_t eval_episodes = 0;
  std::optional<double> eval_return;
  std::optional<std::array<double, 2>> eval_interval;  // 95%; needs at least two episodes.
  std::optional<double> random_return;
  std::optional<double> success_rate;              // Set if the environment reports success.
  std::optional<EvaluationResult> final_episodes;  // With the comparison with any baseline.
  std::vector<std::string> warnings;  // Most likely cause first; empty for a healthy run.
  std::optional<double> recent_return;
  RunLength horizon;  // Of the schedules: as given, or else the initial length.
  // The values of the learner whose policy is exported, whether given or chosen under `auto`.
  struct SelectedOptions {
    double gamma = 0;
    std::string head;
    std::optional<int64_t> n_step;
    bool is_from_population = false;
    std::optional<int64_t> capacity;  // Set if the learner has its own.
  };
  SelectedOptions selected_options;
  struct GridResult {
    std::optional<int64_t> greedy_steps;
    double largest_value_error = 0;
    std::string text;
  };
  std::optional<GridResult> grid;
  std::optional<Score> task_score;  // Set if the task has its own Scoring.
  std::optional<std::filesystem::path> report_path;
};

struct Results {
  std::filesystem::path folder;
  bool is_multi_seed = false;
  std::vector<RunResult> runs;          // One per seed that this rank started.
  std::optional<Estimate> eval_return;  // Aggregated over the seeds.
  std::optional<std::filesystem::path> report_path;
};

bool can_use_cuda();

// Trains on `options.env`, or on the environments from `env_factory`.
Results train(const Options& options, const Hooks& hooks = {});
Results train(const Options& options, const BatchMaker& env_factory, const Hooks& hooks = {});

// Resumes a run or a multi-seed directory. `overrides` may extend it, e.g. {"steps", "1e6"}.
Results resume(const std::filesystem::path& run_directory,
               const std::vector<Setting>& overrides = {}, const Hooks& hooks = {});
Results resume(const std::filesystem::path& run_directory, const std::vector<Setting>& overrides,
               const BatchMaker& env_factory, const Hooks& hooks = {});

}  // namespace dqn
