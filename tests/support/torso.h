#pragma once

#include "config/options.h"
#include "env/environment.h"

namespace dqn::test {

// If `options` name a torso file, loads a small generated TorchScript module instead.
Options attach_test_torso(Options options, const Spec& spec);

}  // namespace dqn::test
