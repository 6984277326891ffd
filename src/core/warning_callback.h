#pragma once

#include <functional>
#include <string>

namespace dqn {

// Receives warnings for the user, such as a rejected checkpoint. An empty callback discards them.
struct WarningCallback : std::function<void(const std::string&)> {
  using function::function;

  void operator()(const std::string& message) const {
    if (*this) function::operator()(message);
  }
};

}  // namespace dqn
