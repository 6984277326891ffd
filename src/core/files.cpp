#include "core/files.h"

#include <crc32c/crc32c.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <system_error>

#include "core/error.h"
#include "core/file_descriptor.h"

namespace dqn {
namespace {

namespace fs = std::filesystem;

void write_then_rename(const fs::path& temporary_path, const fs::path& path,
                       const std::function<void(OutputFile&)>& write_contents) try {
  OutputFile file(temporary_path, "wbe");
  write_contents(file);
  file.flush();
  fs::rename(temporary_path, path);
} catch (...) {
  std::error_code ignored_error;
  fs::remove(temporary_path, ignored_error);
  throw;
}

}  // namespace

std::string read_file(const fs::path& path, uint64_t max_bytes) {
  const auto make_read_error = [&](std::string_view reason) {
    return InputError(fmt::format("cannot read {}: {}", path.string(), reason));
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file) throw make_read_error(std::generic_category().message(errno));
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (std::feof(file.get()) == 0) {
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (std::ferror(file.get()) != 0) throw make_read_error(std::generic_category().message(errno));
    if (bytes.size() > max_bytes)
      throw make_read_error(fmt::format("size exceeds {} bytes", max_bytes));
  }
  return bytes;
}

std::vector<fs::path> list_data_files(const fs::path& directory) {
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(directory), end; entry != end; ++entry) {
    if (entry->path().filename().native().find_first_of("._") == 0) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.push_back(entry->path());
    }
  }
  // Natural order: part-2 sorts before part-10.
  std::ranges::sort(files, [](const auto& lhs, const auto& rhs) {
    return strverscmp(lhs.c_str(), rhs.c_str()) < 0;
  });
  return files;
}

std::vector<std::string> split_paths(const std::string& lines) {
  std::vector<std::string> paths;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) paths.push_back(line);
  return paths;
}

std::string compute_checksum(const fs::path& path) {
  std::error_code ignored_error;
  if (fs::is_directory(path, ignored_error)) {
    std::string checksums;
    for (const auto& file : list_data_files(path)) checksums += compute_checksum(file);
    return checksums;
  }
  if (!fs::is_regular_file(path, ignored_error)) return {};
  std::ifstream file(path, std::ios::binary);
  std::array<char, 1 << 16> chunk{};
  uint32_t checksum = 0;
  while (file.read(chunk.data(), chunk.size()).gcount() > 0)
    checksum = crc32c::Extend(checksum, reinterpret_cast<uint8_t*>(chunk.data()), file.gcount());
  return fmt::format("{} bytes, CRC-32C {:08x}\n", fs::file_size(path), checksum);
}

OutputFile::OutputFile(fs::path path, const char* mode)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), mode), std::fclose) {
  check_success(file_ != nullptr);
}

void OutputFile::write(std::string_view bytes) {
  check_success(bytes.empty() ||
                std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
}

void OutputFile::flush() {
  check_success(std::fflush(file_.get()) == 0);
}

void OutputFile::sync() {
  flush();
  check_success(fsync(fileno(file_.get())) == 0);
}

void OutputFile::check_success(bool succeeded) const {
  if (succeeded) return;
  throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
}

void replace_file(const fs::path& path, std::string_view bytes) {
  replace_file(path, [&](OutputFile& file) { file.write(bytes); });
}

void replace_derived_file(const fs::path& path, std::string_view bytes) {
  write_then_rename(fmt::format("{}.{}.partial", path.string(), getpid()), path,
                    [&](OutputFile& file) { file.write(bytes); });
}

void replace_file(const fs::path& path, const std::function<void(OutputFile&)>& write_contents) {
  write_then_rename(path.string() + ".partial", path, [&](OutputFile& file) {
    write_contents(file);
    file.sync();
  });
  // Sync the directory to make the rename durable. Errors are ignored: some file systems cannot.
  const FileDescriptor directory(
      open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  fsync(directory.get());
}

}  // namespace dqn
