#pragma once

#include <filesystem>

#include "env/environment.h"
#include "tasks/offline/config.h"

namespace dqn {

// Writes the columns that training uses to `output_path`, and returns data_columns for that file.
// `env_spec` is the spec that demonstrations have to fit, or null.
std::string copy_used_columns(const LogConfig& config, const Spec* env_spec,
                              const std::filesystem::path& output_path);

}  // namespace dqn
