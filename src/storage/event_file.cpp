#include "storage/event_file.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>

#include <bit>
#include <chrono>
#include <fstream>

namespace dqn {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
constexpr int64_t kHeaderRecordCount = 2;  // the file version and the session start
// A record is its length, that length's checksum, its bytes and their checksum.
constexpr uint64_t kFramingBytes = 8 + 4 + 4;

// Field numbers of the protocol buffers Event, SessionLog, Summary and Summary.Value.
constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;
constexpr int kStatus = 1, kStatusStart = 1;
constexpr int kValue = 1;
constexpr int kTag = 1, kSimpleValue = 2;

template <class T>
std::string_view view_bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

void append_integer(std::string& out, int field, uint64_t value) {
  append_varint(out, field << 3);
  append_varint(out, value);
}

template <class Real>
void append_real(std::string& out, int field, Real value) {
  append_varint(out, field << 3 | (sizeof value == 8 ? 1 : 5));
  out += view_bytes(value);
}

void append_bytes(std::string& out, int field, std::string_view bytes) {
  append_varint(out, field << 3 | 2);
  append_varint(out, bytes.size());
  out += bytes;
}

uint32_t compute_masked_checksum(std::string_view bytes) {
  return std::rotr(crc32c::Crc32c(bytes.data(), bytes.size()), 15) + 0xa282ead8;
}

// Returns the total size in bytes of the file's first `max_record_count` complete records.
uint64_t measure_records(const fs::path& path, int64_t max_record_count) {
  const uint64_t size = fs::file_size(path);
  std::ifstream file(path, std::ios::binary);
  uint64_t end = 0;
  int64_t record_count = 0;
  for (uint64_t length = 0;
       record_count < max_record_count && file.read(reinterpret_cast<char*>(&length), 8);) {
    if (length > size || end + length + kFramingBytes > size) break;
    end += length + kFramingBytes;
    file.ignore(static_cast<std::streamsize>(length + kFramingBytes - 8));
    ++record_count;
  }
  return record_count < kHeaderRecordCount ? 0 : end;
}

// TensorBoard does not detect truncation, so the file is renamed: TensorBoard then rereads it, and
// discards its old data at the session start. It switches files only while the old path exists, so
// an empty placeholder stays there until the next call.
fs::path rotate_event_file(const fs::path& directory, int64_t event_count) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const int64_t timestamp_us = std::chrono::duration_cast<std::chrono::microseconds>(now).count();
  const fs::path path = directory / fmt::format("{}{}.{:06}.dqn", kEventFilePrefix,
                                                timestamp_us / 1'000'000, timestamp_us % 1'000'000);
  for (const fs::path& old_path : std::vector<fs::path>(fs::directory_iterator(directory), {})) {
    const std::string name = old_path.filename();
    if (!name.starts_with(kEventFilePrefix) || !name.ends_with(".dqn")) continue;
    if (fs::file_size(old_path) == 0) {
      fs::remove(old_path);
      continue;
    }
    fs::resize_file(old_path, measure_records(old_path, kHeaderRecordCount + event_count));
    fs::rename(old_path, path);
    const OutputFile placeholder(old_path, "we");
  }
  return path;
}

}  // namespace

EventFile::EventFile(const fs::path& directory, int64_t event_count)
    : path_(rotate_event_file(directory, event_count)), file_(path_, "ae") {
  if (fs::file_size(path_) > 0) return;
  write_event(0, kFileVersion, "brain.Event:2");
  std::string session;
  append_integer(session, kStatus, kStatusStart);
  write_event(0, kSessionLog, session);
}

void EventFile::record(const EpisodeRecord& episode) {
  summary_buffer_.clear();
  append_scalar("train/return", episode.total_reward);
  append_scalar("train/length", static_cast<double>(episode.length));
  append_scalar("train/epsilon", episode.epsilon);
  if (episode.loss) append_scalar("train/loss", *episode.loss);
  // TensorBoard shows only the last event of a step, so each episode needs a distinct step.
  write_event(episode.sequential_step, kSummary, summary_buffer_);
}

void EventFile::record(const EvaluationRecord& evaluation) {
  summary_buffer_.clear();
  append_scalar("eval/return", evaluation.mean_return);
  write_event(evaluation.step, kSummary, summary_buffer_);
}

void EventFile::append_scalar(std::string_view tag, double value) {
  value_buffer_.clear();
  append_bytes(value_buffer_, kTag, tag);
  append_real(value_buffer_, kSimpleValue, static_cast<float>(value));
  append_bytes(summary_buffer_, kValue, value_buffer_);
}

void EventFile::write_event(int64_t step, int field, std::string_view content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  event_buffer_.clear();
  append_real(event_buffer_, kWallTime, now.count());
  append_integer(event_buffer_, kStep, step);
  append_bytes(event_buffer_, field, content);
  const uint64_t length = event_buffer_.size();
  event_buffer_ += view_bytes(compute_masked_checksum(event_buffer_));
  event_buffer_.insert(0, view_bytes(compute_masked_checksum(view_bytes(length))))
      .insert(0, view_bytes(length));
  file_.write(event_buffer_);
}

}  // namespace dqn
