#include "run/code_trust.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/files.h"
#include "env/gymnasium/python_caller.h"
#include "net/archive.h"
#include "storage/trust.h"

namespace dqn {
namespace {

namespace fs = std::filesystem;

bool imports_baseline(const Options& options) {
  return get_baseline_kind(options) == BaselineKind::function && options.baseline != kCustomEnvName;
}

std::vector<std::string> list_code_settings(const Options& options) {
  std::vector settings{options.env, options.env_kwargs, options.env_wrappers, options.env_module,
                       options.python};
  if (imports_baseline(options)) settings.push_back(options.baseline);
  return settings;
}

// A file at its original path may change freely. At a new path, its contents must be identical.
std::vector<std::string> list_settings_and_contents(const Options& stored,
                                                    const Options& resolved) {
  constexpr uint64_t kMaxFileBytes = uint64_t{256} << 20;
  std::vector<std::string> entries = list_code_settings(stored);
  for (fs::path file : {resolved.env, resolved.env_module, resolved.python}) {
    std::error_code error_code;
    if (fs::is_directory(file, error_code)) file /= "__init__.py";
    const bool is_readable = file.is_absolute() && fs::is_regular_file(file, error_code) &&
                             fs::file_size(file) <= kMaxFileBytes;
    entries.push_back(is_readable ? read_file(file, kMaxFileBytes) : "");
  }
  return entries;
}

}  // namespace

std::string list_executable_options(const Options& options) {
  const bool is_gym = options.env.starts_with("gym:");
  std::string flags;
  const auto append_flag = [&](const char* flag, const std::string& value) {
    if (!value.empty()) flags += fmt::format("{}{} {:?}", flags.empty() ? "" : " ", flag, value);
  };
  if (is_plugin(options.env) || (is_gym && options.env.rfind(':') != 3))
    append_flag("--env", options.env);
  if (!is_gym && !(options.env == kCustomEnvName && get_python_caller())) return flags;
  append_flag("--env-module", options.env_module);
  append_flag("--env-wrappers", options.env_wrappers);
  append_flag("--python", options.python);
  if (imports_baseline(options)) append_flag("--baseline", options.baseline);
  return flags;
}

void check_torso_trust(const std::string& archive, bool trust) {
  if (trust) record_trust({&archive, 1});
  if (trust || is_trusted({&archive, 1})) return;
  throw InputError(
      "the TorchScript torso is code that you have not run before; if you trust it, add --trust");
}

void record_code_trust(const Options& options) {
  if (const auto& torso = options.loaded_torso) {
    check_torso_trust(torso->archive, /*trust=*/true);
    check_torso_trust(strip_debug_records(torso->archive), /*trust=*/true);  // as in policy.pt
  }
  if (list_executable_options(options).empty()) return;
  record_trust(list_code_settings(options));
  record_trust(list_settings_and_contents(options, options));
}

void check_code_trust(const Options& stored, const Options& resolved, const Options& requested,
                      std::span<const Setting> overrides, bool trust) {
  // Options that the user has overridden need no trust record.
  Options inherited = requested;
  for (const Setting& setting : overrides) {
    if (setting.name == "env" && requested.env != kCustomEnvName)
      inherited.env = requested.env.starts_with("gym:") ? "gym:" : "";
    if (setting.name == "env_module") inherited.env_module.clear();
    if (setting.name == "env_wrappers") inherited.env_wrappers.clear();
    if (setting.name == "baseline") inherited.baseline.clear();
    if (setting.name == "python") inherited.python.clear();
  }
  const std::string executable_flags = list_executable_options(inherited);
  if (executable_flags.empty()) return;
  const bool has_moved = list_code_settings(resolved) != list_code_settings(stored);
  if (trust) {
    record_code_trust(resolved);
  } else if (!is_trusted(list_code_settings(resolved)) &&
             !(has_moved && is_trusted(list_settings_and_contents(stored, resolved)))) {
    throw InputError(fmt::format(
        "this run would start {}{}, which you have not run before; if you trust it, add --trust",
        executable_flags, resolved.env_kwargs.empty() ? "" : " with its env_kwargs"));
  }
}

}  // namespace dqn
