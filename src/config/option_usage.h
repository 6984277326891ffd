#pragma once

#include "config/option_table.h"

// An option that the user gives must take effect, or it is rejected. One inherited from a preset or
// a stored run may be unused, such as v_min in the grid preset with its scalar head.
namespace dqn {

// One DQN_REQUIRES row of option_rows.inc: the condition under which `names` have an effect.
struct OptionRequirement {
  std::vector<std::string> names;
  bool (*is_satisfied)(const Options&);
  std::string_view description;
};
std::span<const OptionRequirement> get_option_requirements();

// The options that have a non-default value but no effect.
std::vector<std::string> list_unused_options(const Options& options);

// Exempts the current values from check_options_take_effect.
void mark_inherited(Options& options);
// As `apply_settings`, and records the settings as given by the user.
void apply_user_settings(Options& options, std::span<const Setting> settings);

// Throws InputError if the user has given an option whose requirement does not hold. A member that
// differs from its inherited value counts as given, since the library's callers assign members.
void check_options_take_effect(const Options& options);
// The check for one option, whose `requirement` the caller has found to be unmet.
void reject_if_given(const Options& options, const std::string& name, std::string_view requirement);

}  // namespace dqn
