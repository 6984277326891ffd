#include "storage/run_directory.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <cctype>

namespace dqn {
namespace {

namespace fs = std::filesystem;

InputError make_write_error(const fs::path& directory, const std::system_error& error) {
  return InputError(
      fmt::format("out: cannot write to {}: {}", directory.string(), error.code().message()));
}

fs::path create_default_directory(const std::string& env) try {
  std::string task_name = fs::path(env.substr(env.rfind(':') + 1)).stem().string();
  std::ranges::replace_if(
      task_name, [](unsigned char character) { return std::isalnum(character) == 0; }, '-');
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  const std::string stem = fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", task_name, now);
  fs::create_directories("runs");
  fs::path directory = stem;
  for (int suffix = 2; !fs::create_directory(directory); ++suffix)
    directory = fmt::format("{}-{}", stem, suffix);
  return directory;
} catch (const std::system_error& error) {
  throw make_write_error("runs/", error);
}

}  // namespace

void RunDirectory::check_unused(const fs::path& output_directory) {
  std::error_code error;
  if (!fs::exists(output_directory, error)) return;
  if (fs::is_directory(output_directory, error) && fs::is_empty(output_directory, error)) return;
  throw InputError(fmt::format(
      "out: {} is already in use; choose another directory{}", output_directory.string(),
      fs::exists(output_directory / kConfigFile, error) ? ", or use dqn resume" : ""));
}

RunDirectory RunDirectory::create(const fs::path& output_directory, const std::string& env) {
  check_unused(output_directory);
  RunDirectory directory(output_directory.empty() ? create_default_directory(env)
                                                  : output_directory);
  check_unused(directory.display_path());  // another run may have written to it before the lock
  return directory;
}

// Locks the directory itself with flock, which the kernel releases however the process exits.
RunDirectory::RunDirectory(fs::path display_path) : original_path_(std::move(display_path)) {
  try {
    fs::create_directories(original_path_);
    check_syscall(access(original_path_.c_str(), W_OK), "access");
    lock_ = FileDescriptor(
        check_syscall(open(original_path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open"));
  } catch (const std::system_error& error) {
    throw make_write_error(original_path_, error);
  }
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw InputError(original_path_.string() + " is in use: another process is writing it");
  path_ = fmt::format("/proc/self/fd/{}/", lock_.get());
}

fs::path RunDirectory::display_path() const {
  std::error_code error;
  if (fs::equivalent(original_path_, path_, error)) return original_path_;
  const fs::path current_path = fs::canonical(path_, error);
  return error ? original_path_ : current_path;
}

std::string RunDirectory::replace_fd_paths(std::string text) const {
  const std::string replacement = display_path() / "";
  for (size_t position = 0; (position = text.find(path_.native(), position)) != std::string::npos;
       position += replacement.size())
    text.replace(position, path_.native().size(), replacement);
  return text;
}

}  // namespace dqn
