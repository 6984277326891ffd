#pragma once

#include "core/warning_callback.h"
#include "replay/log.h"
#include "tasks/offline/log_rows.h"

namespace dqn {

// Reads the files in `config.data` (see docs/offline.md), and reports the column roles to `warn`.
// The log must match `schema`; if that is null, one is inferred and stored in the log's spec.
// Throws InputError, with the line number, for invalid or ambiguous input.
std::shared_ptr<const Log> read_log(const LogConfig& config, const LogSchema* schema,
                                    const WarningCallback& warn);

// Returns the network's output masks, [indexes, spec.actions]. The mask columns of `rows` must be
// in the order of the environment's native mask. Throws InputError.
std::vector<uint8_t> encode_masks(const LogRows& rows, const Spec& spec,
                                  std::span<const int64_t> indexes);

// Returns the Batch action (one index per branch) for each label of `actions`, which is a column of
// `rows`. Throws TableError.
std::vector<std::vector<int64_t>> decode_actions(const LogRows& rows, const LabelColumn& actions,
                                                 const Spec& spec);

// Formats an action as in a log: its name, or its space-separated indexes.
std::string format_action(const Spec& spec, std::span<const int64_t> action);

}  // namespace dqn
