#pragma once

#include <filesystem>

#include "config/options.h"

namespace dqn {

// Writes the HTML report of one run or a comparison of several, finished or not, and returns its
// path. A multi-seed directory expands to its runs. The default `output` is report.html in a
// single given directory, else comparison.html.
std::filesystem::path write_report(const std::vector<std::filesystem::path>& directories,
                                   std::filesystem::path output = {});

// Calls write_report unless the option report is false or this build lacks plotly.js.
std::optional<std::filesystem::path> write_report_if_enabled(
    const Options& options, const std::filesystem::path& run_directory);

}  // namespace dqn
