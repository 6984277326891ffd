#pragma once

#include "core/thread_pool.h"
#include "eval/evaluator.h"
#include "run/policy.h"
#include "run/saved_policy.h"

namespace dqn {

// A saved policy, loaded beside the environments that an EvalRequest describes.
class PolicySession {
 public:
  // Calls `use` on the thread that the environment needs.
  static void open(const std::filesystem::path& run, const EvalRequest& request,
                   const std::function<void(PolicySession&)>& use);

  [[nodiscard]] QFunction& policy() const { return *policy_; }
  [[nodiscard]] const Spec& spec() const { return evaluator_.spec(); }
  [[nodiscard]] const Config& config() const { return config_; }

  // Fills in the number, the seeds and the time limit of the episodes, and reports progress.
  EvaluationResult run_episodes(QFunction& policy, Evaluator::Request episodes,
                                std::string_view stream_name = "eval command");

 private:
  PolicySession(const SavedPolicy& saved, const Options& options, const EvalRequest& request);

  const EvalRequest& request_;
  Config config_;
  ThreadPool thread_pool_;
  Backend backend_;
  Evaluator evaluator_;
  std::unique_ptr<QFunction> policy_;
};

}  // namespace dqn
