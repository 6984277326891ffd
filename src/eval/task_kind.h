#pragma once

#include <nlohmann/json_fwd.hpp>

#include "config/config.h"
#include "core/warning_callback.h"
#include "eval/task.h"

namespace dqn {

// A built-in task with its own data and score, as the commands and the report use it. run/tasks.cpp
// lists them.
class TaskKind {
 public:
  using Json = nlohmann::ordered_json;

  virtual ~TaskKind() = default;

  struct Info {
    std::string name;         // its env, and its preset
    std::string data_option;  // names its file, and is also the command that prints one
    std::string data_help;    // of that command
    std::vector<std::string> result_files;  // that Scoring::test_policy writes
    // For the health checks: what the policy is compared with, and why it may do no better.
    std::string baseline;
    std::string likely_cause;
  };
  [[nodiscard]] virtual const Info& info() const = 0;

  // Throws InputError if this task's options cannot work, whatever the env is.
  virtual void check_config(const Config& config) const = 0;

  // The policy that the option baseline names.
  struct Baseline {
    std::shared_ptr<QFunction> policy;
    Config config;  // that it was trained with
    Spec spec;
  };
  // `trained_spec` is that of the weights that the run continues from, or null.
  [[nodiscard]] virtual Task open(const Config& config, const WarningCallback& warn,
                                  const Spec* trained_spec,
                                  const std::optional<Baseline>& baseline) const = 0;

  // Writes the data file as it is parsed, in chunks.
  virtual void print_data(const Config& config,
                          const std::function<void(const std::string&)>& write,
                          const WarningCallback& warn) const = 0;

  // `dqn eval`, on the held-out data or, with `uses_other_data`, on all of the file in `config`.
  struct TestRequest {
    Config config;
    bool uses_other_data = false;
    WarningCallback notice;
    std::optional<Baseline> baseline;
  };
  struct TrainedPolicy {
    // Throws InputError if the policy does not fit the spec.
    std::function<std::shared_ptr<QFunction>(const Spec&)> load;
    const Backend& backend;
    Config config;  // that it was trained with
    const Spec& spec;
    const Json& summary;  // of its run; empty if that is not available
    bool is_from_user_data = false;
  };
  struct TestReport {
    std::string text;
    std::string json;
  };
  [[nodiscard]] virtual TestReport evaluate(const TestRequest& request,
                                            const TrainedPolicy& policy) const = 0;
  // The same data as episodes, for rendering or recording them.
  [[nodiscard]] virtual BatchMaker make_test_episodes(const TestRequest& request) const = 0;

  // From summary.json; unknown before the final evaluation.
  [[nodiscard]] virtual std::optional<bool> beats_baseline(const Json& summary) const = 0;
  // A task-specific warning derived from summary.json, or an empty string.
  [[nodiscard]] virtual std::string get_warning(const Json& /*summary*/) const { return {}; }
  // The entries that its script on the report's page needs.
  [[nodiscard]] virtual Json read_page_data(const std::filesystem::path& directory) const = 0;
};

}  // namespace dqn
