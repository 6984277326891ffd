#pragma once

#include <filesystem>

#include "config/options.h"
#include "core/warning_callback.h"

namespace dqn {

// Makes config.toml independent of the working directory. Also fills in env_module.
Options make_paths_absolute(Options options);

// For a project moved together with its runs: searches the ancestors of `run_directory` for a
// suffix of each missing path. A data file must also match the run's checksum.
Options resolve_moved_paths(Options options, const std::filesystem::path& run_directory,
                            const WarningCallback& warn);

}  // namespace dqn
