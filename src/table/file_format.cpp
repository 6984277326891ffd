#include "table/file_format.h"

#include <fmt/format.h>
#include <zlib.h>

#include <array>
#include <memory>
#include <regex>

#include "core/error.h"

namespace dqn {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kUnsupportedSignatures{{
    {"PK\3\4", "a ZIP archive, such as an Excel workbook (xlsx), an ods or an npz file"},
    {"\xd0\xcf\x11\xe0", "an Excel workbook (xls)"},
    {"\x89HDF", "an HDF5 file"},
    {"ARROW1", "an Arrow or Feather file"},
    {"\x93NUMPY", "a NumPy array (npy)"},
    {"SQLite format 3", "an SQLite database"},
    {"\x80\4", "a Python pickle"},
    {"\x80\5", "a Python pickle"},
    {"Obj\1", "an Avro file"},
    {"BZh91AY", "compressed with bzip2"},
    {"\xfd\x37zXZ", "compressed with xz"},
    {"\x28\xb5\x2f\xfd", "compressed with Zstandard"},
}};

}  // namespace

FileFormat identify_file_format(const std::filesystem::path& path, uint64_t max_bytes) {
  const auto make_error = [&](std::string_view reason) {
    return InputError(fmt::format("cannot read {}: {}", path.string(), reason));
  };
  // gzread also reads uncompressed files.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) throw make_error(std::generic_category().message(errno));
  std::string buffer(1 << 18, '\0');
  int status = Z_OK;
  const auto read_buffer = [&] {
    const int read_size = gzread(file.get(), buffer.data(), buffer.size());
    if (status == Z_OK) gzerror(file.get(), &status);
    return std::max(read_size, 0);
  };
  uint64_t byte_count = read_buffer();
  const std::string prefix = buffer.substr(0, std::min<uint64_t>(byte_count, 64));
  const bool is_gzip = gzdirect(file.get()) == 0;
  for (int size = 1; is_gzip && size > 0 && byte_count <= max_bytes; byte_count += size)
    size = read_buffer();
  if (byte_count > max_bytes)
    throw make_error(fmt::format("it decompresses to over {} bytes", max_bytes));
  if (status != Z_OK) {
    throw make_error(!is_gzip                ? "the system reported a read error"
                     : status == Z_BUF_ERROR ? "the gzip file is truncated"
                                             : "the gzip file is corrupt");
  }

  for (const auto& [signature, description] : kUnsupportedSignatures) {
    if (prefix.starts_with(signature)) {
      throw make_error(fmt::format(
          "it is {}; the supported formats are CSV and JSON Lines, plain or with gzip, and Parquet",
          description));
    }
  }
  if (prefix.starts_with("PAR1")) {
    if (is_gzip) throw make_error("gzipped Parquet is not supported");
    return {FileFormat::kParquet};
  }
  const bool is_json = std::regex_search(prefix, std::regex(R"(^\s*(\[\s*)?\{\s*")"));
  return {is_json ? FileFormat::kJson : FileFormat::kCsv, is_gzip};
}

}  // namespace dqn
