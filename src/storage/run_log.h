#pragma once

#include "core/warning_callback.h"
#include "storage/event_file.h"
#include "storage/run_directory.h"
#include "train/callback.h"

namespace dqn {

// Writes episodes.csv, evaluations.csv and the corresponding TensorBoard events.
class RunLog final : public Callback {
 public:
  // Call after restoring: drops the rows written since the checkpoint, which the run will repeat.
  // Records are ignored until the log is opened.
  void open(const std::filesystem::path& directory, bool use_tensorboard,
            const WarningCallback& warn);

  void record(const EpisodeRecord& episode) override;
  void record(const EvaluationRecord& evaluation) override;
  void flush();
  void on_timer() override { flush(); }
  void before_checkpoint() override;

  [[nodiscard]] std::optional<double> compute_recent_return() const;  // mean of 50 episodes

  void visit(StateVisitor& state) override;

 private:
  struct CsvLog {
    const char* file_name;
    std::string_view header;
    int64_t row_count = 0;
    std::unique_ptr<OutputFile> file;
  };

  CsvLog episodes_{kEpisodesFile, "episode,step,return,length,epsilon,loss\n"};
  CsvLog evaluations_{kEvaluationsFile, "step,episode,return\n"};
  std::optional<EventFile> event_file_;
  std::vector<double> recent_returns_;
};

}  // namespace dqn
