#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace dqn {

// Throws InputError with `path` if the file is unreadable or larger than `max_bytes`.
std::string read_file(const std::filesystem::path& path, uint64_t max_bytes);

// Size and CRC-32C of a regular file or of a directory's data files, as text; otherwise empty.
std::string compute_checksum(const std::filesystem::path& path);

// Lists `directory` recursively in natural order, skipping names that start with '.' or '_'.
std::vector<std::filesystem::path> list_data_files(const std::filesystem::path& directory);

// Splits the value of a multi-file option, which has one path per line.
std::vector<std::string> split_paths(const std::string& lines);

// A buffered output file. Every I/O error throws std::system_error with the path.
class OutputFile {
 public:
  OutputFile(std::filesystem::path path, const char* mode);  // `mode` as for fopen

  void write(std::string_view bytes);
  void flush();
  void sync();  // flush, then fsync

 private:
  void check_success(bool succeeded) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// Replaces the file atomically and durably: readers never see a partial file, even after a crash.
void replace_file(const std::filesystem::path& path, std::string_view bytes);
void replace_file(const std::filesystem::path& path,
                  const std::function<void(OutputFile&)>& write_contents);

// Atomic replacement of a file that can be regenerated: no fsync, and no directory lock is needed.
void replace_derived_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace dqn
