#include "run/metadata.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

#include "config/migration.h"
#include "config/privacy.h"
#include "env/history.h"
#include "env/parts.h"
#include "env/spec_json.h"
#include "export/torchscript.h"
#include "storage/checkpoints.h"

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

std::string format_option_value(const Json& value) {
  if (value.is_array()) return fmt::to_string(fmt::join(value.get<std::vector<int64_t>>(), ","));
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void check_same_run(const Options& stored, const Options& current) {
  for (const OptionRow& row : get_option_rows()) {
    // A run directory may move, and so may the files that its config points to.
    const bool may_differ =
        row.name == "env" ? is_plugin(stored.env) && is_plugin(current.env)
        : row.name == "torso"
            ? has_user_torso(stored) && has_user_torso(current)
            : row.is_path() || row.may_change_on_resume() || row.name.starts_with("horizon");
    if (may_differ || row.get_value(stored) == row.get_value(current)) continue;
    throw std::runtime_error(fmt::format(
        "it belongs to another run: {} = {}, but config.toml has {}", row.name,
        row.get_value(stored).value_or("none"), row.get_value(current).value_or("none")));
  }
}

}  // namespace

Metadata Metadata::redact() const {
  const RedactedOptions redacted(options);
  std::set names(withheld.begin(), withheld.end());
  names.insert(redacted.redacted_names.begin(), redacted.redacted_names.end());
  return {redacted.options, spec, {names.begin(), names.end()}};
}

std::string to_json(const Metadata& metadata) {
  Json options;
  for (const OptionRow& row : get_option_rows()) {
    if (row.rule.allows_auto) options[row.name] = kAuto;
    const auto store = [&](auto member) {
      if constexpr (const auto& value = metadata.options.*member;
                    !requires { value.has_value(); }) {
        options[row.name] = value;
      } else if (value) {
        options[row.name] = *value;
      }
    };
    std::visit(store, row.member);
  }
  options.erase("out");
  Json json{{"format", kFormatVersion}};
  const Spec env_spec = remove_history(metadata.spec);  // which is what an export takes
  json.update(spec_to_json(env_spec));
  for (const NamedPart& part : get_named_parts(env_spec)) {
    json["observation"]["parts"].push_back(
        {{"name", part.name}, {"shape", part.shape}, {"dtype", part.dtype}});
  }
  json["options"] = options;
  json["withheld"] = metadata.withheld;
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

Metadata metadata_from_json(const std::string& text) {
  const Json json = Json::parse(text);
  const int format = json.at("format");
  if (format > kFormatVersion) {
    throw std::runtime_error(
        fmt::format("format {} is newer than the maximum supported, {}", format, kFormatVersion));
  }
  Metadata metadata;
  std::vector<Setting> settings;
  for (const auto& [name, value] : json.at("options").items())
    settings.push_back({.name = name, .value = format_option_value(value)});
  migrate_settings(settings, format);
  apply_settings(metadata.options, settings);
  metadata.withheld = json.value("withheld", metadata.withheld);
  metadata.spec = make_history_spec(spec_from_json(json), metadata.options.history);
  return metadata;
}

std::string to_torchscript(const QFunction& policy, const Metadata& metadata,
                           const std::string& selection) {
  return to_torchscript(policy, resolve_network(metadata.options), metadata.spec,
                        to_json(metadata.redact()), selection);
}

void restore_checkpoint(const Metadata& metadata, StateFile& file,
                        const StateVisitFunction& visit) {
  const Metadata stored = metadata_from_json(file.metadata());
  check_same_run(stored.options, metadata.options);
  try {
    file.restore(visit);
  } catch (const std::exception&) {
    const std::string spaces = describe_spaces(metadata.spec);
    if (describe_spaces(stored.spec) == spaces) throw;
    throw SpaceMismatchError(fmt::format(
        "env {} has {}, but the run was trained on {}; restore its original configuration",
        metadata.options.env, spaces, describe_spaces(stored.spec)));
  }
}

}  // namespace dqn
