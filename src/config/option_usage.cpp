#include "config/option_usage.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"

namespace dqn {

std::span<const OptionRequirement> get_option_requirements() {
  static const std::vector<OptionRequirement> requirements{
#define DQN_SECTION(title)
#define DQN_OPTION(type, name, initial, rule, help)
#define DQN_REQUIRES(names, condition, requirement) \
  {split(names, ' '), [](const Options& options) -> bool { return condition; }, requirement},
#include "config/option_rows.inc"
#undef DQN_REQUIRES
#undef DQN_OPTION
#undef DQN_SECTION
  };
  return requirements;
}

std::vector<std::string> list_unused_options(const Options& options) {
  std::set<std::string> unused;
  for (const OptionRequirement& requirement : get_option_requirements()) {
    if (requirement.is_satisfied(options)) continue;
    for (const std::string& name : requirement.names) {
      const OptionRow& row = get_option_row(name);
      if (row.get_value(options) && row.get_value(options) != row.get_value(Options()))
        unused.insert(name);
    }
  }
  return {unused.begin(), unused.end()};
}

void mark_inherited(Options& options) {
  options.provenance = {};
  options.provenance.inherited = std::make_shared<const Options>(options);
}

void apply_user_settings(Options& options, std::span<const Setting> settings) {
  apply_settings(options, settings);
  for (const Setting& setting : settings) options.provenance.given_names.insert(setting.name);
}

void check_options_take_effect(const Options& options) {
  for (const OptionRequirement& requirement : get_option_requirements()) {
    if (requirement.is_satisfied(options)) continue;
    for (const std::string& name : requirement.names)
      reject_if_given(options, name, requirement.description);
  }
}

void reject_if_given(const Options& options, const std::string& name,
                     std::string_view requirement) {
  const OptionRow& row = get_option_row(name);
  const auto& [inherited, given_names] = options.provenance;
  const std::optional<std::string> value = row.get_value(options);
  if (!value) return;
  // A default such as `warmup 0` or `replay uniform` enables nothing, so it is always accepted.
  constexpr std::array kNeutralValues{"", "0", "1", "false", "uniform", kAuto};
  if (value == row.get_value(Options()) && std::ranges::count(kNeutralValues, *value) > 0) return;
  if (!given_names.contains(name) && value == row.get_value(inherited ? *inherited : Options()))
    return;
  throw InputError(
      fmt::format("{} has no effect in this run, since it needs {}; remove it", name, requirement));
}

}  // namespace dqn
