#pragma once

#include <nlohmann/json_fwd.hpp>

#include "tasks/offline/policy_value.h"

namespace dqn {

// The entries of summary.json for a policy's estimate from the episodes of `subset`. `baseline` is
// that of the option baseline, from the same episodes.
nlohmann::ordered_json summarize_comparison(const PolicyComparison& comparison,
                                            const LogSubset& subset,
                                            const std::optional<PolicyComparison>& baseline);

// Its sentences, for a terminal.
std::string format_verdict(const nlohmann::ordered_json& summary);

}  // namespace dqn
