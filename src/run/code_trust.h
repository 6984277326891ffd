#pragma once

#include "config/option_table.h"

// Options can select code: a plug-in, interpreter, module, wrappers or torso. A stored run may do
// so only if this user has run the same code before.
namespace dqn {

// The options that select code, formatted as flags; empty if there are none.
std::string list_executable_options(const Options& options);

void record_code_trust(const Options& options);

// Throws InputError unless `trust` is set or the contents of `archive` are already trusted.
void check_torso_trust(const std::string& archive, bool trust);

// `resolved` is `stored` with moved paths resolved; `requested` is `resolved` with `overrides`.
// Throws InputError if that would run code that the user has neither specified nor trusted.
void check_code_trust(const Options& stored, const Options& resolved, const Options& requested,
                      std::span<const Setting> overrides, bool trust);

}  // namespace dqn
