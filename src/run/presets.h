#pragma once

#include "config/option_table.h"

namespace dqn {

struct Preset {
  std::string name;
  std::string_view description;  // The comment on the first line of `toml`.
  std::string_view toml;
};

std::vector<Preset> list_presets();

// Throws InputError, suggesting the nearest name, if `name` is unknown. Enabling noisy or
// munchausen in `overrides` resets the preset's epsilon or double options, respectively.
Options preset(std::string_view name, const std::vector<Setting>& overrides = {});

// The defaults, overridden by the TOML file at `path`.
Options load_options(const std::string& path);

}  // namespace dqn
