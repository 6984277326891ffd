#pragma once

#include "eval/periodic_evaluator.h"
#include "train/callback.h"
#include "train/loop.h"

namespace dqn {

// Assembles an agent and the online or offline loop, and runs it between its callbacks. The first
// of those is the periodic evaluation.
class Trainer {
 public:
  // With several ranks, each has a trainer with its own config, and they step together. An
  // `accelerator` that is given replaces the option device.
  Trainer(Config config, const Task& task, int cpu_count,
          Communicator& ranks = Communicator::single_process(),
          std::shared_ptr<Accelerator> accelerator = {});

  [[nodiscard]] CallbackList& callbacks() { return callbacks_; }

  // Steps until the run is finished or a callback stops it.
  void run();
  void step() { callbacks_.notify(&Callback::after_step, loop_->step()); }
  [[nodiscard]] bool is_finished() const {
    return schedules_.get_fraction_done() >= 1 || evaluator_.has_reached_target();
  }
  // Evaluates the last weights, unless that has just been done. Returns false if it was
  // interrupted. Training cannot continue after this.
  bool evaluate_last_weights();

  // The policy that evaluation has selected, or else the current one.
  [[nodiscard]] QFunction& get_best_policy();
  // The learner that get_best_policy() came from, and its config.
  [[nodiscard]] int64_t get_best_member_index() const;
  [[nodiscard]] const Config& get_best_config() const {
    return config_.get_member(get_best_member_index());
  }
  void check_weights() const { loop_->check_weights(); }

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const Backend& backend() const { return backend_; }
  [[nodiscard]] const Spec& spec() const { return spec_; }
  [[nodiscard]] Agent& agent() const { return *agent_; }
  [[nodiscard]] const Schedules& schedules() const { return schedules_; }
  [[nodiscard]] OnlineLoop* online_loop() const { return dynamic_cast<OnlineLoop*>(loop_.get()); }
  [[nodiscard]] PeriodicEvaluator& periodic_evaluator() { return evaluator_; }
  [[nodiscard]] int64_t steps() const { return counters_.step_count(); }
  [[nodiscard]] int64_t episodes() const { return counters_.episode_count(); }
  [[nodiscard]] int64_t updates() const { return counters_.update_count(); }

  // Includes the state of the callbacks.
  void visit(StateVisitor& state);

 private:
  class EvaluationCallback final : public Callback {
   public:
    explicit EvaluationCallback(Trainer& trainer) : trainer_(trainer) {}
    void after_step(StepRange steps) override;
    void visit(StateVisitor& state) override { trainer_.evaluator_.visit(state); }

   private:
    Trainer& trainer_;
  };

  std::unique_ptr<TrainingLoop> make_loop(const Task& task, Communicator& ranks);

  Config config_;
  std::shared_ptr<Batch> batch_;  // null offline
  Spec spec_;
  TrainingCounters counters_;
  Schedules schedules_;
  ThreadPool thread_pool_;
  std::shared_ptr<Accelerator> accelerator_;
  Backend backend_;
  std::unique_ptr<Agent> agent_;
  CallbackList callbacks_;
  std::unique_ptr<TrainingLoop> loop_;
  PeriodicEvaluator evaluator_;
  EvaluationCallback evaluation_callback_{*this};
};

}  // namespace dqn
