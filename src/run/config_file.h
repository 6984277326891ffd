#pragma once

#include <fmt/format.h>

#include "config/option_toml.h"
#include "core/error.h"
#include "core/files.h"
#include "storage/run_directory.h"

namespace dqn {

// The options in a run's config.toml. Throws InputError if `run` is not a run directory.
inline Options read_run_config(const std::filesystem::path& run) {
  if (!std::filesystem::exists(run / kConfigFile))
    throw InputError(
        fmt::format("{} is not a run directory: it has no {}", run.string(), kConfigFile));
  Options options = read_options(run / kConfigFile, /*is_run_config=*/true);
  if (has_user_torso(options)) options.torso = run / kTorsoFile;  // wherever the directory is now
  return options;
}

// Also writes kDataChecksumFile, and a copy of the user's torso, to which the config then points.
inline void write_run_config(const RunDirectory& directory, Options options) {
  const std::filesystem::path& path = directory.path();
  directory.call_with_path_in_errors([&] {
    if (options.loaded_torso) {
      if (!std::filesystem::exists(path / kTorsoFile))
        replace_file(path / kTorsoFile, options.loaded_torso->archive);
      options.torso = std::filesystem::canonical(path) / kTorsoFile;
    }
    std::string checksums;
    for (const std::string& file : split_paths(get_data_file(options)))
      checksums += compute_checksum(file);
    if (!checksums.empty()) replace_file(path / kDataChecksumFile, checksums);
    replace_file(path / kConfigFile, to_toml(options));
  });
}

}  // namespace dqn
