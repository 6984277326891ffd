#pragma once

#include <cstdint>
#include <filesystem>

namespace dqn {

struct FileFormat {
  enum Syntax : uint8_t { kCsv, kParquet, kJson };

  Syntax syntax = kCsv;
  bool is_gzip = false;
};

// Identifies a file by its magic bytes, and verifies the length and checksum of a gzip file, which
// DuckDB does not. Throws InputError for a corrupt file or an unsupported format.
FileFormat identify_file_format(const std::filesystem::path& path, uint64_t max_bytes);

}  // namespace dqn
