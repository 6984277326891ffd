#pragma once

#include "eval/health_metrics.h"
#include "run/run.h"

namespace dqn {

// Returns an empty object if summary.json is missing or invalid.
nlohmann::ordered_json read_summary(const std::filesystem::path& run_directory);
nlohmann::ordered_json make_summary(const RunResult& result,
                                    const std::optional<HealthMetrics>& metrics);
void write_summary(const RunResult& result, const std::optional<HealthMetrics>& metrics = {});
// Writes a multi-seed summary.json. Returns the estimated return if every seed has one.
std::optional<Estimate> write_multi_seed_summary(const std::filesystem::path& run_directory,
                                                 const Options& options);

}  // namespace dqn
