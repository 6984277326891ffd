#pragma once

#include <filesystem>
#include <functional>

#include "config/option_table.h"
#include "core/warning_callback.h"
#include "env/batch.h"
#include "eval/episode_results.h"

// Evaluation and export of a trained policy. `run` is a run directory or its policy.pt.
namespace dqn {

struct EvalRequest {
  int64_t episodes = 100;
  uint64_t seed = 0;
  std::vector<Setting> settings;  // overrides of the run's options, such as env
  BatchMaker make;                // the caller's environment, if any
  // Receives a text rendering before every step. Episodes then run one at a time.
  std::function<void(const std::string&)> on_render;
  bool trust = false;  // lets the run select code that this user has not run before
  std::function<void(int64_t episodes, int64_t steps)> on_progress;  // called before every step
  std::filesystem::path record;          // a new file in which to log the episodes
  std::optional<uint64_t> episode_seed;  // plays just the episode with this EpisodeResult::seed
};

// The greedy policy's return in each episode.
std::vector<double> evaluate(const std::filesystem::path& run, const EvalRequest& request);
// The episodes in full, and the comparison with the run's baseline or that of `request.settings`.
EvaluationResult evaluate_episodes(const std::filesystem::path& run, const EvalRequest& request);

struct ExplainRequest {
  // Episodes to measure the explanation on. Without this, the one that training stored is used, or
  // else it is measured on default episodes.
  std::optional<EvalRequest> episodes;
  // The decision to explain, as the text of each input's value, with a mask if the policy has them.
  std::vector<std::string> observation;
  std::vector<std::string> mask;
  bool trust = false;
};
// Returns the JSON of `dqn explain --json`.
std::string explain(const std::filesystem::path& run, const ExplainRequest& request = {});

struct TaskEvaluation {
  std::string text;
  std::string json;
};
// Returns nullopt unless the task defines its own score.
std::optional<TaskEvaluation> evaluate_by_task(const std::filesystem::path& run,
                                               const EvalRequest& request,
                                               const WarningCallback& warn = {});

// Writes each row's action and Q-values as CSV, in chunks. Uses `request.settings` and `.trust`.
void score_table_file(const std::filesystem::path& run, const std::filesystem::path& table,
                      const EvalRequest& request,
                      const std::function<void(const std::string&)>& write_chunk,
                      const WarningCallback& warn = {});

// The extension of `file` selects the format: .pt for TorchScript, .h for C. `trust` lets a torso
// run that this user has not run before. `settings` may override `risk`.
void export_policy(const std::filesystem::path& run, const std::filesystem::path& file,
                   bool trust = false, const std::vector<Setting>& settings = {});

}  // namespace dqn
