#include "net/archive.h"

#include <caffe2/serialize/inline_container.h>
#include <fmt/format.h>
#include <zip.h>

#include <array>
#include <sstream>

#include "core/text.h"

namespace dqn {
namespace {

// LibTorch's reader skips the CRC-32 of each record. libzip verifies it at the end of the record.
void verify_record_checksums(const std::string& bytes) {
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> source(
      zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open_from_source(source.get(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) throw std::runtime_error("the archive is corrupt: invalid zip directory");
  zip_source_keep(source.get());  // `archive` releases a reference too
  std::array<char, 1 << 16> buffer{};
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> record(
        zip_fopen_index(archive.get(), index, 0), zip_fclose);
    int64_t byte_count = record ? 1 : -1;
    while (byte_count > 0) byte_count = zip_fread(record.get(), buffer.data(), buffer.size());
    if (byte_count < 0)
      throw std::runtime_error(
          fmt::format("the archive is corrupt: record {:?} does not match its checksum",
                      zip_get_name(archive.get(), index, 0)));
  }
}

}  // namespace

// The code is inspected through LibTorch's reader, so that it is the code that a load would run.
void check_archive(const std::string& bytes) {
  std::istringstream stream(bytes);
  caffe2::serialize::PyTorchStreamReader reader(&stream);
  verify_record_checksums(bytes);
  for (const std::string& name : reader.getAllRecords()) {
    if (!to_lower_case(name).ends_with(".py")) continue;  // the reader's lookup ignores case
    const auto [record_data, size] = reader.getRecord(name);
    const std::string_view record(static_cast<const char*>(record_data.get()), size);
    if (record.find("__setstate__") != std::string_view::npos)
      throw std::runtime_error(
          fmt::format("record {:?} has a __setstate__, which would run code on loading", name));
  }
}

std::string strip_debug_records(const std::string& bytes) {
  std::istringstream stream(bytes);
  caffe2::serialize::PyTorchStreamReader reader(&stream);
  std::string stripped_archive;
  caffe2::serialize::PyTorchStreamWriter writer([&](const void* chunk, size_t size) {
    stripped_archive.append(static_cast<const char*>(chunk), size);
    return size;
  });
  for (const std::string& name : reader.getAllRecords()) {
    // The writer generates a new serialization_id.
    if (name.ends_with(".debug_pkl") || name.ends_with("serialization_id") ||
        name.starts_with("extra/"))
      continue;
    const auto [record_data, size] = reader.getRecord(name);
    writer.writeRecord(name, record_data.get(), size);
  }
  writer.writeEndOfFile();
  return stripped_archive;
}

}  // namespace dqn
