#pragma once

#include <filesystem>

#include "core/files.h"
#include "env/batch.h"

namespace dqn {

// These two write CSV that read_log parses back to the same log.
std::string format_log_header(const Spec& spec, bool has_propensities = false);
// Omits the episode column and its comma. `mask` is the network's output mask.
void append_log_row(const Spec& spec, int64_t step, const std::byte* observation,
                    std::span<const uint8_t> mask, const std::string& action,
                    const Outcome& outcome, std::string& output);

// Records a batch's episodes to a temporary file, which commit() renames to `path`.
class LogWriter {
 public:
  // Writes only the current observation of a frame stack or a history. Throws InputError.
  LogWriter(std::filesystem::path path, const Spec& spec, int64_t frame_stack);
  ~LogWriter();

  // Call set_observations before each step, and add_step after it.
  void set_observations(const Observations& observations, int64_t env_count);
  void add_step(std::span<const int64_t> actions, const Step& step);
  void end_episode(int64_t env);
  void commit();

 private:
  struct EpisodeBuffer {
    std::vector<std::byte> observation;
    std::vector<uint8_t> mask;
    std::vector<std::string> rows;
  };

  std::filesystem::path path_;
  std::filesystem::path partial_path_;
  Spec spec_;
  int64_t frame_offset_;  // in bytes, of the environment's current observation in the network's
  std::unique_ptr<OutputFile> file_;
  std::vector<EpisodeBuffer> buffers_;
  int64_t episode_count_ = 0;
};

}  // namespace dqn
