#pragma once

#include <span>

#include "core/communicator.h"
#include "env/batch.h"
#include "net/q_function.h"
#include "replay/log.h"

namespace dqn {

class Actor;
class ReplayBuffer;
class EnvRunner;

// The steps of a run, (before, after], that one step of all its environments covers.
struct StepRange {
  int64_t before = 0;
  int64_t after = 0;

  // Every interval of a run is counted this way, so none depends on the number of environments or
  // on where the run was resumed.
  [[nodiscard]] int64_t count_multiples(int64_t period) const {
    return after / period - before / period;
  }
};

// Summed over some updates.
struct UpdateResult {
  double loss = 0;
  double gradient_norm = 0;
};

// The inputs of an agent's constructor. The references must outlive the agent.
struct AgentContext {
  Backend backend;
  const Config& config;
  const Spec& spec;  // with any frame stack
  Communicator& ranks = Communicator::single_process();
  LogSubset log;                                   // `log.log` is null without logged data
  Accelerator* accelerator = backend.accelerator;  // null if updates run on the host
  const ReplayBuffer* shared_replay = nullptr;     // a population's, which its members sample
};

// A learning algorithm, as the training loops use it.
class Agent {
 public:
  virtual ~Agent() = default;

  // The Q-function that acts in training.
  [[nodiscard]] virtual QFunction& policy() = 0;
  // The one that is evaluated and exported: the same, or an average of its recent weights.
  [[nodiscard]] virtual QFunction& evaluation_policy() { return policy(); }
  [[nodiscard]] virtual const ReplayBuffer* replay() const { return nullptr; }
  // Called after the tensors of policy() have been replaced by pretrained ones.
  virtual void on_weights_loaded() {}

  // The learners that evaluation compares, as indices for Config::get_member; the best first.
  [[nodiscard]] virtual std::vector<int64_t> list_members() const { return {0}; }
  [[nodiscard]] virtual Agent& get_member(int64_t /*index*/) { return *this; }
  // `scores` are in the order of list_members(), and `progress` goes from 0 to 1 over the run.
  virtual void on_evaluation(std::span<const double> /*scores*/, double /*progress*/) {}

  // Called once by OfflineLoop, before the first step, and before each step's updates.
  virtual void start_offline() {}
  virtual void begin_offline_step(StepRange /*steps*/) {}

  // These four are called by OnlineLoop. New episodes begin; any in flight count as truncated.
  virtual void start_episodes(const Observations& /*first*/) {}
  // May override the epsilon-greedy `actions` that `actor` has just chosen.
  virtual std::span<const int64_t> override_actions(const Actor& /*actor*/,
                                                    std::span<const int64_t> actions,
                                                    const Observations& /*observations*/) {
    return actions;
  }
  // `states` are the recurrent states from which the network selected `actions`.
  virtual void observe(std::span<const int64_t> /*actions*/, const Tensor& /*states*/,
                       const Step& /*step*/, StepRange /*steps*/) {}
  // For a spec with goals: after each step, and before the environments do anything else.
  virtual void relabel_goals(EnvRunner& /*environments*/) {}

  [[nodiscard]] virtual int64_t count_due_updates(StepRange steps) const = 0;
  // `progress` goes from 0 to 1 over the run.
  virtual void update(double learning_rate, double progress) = 0;
  // Sums over the updates since the last call. On an accelerator, this waits for them.
  virtual UpdateResult collect_results() = 0;
  // Called after the updates of those steps.
  virtual void end_step(StepRange /*steps*/) {}

  virtual void visit(StateVisitor& state) = 0;
};

}  // namespace dqn
