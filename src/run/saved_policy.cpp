#include "run/saved_policy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "config/option_usage.h"
#include "config/privacy.h"
#include "core/error.h"
#include "env/parts.h"
#include "net/torso_check.h"
#include "run/code_trust.h"
#include "run/config_file.h"
#include "run/paths.h"
#include "run/tasks.h"
#include "tasks/offline/adapted_policy.h"

namespace dqn {
namespace {

namespace fs = std::filesystem;

// A policy file omits private task options, and is never allowed to select code.
void check_standalone_policy(const Metadata& metadata, std::span<const Setting> settings) {
  const bool has_env = std::ranges::count(settings, "env", &Setting::name) > 0;
  Options task_options = metadata.options;
  task_options.python.clear();
  std::vector<std::string> flags;  // that the user must give
  if (!list_executable_options(task_options).empty()) flags.push_back("--env");
  for (const std::string& name : metadata.withheld) {
    const bool is_data = std::ranges::count(get_data_file_rows(), name, &OptionRow::name) > 0;
    if (is_data || name == "env_kwargs" || name == "env_wrappers" || name == "ignore_parts")
      flags.push_back(get_option_row(name).get_flag());
  }
  const bool reads_data = find_task_kind(task_options.env) != nullptr;
  if (flags.empty() || has_env || (reads_data && has_data_file_setting(settings))) return;
  if (flags.front() != "--env" && !reads_data) flags.insert(flags.begin(), "--env");
  throw InputError(fmt::format(
      "a policy file does not store its task's code or private options; give {}, or name its run "
      "directory",
      fmt::join(flags, " and ")));
}

void check_masks(const SavedPolicy& policy, const Options& options, const Spec& spec) {
  if (policy.metadata().spec.masked && !spec.masked) {
    throw InputError(fmt::format("the policy was trained with action masks, and env {} gives none",
                                 options.env));
  }
}

}  // namespace

SavedPolicy::SavedPolicy(const fs::path& file, std::string archive)
    : PolicyFile(file, std::move(archive)) {
  try {
    metadata_ = metadata_from_json(metadata_json());
  } catch (const std::exception& error) {
    throw make_read_error(file, error.what());
  }
}

void SavedPolicy::load_user_torso() {
  metadata_.options.loaded_torso = load_torso(torso(), metadata_.spec, "in " + file().string());
}

void SavedPolicy::override_risk(std::span<const Setting> settings) {
  for (const Setting& setting : settings) {
    if (setting.name != "risk") continue;
    get_option_row(setting.name).set_value(metadata_.options, setting.value);
    validate_options(metadata_.options);
  }
}

std::unique_ptr<QFunction> SavedPolicy::load(const Backend& backend) const {
  auto policy = make_q_function(backend, resolve_network(metadata_.options), metadata_.spec);
  copy_to(*policy, metadata_.options);
  return policy;
}

void SavedPolicy::copy_to(QFunction& policy, const Options& options) const {
  copy_weights(resolve_network(metadata_.options).head, metadata_.spec.reward_scale, policy,
               resolve_network(options).head);
}

SavedPolicy open_policy(const fs::path& path) {
  if (!fs::is_directory(path)) return SavedPolicy(path);
  if (!fs::exists(path / kPolicyFile)) {
    for (const auto& entry : fs::directory_iterator(path)) {
      if (!fs::exists(entry.path() / kPolicyFile)) continue;
      throw InputError(fmt::format("{} holds several runs; name one, such as {}", path.string(),
                                   entry.path().string()));
    }
  }
  return SavedPolicy(path / kPolicyFile);
}

SavedPolicy open_trusted_policy(const fs::path& path, bool trust) {
  SavedPolicy policy = open_policy(path);
  if (!has_user_torso(policy.metadata().options)) return policy;
  check_torso_trust(policy.torso(), trust);
  policy.load_user_torso();
  return policy;
}

Options resolve_evaluation_options(const fs::path& path, const SavedPolicy& policy,
                                   std::span<const Setting> settings, bool trust,
                                   const WarningCallback& warn) {
  const fs::path run_directory = fs::is_directory(path) ? path : fs::absolute(path).parent_path();
  const bool has_run_config = (run_directory == path || path.filename() == kPolicyFile) &&
                              fs::exists(run_directory / kConfigFile);
  Options stored = policy.metadata().options;
  const Options config = has_run_config ? read_run_config(run_directory) : Options();
  // Options that the policy file omits, and all that select code, come from the run's config.
  const auto copy_from_config = [&](const std::string& name) {
    get_option_row(name).set_value(stored, get_option_row(name).get_value(config).value_or(""));
  };
  if (has_run_config) {
    for (const std::string& name : RedactedOptions(config).redacted_names) copy_from_config(name);
    for (const char* name :
         {"env", "env_module", "env_wrappers", "python", "eval_envs", "baseline"})
      copy_from_config(name);
  } else {
    check_standalone_policy(policy.metadata(), settings);
    stored.python = stored.env_module = stored.env_wrappers = stored.baseline = "";
  }
  const Options resolved =
      has_run_config ? resolve_moved_paths(stored, run_directory, warn) : stored;
  Options options = resolved;
  // Options that describe one environment or data file do not apply to another.
  const auto env_setting = std::ranges::find(settings, "env", &Setting::name);
  // A plug-in with the same file name counts as the same environment.
  const auto get_identity = [](const std::string& text) {
    return is_plugin(text) ? fs::path(text).filename().string() : text;
  };
  const bool is_other_env = env_setting != settings.end() &&
                            get_identity(env_setting->value) != get_identity(options.env);
  if (is_other_env)
    options.env_kwargs = options.env_wrappers = options.env_module = options.metrics = "";
  if (is_other_env || options.baseline == kCustomEnvName) options.baseline.clear();
  for (const OptionRow& row : get_option_rows()) {
    if ((row.rule.is_data_file || row.rule.describes_data) &&
        (is_other_env || has_data_file_setting(settings)))
      row.copy_value(Options(), options);
  }
  mark_inherited(options);
  apply_user_settings(options, settings);
  check_options_take_effect(options);
  options.precision = "fp32";  // The exported policy computes in fp32.
  options.device = "cpu";
  options.hindsight = false;
  check_options(options);
  if (has_run_config) check_code_trust(stored, resolved, options, settings, trust);
  return options;
}

void check_spec_compatibility(const SavedPolicy& policy, const Options& options, const Spec& spec) {
  check_masks(policy, options, spec);
  if (describe_spaces(spec) == describe_spaces(policy.metadata().spec)) return;
  throw InputError(fmt::format("env {} has {}, but the policy was trained on {}", options.env,
                               describe_spaces(spec), describe_spaces(policy.metadata().spec)));
}

Options get_training_options(const fs::path& path, const SavedPolicy& policy) {
  Options options = policy.metadata().options;
  if (fs::exists(path / kConfigFile)) options.data_columns = read_run_config(path).data_columns;
  return options;
}

std::unique_ptr<QFunction> load_policy_for_env(const SavedPolicy& policy, const Backend& backend,
                                               const Options& options, const Spec& spec) {
  if (is_offline(policy.metadata().options)) {
    check_masks(policy, options, spec);
    return adapt_policy(spec, policy.load(backend), policy.metadata().spec, options.frame_stack);
  }
  check_spec_compatibility(policy, options, spec);
  return policy.load(backend);
}

}  // namespace dqn
