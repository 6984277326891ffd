#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace dqn {

// Formats the result of `explain` for a terminal.
std::string format_explanation(const nlohmann::ordered_json& explanation);

}  // namespace dqn
