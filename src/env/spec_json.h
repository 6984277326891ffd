#pragma once

#include <nlohmann/json_fwd.hpp>

#include "env/environment.h"

namespace dqn {

// The format of saved policies and Python workers: "observation", "actions" and "time_limit".
nlohmann::ordered_json spec_to_json(const Spec& spec);
// Also validates the spec, and throws InputError if it is invalid.
Spec spec_from_json(const nlohmann::ordered_json& json);

}  // namespace dqn
