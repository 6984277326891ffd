#pragma once

#include "core/files.h"
#include "eval/records.h"

namespace dqn {

// A TensorBoard event file, with one event per episode and per evaluation.
class EventFile final : public Recorder {
 public:
  // Appends to the directory's event file, if any, after truncating it to `event_count` events.
  EventFile(const std::filesystem::path& directory, int64_t event_count);

  void record(const EpisodeRecord& episode) override;
  void record(const EvaluationRecord& evaluation) override;
  void flush() { file_.flush(); }

 private:
  void append_scalar(std::string_view tag, double value);  // to summary_buffer_
  void write_event(int64_t step, int field, std::string_view content);

  std::filesystem::path path_;
  OutputFile file_;
  // Reused buffers, so that writing an event does not allocate.
  std::string value_buffer_;
  std::string summary_buffer_;
  std::string event_buffer_;
};

}  // namespace dqn
