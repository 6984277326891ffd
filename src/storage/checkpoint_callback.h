#pragma once

#include "storage/checkpoint_scheduler.h"
#include "storage/checkpoints.h"
#include "train/trainer.h"

namespace dqn {

// Saves a trainer periodically, and stops it on request. One callback does both because the ranks
// must agree on both, which then takes one collective call per step.
class CheckpointCallback final : public Callback {
 public:
  CheckpointCallback(const std::filesystem::path& directory, std::string metadata, Trainer& trainer,
                     Communicator& communicator, std::function<bool()> is_stop_requested)
      : checkpoints_(directory, std::move(metadata)),
        trainer_(trainer),
        communicator_(communicator),
        is_stop_requested_(std::move(is_stop_requested)) {}

  // Calls `restore_file` as CheckpointStore::load does. Returns whether there was a checkpoint.
  bool restore(const std::function<void(StateFile&, const StateVisitFunction&)>& restore_file,
               const WarningCallback& warn) {
    const auto restore_trainer = [&](StateFile& file) {
      restore_file(file, visit_trainer_);
      return trainer_.steps();
    };
    if (checkpoints_.load_on_all_ranks(communicator_, restore_trainer, warn))
      saved_step_ = trainer_.steps();
    return saved_step_ >= 0;
  }

  // Does nothing if config_.checkpoint is false, or if the current step is already saved.
  void save() {
    if (!config_.checkpoint || saved_step_ == trainer_.steps()) return;
    trainer_.check_weights();
    trainer_.callbacks().notify(&Callback::before_checkpoint);
    checkpoints_.save(visit_trainer_, communicator_);
    saved_step_ = trainer_.steps();
  }

  [[nodiscard]] double seconds_spent() const { return scheduler_.total_save_seconds(); }

  // Signals and clocks differ between ranks, so all apply the maximum Request over the ranks.
  bool before_step() override {
    enum Request : uint8_t { kContinue, kSave, kStop };
    const Request local = std::exchange(is_save_due_, false) ? kSave : kContinue;
    const double request = communicator_.all_reduce_max(is_stop_requested_() ? kStop : local);
    if (request == double{kSave}) save_periodic();
    return request != double{kStop};
  }

  void after_step(StepRange steps) override {
    if (config_.checkpoint_every > 0 && steps.count_multiples(config_.checkpoint_every) > 0)
      save_periodic();
  }

  void on_timer() override {
    is_save_due_ =
        config_.checkpoint && config_.checkpoint_every == 0 &&
        scheduler_.is_due(Clock::now(), [&] { return count_state_bytes(visit_trainer_); });
  }

 private:
  using Clock = CheckpointScheduler::Clock;

  void save_periodic() {
    if (!config_.checkpoint) return;
    const auto start = Clock::now();
    trainer_.callbacks().notify(&Callback::before_periodic_checkpoint);
    save();
    scheduler_.record_save(start, Clock::now(), count_state_bytes(visit_trainer_));
    trainer_.callbacks().notify(&Callback::after_periodic_checkpoint);
  }

  CheckpointStore checkpoints_;
  Trainer& trainer_;
  Communicator& communicator_;
  std::function<bool()> is_stop_requested_;
  OutputConfig config_ = trainer_.config().output;
  StateVisitFunction visit_trainer_ = [this](StateVisitor& state) { trainer_.visit(state); };
  CheckpointScheduler scheduler_;
  bool is_save_due_ = false;
  int64_t saved_step_ = -1;
};

}  // namespace dqn
