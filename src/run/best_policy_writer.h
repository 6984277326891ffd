#pragma once

#include <fmt/format.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "core/files.h"
#include "report/curves.h"
#include "run/saved_policy.h"
#include "run/summary.h"
#include "storage/run_directory.h"
#include "train/trainer.h"

namespace dqn {

// Writes a run's policy.pt, far more often than its checkpoint.
class BestPolicyWriter final : public Callback {
 public:
  BestPolicyWriter(std::filesystem::path run_directory, const Metadata& metadata, Trainer& trainer)
      : run_directory_(std::move(run_directory)), metadata_(metadata), trainer_(trainer) {}

  // Call after restoring the trainer. Passes it the file's policy if that is newer.
  void recover_policy(const WarningCallback& warn) try {
    BestPolicyTracker* const tracker = trainer_.periodic_evaluator().get_tracker();
    if (tracker == nullptr || !std::filesystem::exists(run_directory_ / kPolicyFile)) return;
    const SavedPolicy saved(run_directory_ / kPolicyFile);
    std::string selection = saved.selection_info();
    if (selection.empty()) selection = read_selection_from_log();
    if (selection.empty()) return;
    tracker->recover_candidate(selection, [&](const Candidate& candidate) {
      saved.copy_to(*candidate.policy, member_options_.at(candidate.member_index));
    });
  } catch (const std::exception& error) {
    warn(fmt::format("{}; continuing with the checkpoint's policy", error.what()));
  }

  // The options of the learner whose policy is written.
  [[nodiscard]] const Options& get_selected_options() const {
    return member_options_.at(trainer_.get_best_member_index());
  }

  // Does nothing if the file is up to date.
  void save_policy() {
    const PeriodicEvaluator& evaluator = trainer_.periodic_evaluator();
    const std::string selection =
        evaluator.get_best() != nullptr ? evaluator.get_tracker()->to_json() : "";
    if (saved_step_ == evaluator.get_policy_step() && saved_selection_ == selection) return;
    const auto start_time = Clock::now();
    Metadata metadata = metadata_;
    metadata.options = get_selected_options();
    replace_file(run_directory_ / kPolicyFile,
                 to_torchscript(trainer_.get_best_policy(), metadata, selection));
    saved_step_ = evaluator.get_policy_step();
    saved_selection_ = selection;
    write_duration_ += Clock::now() - start_time;
  }

  // Saves a new best policy in case of a crash or SIGKILL, if writing is within its time budget.
  void after_step(StepRange /*steps*/) override {
    const Candidate* const best = trainer_.periodic_evaluator().get_best();
    if (best == nullptr || (best->step == saved_step_ && !saved_selection_.empty())) return;
    const double run_seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    // Built-in tasks do not crash and are cheap to rerun, so they get a smaller time budget.
    const double budget_seconds = trainer_.config().evaluation.has_step_budget
                                      ? 1 + run_seconds / 10
                                      : (run_seconds - 1) / 50;
    if (write_duration_.count() < budget_seconds) save_policy();
  }

  void before_periodic_checkpoint() override { save_policy(); }

 private:
  using Clock = std::chrono::steady_clock;

  // A format 1 policy has no selection record, so reconstruct it from the run's evaluation log.
  std::string read_selection_from_log() const {
    const int64_t step = read_summary(run_directory_).value("policy_step", int64_t{0});
    for (const report::CurvePoint& point : report::Curves(run_directory_, 1).evaluation) {
      if (point.step == step)
        return nlohmann::json{{"step", step}, {"best", {{"score", point.value}}}}.dump();
    }
    return {};
  }

  std::filesystem::path run_directory_;
  const Metadata& metadata_;
  std::vector<Options> member_options_ = list_member_options(metadata_.options);
  Trainer& trainer_;
  Clock::time_point start_ = Clock::now();
  int64_t saved_step_ = -1;
  std::string saved_selection_;  // Empty unless evaluation selected the saved policy.
  std::chrono::duration<double> write_duration_{};
};

}  // namespace dqn
