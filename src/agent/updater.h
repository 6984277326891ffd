#pragma once

#include "agent/agent.h"
#include "agent/learner.h"

namespace dqn {

// Runs a Learner's updates on the batches of an ExperienceSource.
class Updater {
 public:
  virtual ~Updater() = default;

  // Runs one update on the source's most recently sampled batch.
  virtual void run_update(double learning_rate) = 0;
  // Sums over the updates since the last call; may block. The source must not have grown since.
  virtual UpdateResult collect_results() = 0;
  // Call after changing a hyperparameter, since a captured graph holds it as a constant.
  virtual void recapture_graph() {}
};

class HostUpdater final : public Updater {
 public:
  HostUpdater(ExperienceSource& source, Learner& learner) : source_(source), learner_(learner) {}

  void run_update(double learning_rate) override {
    learner_.optimizer().begin_step(learning_rate);
    const auto [loss, gradient_norm] = learner_.update(source_.batch());
    if (const auto feedback = source_.make_td_error_callback()) feedback(loss.td_errors);
    sums_.loss += *data(loss.mean);
    sums_.gradient_norm += *data(gradient_norm);
  }

  UpdateResult collect_results() override { return std::exchange(sums_, {}); }

 private:
  ExperienceSource& source_;
  Learner& learner_;
  UpdateResult sums_;
};

}  // namespace dqn
