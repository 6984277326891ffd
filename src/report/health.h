#pragma once

#include "report/run_files.h"

namespace dqn::report {

// Runs the checks of docs/health.md, causes before symptoms. Each entry has `name`, `title`,
// `verdict` ("fine", "warning" or "unknown"), `finding` and, for a warning, `advice`.
Json check_health(const RunFiles& run);

// Returns the finding and advice of each check that warns.
std::vector<std::string> collect_warnings(const RunFiles& run);

}  // namespace dqn::report
