#pragma once

#include <c10/util/hash.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <string>

// Records the code that this user has approved, as digests under ~/.local/share/dqn/trusted/.
namespace dqn {

// `key_parts` may contain secrets, so only their digest is stored.
inline std::optional<std::filesystem::path> get_trust_marker_path(
    std::span<const std::string> key_parts) {
  const auto get_env_path = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  std::filesystem::path data_directory = get_env_path("XDG_DATA_HOME");
  if (!data_directory.is_absolute()) data_directory = get_env_path("HOME") / ".local/share";
  if (!data_directory.is_absolute()) return std::nullopt;
  std::string digests;
  for (const std::string& key_part : key_parts) digests += c10::sha1(key_part).str();
  return data_directory / "dqn/trusted" / c10::sha1(digests).str();
}

inline bool is_trusted(std::span<const std::string> key_parts) {
  std::error_code ignored_error;
  const auto marker_path = get_trust_marker_path(key_parts);
  return marker_path && std::filesystem::exists(*marker_path, ignored_error);
}

// Does nothing if the directory is not writable; the user is then asked again next time.
inline void record_trust(std::span<const std::string> key_parts) {
  const auto marker_path = get_trust_marker_path(key_parts);
  if (!marker_path) return;
  std::error_code ignored_error;
  const std::filesystem::path directory = marker_path->parent_path();
  std::filesystem::create_directories(directory, ignored_error);
  std::filesystem::permissions(directory, std::filesystem::perms::owner_all, ignored_error);
  const std::ofstream marker_file(*marker_path);
}

}  // namespace dqn
