#pragma once

#include <memory>
#include <string>

#include "config/config.h"
#include "env/environment.h"

namespace dqn {

// The bytes of the file. Throws InputError if it is missing or too large.
std::string read_torso_file(const std::string& path);

// Runs the module on synthetic observations. Throws InputError, naming `name` and the offending
// layer, unless the module is stateless, independent across batch rows and differentiable.
std::shared_ptr<const LoadedTorso> load_torso(std::string archive, const Spec& spec,
                                              const std::string& name);

}  // namespace dqn
