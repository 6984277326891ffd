#pragma once

#include <fcntl.h>

#include <cstdlib>
#include <optional>

#include "core/file_descriptor.h"

namespace dqn {

// The parent Python program, if it hosts the environment itself. See python/dqn/worker_host.py.
struct PythonCaller {
  int socket = -1;          // each message requests one worker and carries its file descriptors
  bool has_object = false;  // one object holds all instances, so workers cannot divide them
};

inline const std::optional<PythonCaller>& get_python_caller() {
  static const auto caller = []() -> std::optional<PythonCaller> {
    const char* socket_text = std::getenv("DQN_CALLER_SOCKET");
    if (socket_text == nullptr) return std::nullopt;
    const int socket = std::stoi(socket_text);
    check_syscall(fcntl(socket, F_SETFD, FD_CLOEXEC), "DQN_CALLER_SOCKET");
    return PythonCaller{socket, std::getenv("DQN_CALLER_HAS_OBJECT") != nullptr};
  }();
  return caller;
}

}  // namespace dqn
