#pragma once

#include <algorithm>
#include <vector>

#include "agent/agent.h"
#include "eval/records.h"

namespace dqn {

// Work that surrounds the training loop: evaluation, logging, checkpoints and snapshots.
class Callback : public Recorder {
 public:
  void record(const EpisodeRecord& /*episode*/) override {}
  void record(const EvaluationRecord& /*evaluation*/) override {}

  // Returns false to stop training. All ranks must return the same value.
  virtual bool before_step() { return true; }
  virtual void after_step(StepRange /*steps*/) {}
  // About ten times a second, so at other steps on each rank and in each run.
  virtual void on_timer() {}
  virtual void before_checkpoint() {}
  virtual void before_periodic_checkpoint() {}
  virtual void after_periodic_checkpoint() {}
  virtual void visit(StateVisitor& /*state*/) {}
};

// Forwards each event to its callbacks in the order of `add`. It does not own them.
class CallbackList final : public Recorder {
 public:
  void add(Callback& callback) { callbacks_.push_back(&callback); }

  template <class... Parameters, class... Arguments>
  void notify(void (Callback::*event)(Parameters...), Arguments&&... arguments) const {
    for (Callback* callback : callbacks_) (callback->*event)(arguments...);
  }
  [[nodiscard]] bool before_step() const {
    return std::ranges::all_of(callbacks_, &Callback::before_step);
  }
  void record(const EpisodeRecord& episode) override {
    for (Callback* callback : callbacks_) callback->record(episode);
  }
  void record(const EvaluationRecord& evaluation) override {
    for (Callback* callback : callbacks_) callback->record(evaluation);
  }

 private:
  std::vector<Callback*> callbacks_;
};

}  // namespace dqn
