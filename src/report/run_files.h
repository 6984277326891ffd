#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "config/config.h"
#include "eval/health_metrics.h"
#include "eval/task_kind.h"
#include "report/curves.h"

namespace dqn::report {

using Json = nlohmann::ordered_json;

// The parsed contents of a run directory. Files may be missing early in a run.
struct RunFiles {
  // Throws InputError for an unreadable file. The default is about two buckets per chart pixel.
  RunFiles(const std::filesystem::path& directory, const TaskKind* kind, Config config,
           std::optional<Json> known_summary = {}, int64_t bucket_count = 1000);

  std::filesystem::path directory;
  const TaskKind* kind;  // null unless the task defines its own score
  Config config;
  Json summary;
  std::optional<HealthMetrics> evidence;  // from the summary
  Curves curves;
};

// Returns the file's text and its parsed object, or an empty object if the file is missing.
std::pair<std::string, Json> read_json_object(const std::filesystem::path& path);

// The last component of the canonical path, so that "." and a trailing slash work.
std::string get_directory_name(const std::filesystem::path& directory);

}  // namespace dqn::report
