#pragma once

#include <filesystem>
#include <functional>
#include <map>

#include "core/file_descriptor.h"
#include "core/files.h"
#include "core/state.h"

// Serializes state as safetensors with a checksum. docs/checkpoints.md describes the format.
namespace dqn {

using StateVisitFunction = std::function<void(StateVisitor&)>;

uint64_t count_state_bytes(const StateVisitFunction& visit);

// `metadata` is arbitrary text that a reader can access before restoring.
void write_state(OutputFile& file, const StateVisitFunction& visit, const std::string& metadata);

// The constructor throws if the file is corrupt, not a dqn checkpoint, or of a newer version. Every
// size in the header is checked against the file's actual size.
class StateFile final : private StateVisitor {
 public:
  explicit StateFile(const std::filesystem::path& path);

  [[nodiscard]] const std::string& metadata() const { return metadata_; }
  // If this throws, the visited state is invalid until another file has been restored into it.
  void restore(const StateVisitFunction& visit) { visit(*this); }

 private:
  struct Entry {
    std::string dtype;
    std::vector<int64_t> shape;
    uint64_t begin = 0;  // byte offset in the file
    uint64_t byte_count = 0;
  };

  void read_bytes(uint64_t offset, std::span<std::byte> out) const;
  void verify_checksum(uint64_t file_bytes) const;
  [[nodiscard]] const Entry& get_entry(const std::string& name) const;

  [[nodiscard]] bool restoring() const override { return true; }
  void on_block(const std::string& name, ElementType element_type, std::span<const int64_t> shape,
                std::span<std::byte> bytes) override;
  int64_t on_length(const std::string& name, int64_t current_length, int64_t row_bytes) override;

  FileDescriptor file_;
  int version_ = 0;
  std::string metadata_;
  std::map<std::string, Entry> entries_;
};

}  // namespace dqn
