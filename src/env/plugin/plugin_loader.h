#pragma once

#include "config/config.h"
#include "env/batch.h"

namespace dqn {

// Loads the shared library at config.name. Throws InputError if it is not a valid plug-in.
EnvironmentMaker load_plugin(const EnvConfig& config);

// Whether this process has opened a plug-in, whose destructors must then run at exit.
bool has_loaded_plugin();

}  // namespace dqn
