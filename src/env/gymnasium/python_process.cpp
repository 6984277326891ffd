#include "env/gymnasium/python_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>

namespace dqn {
namespace {

using Clock = std::chrono::steady_clock;

// Runs the script on descriptor 6. First removes the working directory, which -c adds to sys.path,
// so that a file in an untrusted run directory cannot shadow a module.
constexpr const char* kBootstrapScript =
    "import sys; sys.path[:] = filter(None, sys.path); "
    "exec(compile(open(6, 'rb').read(), '<dqn worker>', 'exec'))";
constexpr int kFirstDescriptor = 3;
constexpr auto kExitTimeout = std::chrono::seconds(5);

FileDescriptor create_anonymous_file() {
  return FileDescriptor(check_syscall(memfd_create("dqn", MFD_CLOEXEC), "memfd_create failed"));
}

// The copy is at least 10, so that dup2 onto descriptors 3 to 6 cannot overwrite it.
FileDescriptor duplicate_descriptor(const FileDescriptor& source) {
  return FileDescriptor(
      check_syscall(fcntl(source.get(), F_DUPFD_CLOEXEC, 10), "too many open files"));
}

}  // namespace

std::array<FileDescriptor, 3> PythonProcess::create_channels() {
  std::array<int, 2> fds{};
  check_syscall(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()), "socketpair");
  socket_ = FileDescriptor(fds[0]);
  FileDescriptor child_socket(fds[1]);
  memory_ = create_anonymous_file();
  FileDescriptor child_memory = duplicate_descriptor(memory_);
  check_syscall(pipe2(fds.data(), O_CLOEXEC), "cannot create a pipe");
  parent_death_pipe_ = FileDescriptor(fds[1]);
  return {std::move(child_socket), std::move(child_memory), FileDescriptor(fds[0])};
}

PythonProcess::PythonProcess(const PythonCaller& caller) {
  const std::array<FileDescriptor, 3> child_ends = create_channels();
  const std::array fds{child_ends[0].get(), child_ends[1].get(), child_ends[2].get()};
  char byte = 0;
  iovec payload{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fds)> control{};
  const msghdr message{.msg_iov = &payload,
                       .msg_iovlen = 1,
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  const cmsghdr header{
      .cmsg_len = CMSG_LEN(sizeof fds), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(control.data(), &header, sizeof header);
  std::memcpy(control.data() + CMSG_LEN(0), fds.data(), sizeof fds);
  check_syscall(sendmsg(caller.socket, &message, MSG_NOSIGNAL), "cannot reach the calling program");
}

PythonProcess::PythonProcess(const std::string& python, std::string_view script) {
  const std::array<FileDescriptor, 3> child_ends = create_channels();
  const FileDescriptor script_file = create_anonymous_file();
  check_syscall(pwrite(script_file.get(), script.data(), script.size(), 0),
                "cannot write the worker script");

  const std::array inherited_fds{
      duplicate_descriptor(child_ends[0]), duplicate_descriptor(child_ends[1]),
      duplicate_descriptor(child_ends[2]), duplicate_descriptor(script_file)};
  posix_spawn_file_actions_t file_actions;
  posix_spawn_file_actions_init(&file_actions);
  for (int fd = kFirstDescriptor; const FileDescriptor& descriptor : inherited_fds)
    posix_spawn_file_actions_adddup2(&file_actions, descriptor.get(), fd++);
  posix_spawn_file_actions_addopen(&file_actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&file_actions, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const std::array<const char*, 4> arguments{python.c_str(), "-c", kBootstrapScript, nullptr};
  const int error = posix_spawnp(&pid_, python.c_str(), &file_actions, &attributes,
                                 const_cast<char* const*>(arguments.data()), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&file_actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + python);
}

PythonProcess::~PythonProcess() {
  shutdown(socket_.get(), SHUT_WR);
  const auto deadline = Clock::now() + kExitTimeout;
  while (!get_exit_cause() && Clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  kill();
  if (pid_ != 0) waitpid(pid_, nullptr, 0);
}

// Ignores errors: receive_line detects a child that has exited.
void PythonProcess::send_line(std::string line) const {
  line += '\n';
  send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL);
}

std::optional<std::string> PythonProcess::receive_line(const Timeout& timeout) {
  const auto start_time = Clock::now();
  while (receive_buffer_.find('\n') == std::string::npos) {
    // Check the exit status too, because a process forked by the child may keep the socket open.
    const bool has_exited = get_exit_cause().has_value();
    pollfd poll_request{.fd = socket_.get(), .events = POLLIN};
    std::array<char, 4096> chunk{};
    const bool is_ready = poll(&poll_request, 1, has_exited ? 0 : 20) > 0;
    const ssize_t byte_count = is_ready ? read(socket_.get(), chunk.data(), chunk.size()) : 0;
    if (byte_count > 0) {
      receive_buffer_.append(chunk.data(), byte_count);
    } else if (has_exited || timeout.has_expired(Clock::now() - start_time)) {
      return std::nullopt;
    }
  }
  std::string line = receive_buffer_.substr(0, receive_buffer_.find('\n'));
  receive_buffer_.erase(0, line.size() + 1);
  return line;
}

// WNOWAIT leaves the child unreaped, so that its PID cannot be reused before `kill`.
std::optional<std::string> PythonProcess::get_exit_cause() const {
  if (pid_ == 0) {
    pollfd poll_request{.fd = socket_.get(), .events = POLLRDHUP};
    return poll(&poll_request, 1, 0) > 0 ? std::optional("ended") : std::nullopt;
  }
  siginfo_t info{};
  if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return "ended";
  if (info.si_pid == 0) return std::nullopt;
  if (info.si_code == CLD_EXITED) return fmt::format("exited with status {}", info.si_status);
  return fmt::format("was killed by signal {} ({})", info.si_status, strsignal(info.si_status));
}

void PythonProcess::kill() {
  parent_death_pipe_ = FileDescriptor();
  if (pid_ != 0) killpg(pid_, SIGKILL);
}

}  // namespace dqn
