#pragma once

#include <functional>

#include "core/warning_callback.h"
#include "tasks/offline/log_schema.h"

namespace dqn {

class QFunction;

// Writes CSV with the action, Q-values and identifier columns of each row of `config.data`, in
// file order. A policy with a frame stack or a state sees rows by episode. Under the option
// history, `policy` is a result of add_history_state. Throws InputError before any output.
void score_table(QFunction& policy, const LogSchema& schema, const LogConfig& config,
                 const std::function<void(const std::string&)>& write, const WarningCallback& warn);

}  // namespace dqn
