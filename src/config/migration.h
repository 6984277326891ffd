#pragma once

#include "config/option_table.h"

// Reads the formats of earlier releases.
namespace dqn {

// Shared by config.toml, policy metadata and checkpoints.
constexpr int kFormatVersion = 6;

// Rewrites the options of a stored run so that its policy and checkpoint load in this version.
void migrate_settings(std::vector<Setting>& settings, int64_t version);

// Whether checkpoints of `version` lack `block_name`, which then keeps its initial value.
bool is_block_added_after(int64_t version, std::string_view block_name);

}  // namespace dqn
