#pragma once

#include <memory>

#include "env/environment.h"

namespace dqn {

class QFunction;

// Wraps a `policy` trained on a log with `log_spec` to act in an environment. Both specs stack
// `frame_count` frames. Columns are matched by name, else by position, and actions by name or
// index. Throws InputError on a mismatch.
std::unique_ptr<QFunction> adapt_policy(const Spec& env_spec, std::unique_ptr<QFunction> policy,
                                        const Spec& log_spec, int64_t frame_count);

}  // namespace dqn
