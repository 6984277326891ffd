#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/statistics.h"
#include "env/batch.h"
#include "replay/log.h"

namespace dqn {

struct Backend;
class QFunction;

// A policy's final result under a task-specific metric.
struct Score {
  std::optional<Estimate> eval_return;
  std::optional<double> random_return;
  std::string result_message;  // One sentence.
  std::string tables;          // Text for the terminal.
  std::string summary_json;    // JSON object that is merged into summary.json.
};

// Scores policies for a task whose metric is not the mean greedy return.
class Scoring {
 public:
  virtual ~Scoring() = default;

  struct ValidationResult {
    double selection_score;                 // The run exports the policy that maximizes this.
    std::optional<double> reported_return;  // For evaluations.csv; nullopt if unknown.
  };
  [[nodiscard]] virtual ValidationResult run_validation(QFunction& policy,
                                                        const Backend& backend) const = 0;
  // Scores on data not used for selection. May write result files into `run_directory`.
  [[nodiscard]] virtual Score test_policy(QFunction& policy, const Backend& backend,
                                          const std::filesystem::path& run_directory) const = 0;
  // Environments for the report's demonstration episode; null if unsupported.
  [[nodiscard]] virtual BatchMaker get_demo_env_factory() const = 0;
};

struct Task {
  Task(BatchMaker env_factory = {}, std::shared_ptr<const Scoring> scoring = {})
      : env_factory(std::move(env_factory)), scoring(std::move(scoring)) {}

  BatchMaker env_factory;                  // empty for a task that learns from its log alone
  std::shared_ptr<const Scoring> scoring;  // Null if the task is scored by episode returns.
  LogSubset log;                           // Offline data or demonstrations, if any.
};

}  // namespace dqn
