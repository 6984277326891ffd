#include "storage/run_log.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <fstream>

#include "core/statistics.h"

namespace dqn {
namespace {

constexpr size_t kRecentReturnCount = 50;

// Returns the number of complete lines kept. Unlike bytes, lines survive a spreadsheet's re-save.
int64_t truncate_to_lines(const std::filesystem::path& path, int64_t max_line_count) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return 0;
  int64_t line_count = 0;
  uintmax_t byte_count = 0;
  std::string line;
  for (; line_count < max_line_count && std::getline(file, line) && !file.eof(); ++line_count)
    byte_count += line.size() + 1;
  std::filesystem::resize_file(path, byte_count);
  return line_count;
}

}  // namespace

void RunLog::open(const std::filesystem::path& directory, bool use_tensorboard,
                  const WarningCallback& warn) {
  if (use_tensorboard) event_file_.emplace(directory, episodes_.row_count + evaluations_.row_count);
  for (CsvLog* csv_log : {&episodes_, &evaluations_}) {
    const std::filesystem::path path = directory / csv_log->file_name;
    const int64_t line_count = truncate_to_lines(path, 1 + csv_log->row_count);
    csv_log->file = std::make_unique<OutputFile>(path, "ae");
    if (line_count == 0) csv_log->file->write(csv_log->header);
    const int64_t row_count = std::max<int64_t>(line_count - 1, 0);
    if (row_count == csv_log->row_count) continue;
    warn(fmt::format("{} has {} of the {} rows that were written; appending to it", path.string(),
                     row_count, csv_log->row_count));
    csv_log->row_count = row_count;
  }
}

void RunLog::record(const EpisodeRecord& episode) {
  if (!episodes_.file) return;
  fmt::memory_buffer line;
  fmt::format_to(fmt::appender(line), FMT_COMPILE("{},{},{:.10g},{},{:.6g},"), episode.episode,
                 episode.step, episode.total_reward, episode.length, episode.epsilon);
  if (episode.loss) fmt::format_to(fmt::appender(line), FMT_COMPILE("{:.6g}"), *episode.loss);
  line.push_back('\n');
  episodes_.file->write({line.data(), line.size()});
  ++episodes_.row_count;
  if (event_file_) event_file_->record(episode);

  if (recent_returns_.size() >= kRecentReturnCount) recent_returns_.erase(recent_returns_.begin());
  recent_returns_.push_back(episode.total_reward);
}

void RunLog::record(const EvaluationRecord& evaluation) {
  if (!evaluations_.file) return;
  evaluations_.file->write(
      fmt::format("{},{},{:.10g}\n", evaluation.step, evaluation.episode, evaluation.mean_return));
  ++evaluations_.row_count;
  if (event_file_) event_file_->record(evaluation);
}

void RunLog::flush() {
  if (!episodes_.file) return;
  episodes_.file->flush();
  evaluations_.file->flush();
  if (event_file_) event_file_->flush();
}

void RunLog::before_checkpoint() {
  if (!episodes_.file) return;
  episodes_.file->sync();
  evaluations_.file->sync();
  if (event_file_) event_file_->flush();
}

std::optional<double> RunLog::compute_recent_return() const {
  return recent_returns_.empty() ? std::nullopt : std::optional(compute_mean(recent_returns_));
}

void RunLog::visit(StateVisitor& state) {
  const auto scope = state.enter_scope("log");
  state.visit_count("episodes", episodes_.row_count);
  state.visit_count("evaluations", evaluations_.row_count);
  state.list("recent_returns", recent_returns_);
}

}  // namespace dqn
