#include "run/report.h"

#include <fmt/format.h>

#include <fstream>
#include <set>
#include <sstream>

#include "config/privacy.h"
#include "core/error.h"
#include "core/files.h"
#include "core/text.h"
#include "report/comparison.h"
#include "report/page.h"
#include "run/config_file.h"
#include "run/presets.h"
#include "run/summary.h"
#include "run/tasks.h"

namespace dqn {
namespace {

namespace fs = std::filesystem;

constexpr std::array kIncidentalOptions{
    "seed",        "seeds",      "threads",          "python", "env_module",
    "env_timeout", "checkpoint", "checkpoint_every", "report", "tensorboard"};

Options make_group_key(Options options) {
  options.initial_length.reset();
  for (const char* name : kIncidentalOptions) get_option_row(name).copy_value({}, options);
  // Each run has its own copy of the user's torso, so those are compared by their contents.
  if (has_user_torso(options)) {
    std::ostringstream bytes;
    bytes << std::ifstream(options.torso, std::ios::binary).rdbuf();
    options.torso = fmt::format("torso-{:06x}.pt",
                                std::hash<std::string>()(std::move(bytes).str()) % (1 << 24));
  }
  return options;
}

// Each option's value in command-line syntax, except the private ones.
report::Json format_options(const Options& options) {
  const RedactedOptions shared(options);
  report::Json json;
  for (const OptionRow& row : get_option_rows()) {
    if (const auto value = row.get_value(shared.options); value && row.name != "out")
      json[row.name] = *value;
  }
  for (const std::string& name : shared.redacted_names) {
    if (name != "env") json[name] = "(private)";
  }
  for (const OptionRow* row : get_data_file_rows()) {
    std::string names;
    for (const fs::path path : split_paths(row->get_value(options).value_or("")))
      names += (names.empty() ? "" : ", ") +
               (path.has_filename() ? path : path.parent_path()).filename().string();
    json[row->name] = names;
  }
  if (has_user_torso(options)) json["torso"] = fs::path(options.torso).filename();
  return json;
}

// The options that repeat a run: one that `resume` has extended needs its initial length as a
// horizon.
Options read_repeat_options(const fs::path& directory) {
  Options options = read_run_config(directory);
  RunLength initial = std::exchange(options.initial_length, {}).value_or(RunLength());
  const report::Json summary = read_summary(directory);
  if (summary.contains("horizon_steps"))
    initial = {.steps = summary["horizon_steps"].get<int64_t>()};
  if (summary.contains("horizon_episodes"))
    initial = {.episodes = summary["horizon_episodes"].get<int64_t>()};
  if (options.horizon_steps || options.horizon_episodes ||
      initial == RunLength{options.steps, options.episodes})
    return options;
  options.horizon_steps = initial.steps;
  options.horizon_episodes = initial.episodes;
  return options;
}

// The shortest command from any preset that trains with `options`, so that it works without the
// run's directory, unless that would reveal a private value.
std::string format_train_command(const Options& options) {
  if (options.env == kCustomEnvName) return {};
  if (!RedactedOptions(options).redacted_names.empty()) return "dqn train RUN/config.toml";
  std::string shortest;
  for (const Preset& candidate : list_presets()) {
    const Options base = preset(candidate.name);
    std::string command = "dqn train " + candidate.name;
    if (options.ranks > 1) command.insert(0, fmt::format("mpirun -n {} ", options.ranks));
    std::vector<Setting> flags;
    for (const OptionRow& row : get_option_rows()) {
      const auto value = row.get_value(options);
      if (!value || value == row.get_value(base)) continue;
      flags.push_back({.name = row.name, .value = *value});
      if (row.name != "out" && row.name != "ranks")
        command += fmt::format(" {} {}", row.get_flag(), quote_shell_argument(*value));
    }
    // No flag unsets a preset's option.
    if (preset(candidate.name, flags) == options &&
        (shortest.empty() || command.size() < shortest.size()))
      shortest = command;
  }
  return shortest;
}

// One command for all of a group's runs, if their seeds are consecutive.
std::string format_group_command(const report::RunGroup& group) {
  Options options = read_repeat_options(group.runs.front().directory);
  std::set<int64_t> seeds;
  for (const report::RunFiles& run : group.runs) seeds.insert(run.config.seed);
  if (*seeds.rbegin() - *seeds.begin() + 1 == std::ssize(seeds)) {
    options.seed = *seeds.begin();
    options.seeds = std::ssize(seeds);
  }
  return format_train_command(options);
}

// Groups the runs whose options differ only in kIncidentalOptions, such as the seed.
report::Comparison group_runs(std::span<const fs::path> runs) {
  report::Comparison comparison;
  std::vector<Options> keys;  // of each group
  for (const fs::path& directory : runs) {
    const Options options = read_repeat_options(directory);
    const Options key = make_group_key(options);
    const size_t index = std::ranges::find(keys, key) - keys.begin();
    if (index == keys.size()) {
      keys.push_back(key);
      report::RunGroup& group = comparison.groups.emplace_back(format_options(key));
      for (const char* name : kIncidentalOptions) group.options.erase(name);
    }
    comparison.groups[index].runs.emplace_back(directory, nullptr, resolve_config(options),
                                               std::nullopt, 2 * report::kComparisonPoints);
  }
  for (report::RunGroup& group : comparison.groups) group.command = format_group_command(group);
  for (const OptionRow& row : get_option_rows()) {
    const auto get_value = [&](const Options& key) { return row.get_value(key); };
    if (std::ranges::count(keys, get_value(keys.front()), get_value) == std::ssize(keys)) continue;
    comparison.differing_options.push_back(row.name);
    // Values that are not shown in full get a number each, so that the groups can be told apart.
    for (size_t index = 0; index < keys.size(); ++index) {
      const auto value = get_value(keys[index]);
      report::Json& shown = comparison.groups[index].options;
      if (!value || shown[row.name] == *value) continue;
      shown[row.name] = fmt::format("{} #{}", shown[row.name].get<std::string>(),
                                    std::ranges::find(keys, value, get_value) - keys.begin() + 1);
    }
  }
  return comparison;
}

std::string render_run(const fs::path& directory) try {
  const Options options = read_repeat_options(directory);
  // The health checks are of the learner whose policy was exported.
  const auto selected = read_summary(directory).value("selected_options", report::Json::object());
  Options learner = options;
  learner.gamma = selected.value("gamma", get_gamma(options));
  get_option_row("head").set_value(learner, selected.value("head", options.head));
  return report::render_run_page({directory, find_task_kind(options.env), resolve_config(learner)},
                                 format_options(options), format_train_command(options));
} catch (const report::Json::exception& error) {
  throw InputError(
      fmt::format("{} is damaged: {}", (directory / kSummaryFile).string(), error.what()));
}

// `directory` is one run, a multi-seed run, or a parent of runs such as runs/.
std::vector<fs::path> list_run_directories(const fs::path& directory) {
  std::vector<fs::path> runs;
  if (fs::is_directory(directory) && !fs::exists(directory / kConfigFile)) {
    for (const fs::path& subdirectory : std::set<fs::path>(fs::directory_iterator(directory), {})) {
      if (fs::exists(subdirectory / kConfigFile))
        std::ranges::copy(list_run_directories(subdirectory), std::back_inserter(runs));
    }
    if (!runs.empty()) return runs;
  }
  const Options options = read_run_config(directory);
  if (options.seeds == 1) return {directory};
  for (int64_t seed = options.seed; seed < options.seed + options.seeds; ++seed) {
    const fs::path run_directory = get_seed_directory(directory, seed);
    if (fs::exists(run_directory / kConfigFile)) runs.push_back(run_directory);
  }
  if (runs.empty())
    throw InputError(directory.string() + " has no seed directory with a config.toml");
  return runs;
}

}  // namespace

fs::path write_report(const std::vector<fs::path>& directories, fs::path output) {
  if (!report::has_plotly())
    throw InputError("this dqn was built without plotly.js; docs/building.md says how to add it");
  if (directories.empty()) throw InputError("a report needs at least one run directory");
  const bool is_default_output =
      output.empty() && fs::exists(directories.front() / kConfigFile) && directories.size() == 1;
  if (output.empty())
    output = directories.size() == 1 ? directories.front() / kReportFile : "comparison.html";
  if (output.extension() != ".html")
    throw InputError(fmt::format("out: {} must end in .html", output.string()));
  if (!is_default_output && fs::is_regular_file(output) && fs::file_size(output) > 0 &&
      !report::is_report(output)) {
    throw InputError(
        fmt::format("out: {} exists and is not a dqn report; choose another name, or remove it",
                    output.string()));
  }
  // A duplicate run would narrow the confidence bands.
  std::set<fs::path> canonical_paths;
  std::vector<fs::path> runs;
  for (const fs::path& directory : directories) {
    for (const fs::path& run : list_run_directories(directory)) {
      if (canonical_paths.insert(fs::canonical(run)).second) runs.push_back(run);
    }
  }
  const std::string html = runs.size() == 1 ? render_run(runs.front())
                                            : report::render_comparison_page(group_runs(runs));
  if (output.has_parent_path()) fs::create_directories(output.parent_path());
  replace_derived_file(output, html);
  return output;
}

std::optional<fs::path> write_report_if_enabled(const Options& options,
                                                const fs::path& run_directory) {
  if (!options.report || !report::has_plotly()) return std::nullopt;
  return write_report({run_directory});
}

}  // namespace dqn
