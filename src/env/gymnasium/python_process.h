#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "core/file_descriptor.h"
#include "env/gymnasium/python_caller.h"
#include "env/timeout.h"

namespace dqn {

// Runs a script in a child interpreter, in a new session so that Ctrl-C reaches only the parent.
// The child's stdout is redirected to stderr. It inherits these file descriptors:
//   3  a socket to the parent, for lines of text
//   4  an anonymous file for shared memory, which cannot leak because it has no name
//   5  a pipe that closes when the parent exits for any reason
class PythonProcess {
 public:
  // Throws std::system_error if the interpreter cannot be started.
  PythonProcess(const std::string& python, std::string_view script);
  // Sends the three descriptors to `caller`, which acts as the worker itself or in a fork.
  explicit PythonProcess(const PythonCaller& caller);
  // Closes the socket, waits up to kExitTimeout for the child, then kills its process group.
  ~PythonProcess();
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;

  void send_line(std::string line) const;
  // Returns nullopt if the child exits or `timeout` expires first.
  std::optional<std::string> receive_line(const Timeout& timeout);
  [[nodiscard]] int memory_fd() const { return memory_.get(); }

  // Returns a description such as "exited with status 3", or nullopt while the process is running.
  [[nodiscard]] std::optional<std::string> get_exit_cause() const;
  void kill();

 private:
  // Creates the socket, the shared memory file and the pipe, and returns the child's ends.
  std::array<FileDescriptor, 3> create_channels();

  FileDescriptor socket_;
  FileDescriptor memory_;
  FileDescriptor parent_death_pipe_;
  pid_t pid_ = 0;  // 0 if the worker is not a child of this process
  std::string receive_buffer_;
};

}  // namespace dqn
