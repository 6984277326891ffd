#pragma once

#include <map>

#include "env/environment.h"
#include "tasks/offline/config.h"

namespace dqn {

// How a policy's training log was parsed. It is stored with the policy and applied to later tables.
struct LogSchema {
  // Restores the schema of a policy trained with `config`. `policy_spec` is the network's.
  static LogSchema from_policy(const Spec& policy_spec, const LogConfig& config);
  // Returns `spec`, with the other members serialized into its `log_schema`.
  [[nodiscard]] Spec to_spec() const;

  // Whether the policy was trained on a log and stored in format 4 or older.
  [[nodiscard]] bool is_migrated() const { return is_from_log && spec.log_schema.empty(); }

  // Encodes a cell of `field`, one of expand_fields(spec). Throws InputError for an unseen value.
  [[nodiscard]] double encode_cell(const Field& field, std::string_view text) const;

  Spec spec;  // of one frame; its fields are the input columns
  bool is_from_log = false;
  // Whether to detect unmarked time limits. False for runs stored without it, so that they resume.
  bool splits_episodes = true;
  // (role, column name) pairs, as in the option data_columns.
  std::vector<std::pair<std::string, std::string>> roles;
  std::vector<std::string> mask_columns;  // one for each action
  char decimal_mark = 0;                  // 0 if undetermined
  // Column name -> the integer codes within its range that do not occur in the log.
  std::map<std::string, std::vector<int64_t>> unseen_codes;
};

// Returns a field of size 1 for each scalar of an observation.
std::vector<Field> expand_fields(const Spec& spec);

// Returns the key by which labels are compared: lower case, without a trailing period.
std::string get_label_key(std::string_view label);

// Parses any quantity that is an integer of magnitude below 1e6.
std::optional<int64_t> parse_whole_number(std::string_view text);
// Like parse_whole_number, but accepts only plain numbers such as "7" or "7.0", and booleans.
std::optional<int64_t> parse_code(std::string_view label);

}  // namespace dqn
