#pragma once

#include "config/migration.h"

namespace dqn {

// Applies `text`, migrating it from earlier versions. Errors name `origin` and the line.
void apply_toml(Options& options, std::string_view text, std::string_view origin,
                bool is_run_config = false, int64_t default_version = kFormatVersion);

// The defaults, overridden by a TOML file. `is_run_config` marks a run's own config.toml.
Options read_options(const std::string& path, bool is_run_config = false);

// Writes the version and every set option except `out`, with help comments if `with_help`.
std::string to_toml(const Options& options, bool with_help = false);

}  // namespace dqn
