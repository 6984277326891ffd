#pragma once

#include "report/comparison.h"

// Self-contained HTML pages. The renderers throw InputError for an unreadable run.
namespace dqn::report {

// Whether this build embeds plotly.js.
bool has_plotly();

// Whether `file` is a report written by any release.
bool is_report(const std::filesystem::path& file);

// `options` and `command` are shown as they are.
std::string render_run_page(const RunFiles& run, const Json& options, const std::string& command);
std::string render_comparison_page(const Comparison& comparison);

}  // namespace dqn::report
