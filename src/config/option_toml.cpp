#include "config/option_toml.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include "config/option_usage.h"
#include "core/error.h"
#include "core/files.h"
#include "core/text.h"

namespace dqn {
namespace {

// TOML strings must be UTF-8, so other paths are written as { path_bytes = [...] }.
constexpr const char* kBytesKey = "path_bytes";
// Lists a generated file's options that have no effect, so that training from it accepts them.
constexpr const char* kUnusedKey = "unused";
constexpr int64_t kFirstVersionWithUnusedKey = 5;

// Converts a TOML value to command-line syntax, so that one parser handles both.
std::string to_flag_value(const toml::node& node, std::string_view separator = ",") {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return fmt::to_string(integer->get());
  if (const auto* real = node.as_floating_point()) return fmt::to_string(real->get());
  if (const auto* bytes = node.at_path(kBytesKey).as_array()) {
    std::string text;
    for (const toml::node& byte : *bytes) text += static_cast<char>(byte.value_or(0));
    return text;
  }
  if (const auto* list = node.as_array()) {
    std::vector<std::string> items;
    for (const toml::node& item : *list) items.push_back(to_flag_value(item));
    return fmt::to_string(fmt::join(items, separator));
  }
  std::ostringstream stream;
  stream << toml::json_formatter(node, toml::format_flags::none);
  return stream.str();
}

std::string to_toml_value(const OptionRow& row, const std::string& flag_value) {
  if (std::holds_alternative<Options::LayerWidths Options::*>(row.member))
    return "[" + flag_value + "]";
  if (!std::holds_alternative<std::string Options::*>(row.member) && flag_value != kAuto)
    return flag_value;
  if (!is_utf8(flag_value)) {
    return fmt::format("{{ {} = {} }}", kBytesKey,
                       std::vector<unsigned char>(flag_value.begin(), flag_value.end()));
  }
  std::ostringstream stream;
  stream << toml::toml_formatter(toml::value(flag_value),
                                 toml::format_flags::allow_unicode_strings);
  return stream.str();
}

}  // namespace

void apply_toml(Options& options, std::string_view text, std::string_view origin,
                bool is_run_config, int64_t default_version) {
  const auto format_location = [&](const auto& element) {
    return fmt::format("{}: line {}", origin, element.source().begin.line);
  };
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw InputError(fmt::format("{}: {}", format_location(error), error.description()));
  }
  std::vector<Setting> settings;
  std::optional<int64_t> version;
  for (const auto& [key, node] : table) {
    const std::string location = format_location(key);
    if (key == "version") {
      version = node.value<int64_t>();
      if (version >= 1 && version <= kFormatVersion) continue;
      throw InputError(fmt::format("{}: version {} is unsupported; expected 1 to {}", location,
                                   to_flag_value(node), kFormatVersion));
    }
    if (key == kUnusedKey) continue;
    if (node.is_table() && key != "env_kwargs" && !node.at_path(kBytesKey))
      throw InputError(location +
                       fmt::format(": options are flat, but {:?} is a table", key.str()));
    settings.push_back(
        {std::string(key.str()), to_flag_value(node, key == "data" ? "\n" : ","), location});
  }
  // Before format 6, `resume` stored the initial length as a horizon, with horizon_lr = false.
  const RunLength horizon{table["horizon_steps"].value<int64_t>(),
                          table["horizon_episodes"].value<int64_t>()};
  if (is_run_config && !table["horizon_lr"].value_or(true) && horizon != RunLength())
    options.initial_length = horizon;
  const int64_t format_version = version.value_or(default_version);
  migrate_settings(settings, format_version);
  apply_user_settings(options, settings);
  if (!version && format_version == kFormatVersion) return;

  // A generated file lists every option, so only those that the user edited count as given.
  mark_inherited(options);
  if (is_run_config || format_version < kFirstVersionWithUnusedKey) return;
  const toml::node* const unused_node = table.get(kUnusedKey);
  const std::vector<std::string> exempt_names =
      split(unused_node != nullptr ? to_flag_value(*unused_node) : "", ',');
  for (const std::string& name : list_unused_options(options)) {
    if (std::ranges::count(exempt_names, name) == 0) options.provenance.given_names.insert(name);
  }
}

Options read_options(const std::string& path, bool is_run_config) {
  constexpr uint64_t kMaxFileBytes = 1U << 20;
  const std::string text = read_file(path, kMaxFileBytes);
  // An empty file usually comes from a failed `dqn presets NAME > FILE`.
  if (text.empty()) throw InputError(path + " is empty");
  Options options;
  // Only version 1 wrote a run's config without a version.
  std::filesystem::path file(path);
  const bool is_in_run =
      file.filename() == kConfigFile && exists(file.replace_filename(kSummaryFile));
  apply_toml(options, text, path, is_run_config, is_run_config || is_in_run ? 1 : kFormatVersion);
  return options;
}

std::string to_toml(const Options& options, bool with_help) {
  std::string text = fmt::format("version = {}\n", kFormatVersion);
  if (const std::vector<std::string> unused = list_unused_options(options); !unused.empty())
    text += fmt::format("{} = {}  # no effect with the other options here\n", kUnusedKey, unused);
  std::string_view section;
  for (const OptionRow& row : get_option_rows()) {
    const auto value = row.get_value(options);
    if (!value || row.name == "out") continue;
    if (row.section != section) {
      text += fmt::format("\n# {}\n", row.section);
      section = row.section;
    }
    const std::string line = fmt::format("{} = {}", row.name, to_toml_value(row, *value));
    text += with_help ? fmt::format("{:<33} # {}\n", line, row.help) : line + "\n";
  }
  return text;
}

}  // namespace dqn
