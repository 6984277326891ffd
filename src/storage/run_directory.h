#pragma once

#include <filesystem>

#include "config/config.h"
#include "core/error.h"
#include "core/file_descriptor.h"

namespace dqn {

constexpr const char* kLogCopyFile = "data.csv";
constexpr const char* kDataChecksumFile = "data.checksum";  // identifies a data file that has moved
constexpr const char* kPolicyFile = "policy.pt";
constexpr const char* kEpisodesFile = "episodes.csv";
constexpr const char* kEvaluationsFile = "evaluations.csv";
constexpr const char* kFinalEpisodesFile = "final_episodes.csv";
constexpr const char* kExplanationFile = "explanation.json";
constexpr const char* kSnapshotsFile = "snapshots.json";
constexpr const char* kReportFile = "report.html";

inline std::filesystem::path get_seed_directory(const std::filesystem::path& parent, int64_t seed) {
  return parent / ("seed-" + std::to_string(seed));
}

// A run's output directory, locked against other processes for this object's lifetime.
class RunDirectory {
 public:
  // Throws InputError if `output_directory` exists and is not an empty directory.
  static void check_unused(const std::filesystem::path& output_directory);

  // Creates `output_directory` or, if that is empty, a new one under runs/ named after `env`.
  static RunDirectory create(const std::filesystem::path& output_directory, const std::string& env);
  // Creates the directory if it is missing. Throws InputError if it is read-only or locked.
  explicit RunDirectory(std::filesystem::path display_path);

  // The path that the user gave, or the current path if the directory has been moved since.
  [[nodiscard]] std::filesystem::path display_path() const;
  // A /proc/self/fd path that stays valid if the directory is moved. All writes must use it.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // Replaces each occurrence of path() in `text` with display_path().
  [[nodiscard]] std::string replace_fd_paths(std::string text) const;
  // Calls `function`, and applies replace_fd_paths to the message of any exception.
  template <class Function>
  auto call_with_path_in_errors(const Function& function) const try {
    return function();
  } catch (const InputError& error) {
    throw InputError(replace_fd_paths(error.what()));
  } catch (const std::exception& error) {
    throw std::runtime_error(replace_fd_paths(error.what()));
  }

 private:
  std::filesystem::path original_path_;
  std::filesystem::path path_;
  FileDescriptor lock_;
};

}  // namespace dqn
