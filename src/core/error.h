#pragma once

#include <stdexcept>

namespace dqn {

// An invalid option or input, detected before any work. Exit status 2; other exceptions give 1.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The environment failed; the learner's state is still valid.
class EnvironmentError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace dqn
