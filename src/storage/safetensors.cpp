#include "storage/safetensors.h"

#include <crc32c/crc32c.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <nlohmann/json.hpp>

#include "config/migration.h"

namespace dqn {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr const char* kFormat = "dqn checkpoint";
constexpr uint64_t kMaxHeaderBytes = uint64_t{32} << 20;
// Small enough to stay in the cache between the I/O call and the checksum.
constexpr size_t kChunkBytes = size_t{1} << 18;

struct Dtype {
  const char* name;
  int element_size;
};

Dtype get_dtype(ElementType element) {
  constexpr std::array<Dtype, 5> kDtypes{
      {{"U8", 1}, {"I64", 8}, {"U64", 8}, {"F32", 4}, {"F64", 8}}};
  return kDtypes.at(static_cast<size_t>(element));
}

struct Block {
  std::string name;
  Dtype dtype;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;  // points into the component, so nothing is copied
};

struct BlockCollector final : StateVisitor {
  explicit BlockCollector(const StateVisitFunction& visit) { visit(*this); }

  void on_block(const std::string& name, ElementType element_type, std::span<const int64_t> shape,
                std::span<std::byte> bytes) override {
    blocks.push_back({name, get_dtype(element_type), {shape.begin(), shape.end()}, bytes});
  }

  std::vector<Block> blocks;
};

uint32_t extend_checksum(uint32_t checksum, std::span<const std::byte> bytes) {
  return crc32c::Extend(checksum, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

template <class... Args>
void check_format(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) throw std::runtime_error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace

uint64_t count_state_bytes(const StateVisitFunction& visit) {
  uint64_t total_bytes = 0;
  for (const BlockCollector collector(visit); const Block& block : collector.blocks)
    total_bytes += block.bytes.size();
  return total_bytes;
}

void write_state(OutputFile& file, const StateVisitFunction& visit, const std::string& metadata) {
  BlockCollector collector(visit);
  std::vector<Block>& blocks = collector.blocks;
  // Sorting by decreasing element size aligns every block without padding, which the format bans.
  std::ranges::stable_sort(blocks, std::greater(),
                           [](const Block& block) { return block.dtype.element_size; });
  uint32_t checksum = 0;
  blocks.push_back({"checksum",
                    get_dtype(ElementType::u8),
                    {sizeof checksum},
                    std::as_bytes(std::span(&checksum, 1))});

  Json header{
      {"__metadata__",
       {{"format", kFormat}, {"version", std::to_string(kFormatVersion)}, {"about", metadata}}}};
  for (uint64_t end = 0; const Block& block : blocks) {
    const uint64_t begin = std::exchange(end, end + block.bytes.size());
    header[block.name] = {
        {"dtype", block.dtype.name}, {"shape", block.shape}, {"data_offsets", {begin, end}}};
  }
  std::string header_text = header.dump();
  header_text.resize((header_text.size() + 7) / 8 * 8, ' ');

  const auto write_bytes = [&](std::span<const std::byte> bytes) {
    for (size_t offset = 0; offset < bytes.size(); offset += kChunkBytes) {
      const auto chunk = bytes.subspan(offset, std::min(kChunkBytes, bytes.size() - offset));
      file.write({reinterpret_cast<const char*>(chunk.data()), chunk.size()});
      checksum = extend_checksum(checksum, chunk);
    }
  };
  const uint64_t header_bytes = header_text.size();
  write_bytes(std::as_bytes(std::span(&header_bytes, 1)));
  write_bytes(std::as_bytes(std::span(header_text)));
  for (const Block& block : blocks) write_bytes(block.bytes);
}

StateFile::StateFile(const std::filesystem::path& path)
    : file_(
          check_syscall(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "cannot open it")) {
  const uint64_t file_bytes = check_syscall(lseek(file_.get(), 0, SEEK_END), "cannot read it");
  uint64_t header_bytes = 0;
  read_bytes(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  check_format(header_bytes <= kMaxHeaderBytes, "not a dqn checkpoint: header size {}",
               header_bytes);
  const uint64_t data_begin = sizeof header_bytes + header_bytes;
  check_format(data_begin <= file_bytes, "header is truncated: {} of {} bytes", file_bytes,
               data_begin);
  std::string header_text(header_bytes, ' ');
  read_bytes(sizeof header_bytes, std::as_writable_bytes(std::span(header_text)));

  try {
    Json header = Json::parse(header_text);
    check_format(
        header.contains("__metadata__") && header["__metadata__"].value("format", "") == kFormat,
        "not a dqn checkpoint: __metadata__.format is not \"{}\"", kFormat);
    const std::string version = header["__metadata__"].at("version");
    std::from_chars(version.data(), version.data() + version.size(), version_);
    check_format(version_ >= 1 && version_ <= kFormatVersion,
                 "format version {:?} is outside the supported 1 to {}", version, kFormatVersion);
    metadata_ = header["__metadata__"].at("about");
    header.erase("__metadata__");
    for (const auto& [name, item] : header.items()) {
      const auto [begin, end] = item.at("data_offsets").get<std::array<uint64_t, 2>>();
      check_format(begin <= end, "tensor {:?} has invalid data_offsets [{}, {}]", name, begin, end);
      check_format(end <= file_bytes - data_begin, "data is truncated: {:?} ends at byte {} of {}",
                   name, end, file_bytes - data_begin);
      entries_[name] = {item.at("dtype"), item.at("shape"), data_begin + begin, end - begin};
    }
  } catch (const Json::exception&) {
    throw std::runtime_error("header is not valid safetensors JSON");
  }
  verify_checksum(file_bytes);
}

void StateFile::verify_checksum(uint64_t file_bytes) const {
  uint32_t stored_checksum = 0;
  uint32_t checksum = 0;
  const uint64_t checked_bytes = file_bytes - sizeof stored_checksum;
  read_bytes(checked_bytes, std::as_writable_bytes(std::span(&stored_checksum, 1)));
  std::vector<std::byte> chunk;
  for (uint64_t offset = 0; offset < checked_bytes; offset += chunk.size()) {
    chunk.resize(std::min<uint64_t>(kChunkBytes, checked_bytes - offset));
    read_bytes(offset, chunk);
    checksum = extend_checksum(checksum, chunk);
  }
  check_format(checksum == stored_checksum, "checksum mismatch: stored {:08x}, computed {:08x}",
               stored_checksum, checksum);
}

void StateFile::read_bytes(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t byte_count = check_syscall(
        pread(file_.get(), out.data(), out.size(), static_cast<off_t>(offset)), "pread");
    check_format(byte_count > 0, "file is truncated: expected {} more bytes at offset {}",
                 out.size(), offset);
    offset += byte_count;
    out = out.subspan(byte_count);
  }
}

const StateFile::Entry& StateFile::get_entry(const std::string& name) const {
  const auto it = entries_.find(name);
  check_format(it != entries_.end(), "tensor {} is missing", name);
  return it->second;
}

void StateFile::on_block(const std::string& name, ElementType element_type,
                         std::span<const int64_t> shape, std::span<std::byte> bytes) {
  if (is_block_added_after(version_, name)) return;
  const Entry& entry = get_entry(name);
  check_format(entry.dtype == get_dtype(element_type).name &&
                   std::ranges::equal(entry.shape, shape) && entry.byte_count == bytes.size(),
               "tensor {} is {} {} in {} bytes, expected {} {}", name, entry.dtype, entry.shape,
               entry.byte_count, get_dtype(element_type).name, shape);
  read_bytes(entry.begin, bytes);
}

int64_t StateFile::on_length(const std::string& name, int64_t current_length, int64_t row_bytes) {
  if (is_block_added_after(version_, name)) return current_length;
  return static_cast<int64_t>(get_entry(name).byte_count) / row_bytes;
}

}  // namespace dqn
