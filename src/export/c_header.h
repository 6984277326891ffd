#pragma once

#include <string_view>

#include "net/q_function.h"

namespace dqn {

// Generates a C99 header that needs no library or heap. Its symbols are prefixed with `name`,
// sanitized to an identifier. Throws InputError unless `policy` is a dense network.
std::string to_c_header(const QFunction& policy, const NetworkConfig& network, const Spec& spec,
                        std::string_view name);

// Whether `text` is the output of `to_c_header`, in any release.
inline bool is_c_header(std::string_view text) {
  return text.starts_with("/* A policy trained by dqn.");
}

}  // namespace dqn
