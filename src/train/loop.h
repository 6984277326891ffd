#pragma once

#include "agent/agent.h"
#include "eval/evaluation_runner.h"
#include "train/schedules.h"

namespace dqn {

// Trains an agent one step at a time. A loop accesses no file and no clock.
class TrainingLoop {
 public:
  // The references must outlive the loop.
  struct Context {
    const Config& config;
    const Backend& backend;
    Communicator& ranks;
    Agent& agent;
    TrainingCounters& counters;
    const Schedules& schedules;
    Recorder& recorder;
  };

  explicit TrainingLoop(const Context& context) : context_(context) {}
  virtual ~TrainingLoop() = default;

  virtual StepRange step() = 0;
  virtual void visit(StateVisitor& state) = 0;

  // Throws std::runtime_error unless every weight is finite.
  void check_weights() const { check_finite(context_.agent.policy().is_finite(), "a weight"); }

 protected:
  [[nodiscard]] const Context& context() const { return context_; }
  // Returns the number of updates, which may still be running until `finish_updates`.
  [[nodiscard]] int64_t start_updates(StepRange steps) const;
  void finish_updates(int64_t count) const;

 private:
  void check_finite(bool is_finite, std::string_view quantity) const;

  Context context_;
};

// Learns from a log. A step is one round of updates on each rank.
class OfflineLoop final : public TrainingLoop {
 public:
  explicit OfflineLoop(const Context& context) : TrainingLoop(context) {
    context.agent.start_offline();
  }

  StepRange step() override;
  void visit(StateVisitor& state) override;

 private:
  int64_t rank_steps_ = 0;
};

// Acts, steps the environments, stores the transitions and updates.
class OnlineLoop final : public TrainingLoop {
 public:
  OnlineLoop(const Context& context, const Task& task, std::shared_ptr<Batch> batch);

  StepRange step() override;
  void visit(StateVisitor& state) override;

  // Truncates the active episodes, and resets the environments.
  void restart_episodes();
  [[nodiscard]] EnvRunner& environments() { return environments_; }
  [[nodiscard]] EvaluationRunner& evaluation_runner() { return evaluation_runner_; }
  // Whether the environment states no time limit, and has never ended an episode.
  [[nodiscard]] bool is_continuing() const {
    return resets_episodes_ && context().counters.max_complete_length() == 0;
  }

 private:
  bool is_reset_due();

  EnvRunner environments_;
  Actor actor_;
  EvaluationRunner evaluation_runner_;
  bool resets_episodes_;
  int64_t reset_count_ = 0;
};

}  // namespace dqn
