#pragma once

#include <optional>

#include "env/environment.h"

// Parsing of a log's column names.
namespace dqn {

// Returns the letters and digits of `name` in lower case. Names are compared in this form.
std::string normalize_name(std::string_view name);

// Ranks `name` among the synonyms of a LogColumns::Role: lower is preferred; SIZE_MAX if absent.
size_t get_synonym_rank(std::string_view name, size_t role);
bool is_role_name(std::string_view name);

// Splits "gear (1 to 5)" into a name and a range of codes.
Field parse_field_name(const std::string& name);

// Parses the index in a name such as action_mask_3 or info.action_mask_3.
std::optional<int64_t> parse_mask_index(const std::string& name);

// Returns the normalized name X if `name` has the form next_X or X_next.
std::optional<std::string> strip_next_marker(std::string_view name);
// The same for new_X, X_prime, X' and sp, which are weaker evidence of a next observation.
std::optional<std::string> strip_prime_marker(std::string_view name);

}  // namespace dqn
