#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/random.h"
#include "env/environment.h"

namespace dqn {

// One observation and its action mask per environment, stored contiguously.
class Observations {
 public:
  Observations(const Spec& spec, int64_t env_count)
      : observation_bytes_(spec.observation_bytes()),
        mask_size_(spec.mask_size()),
        bytes_(env_count * observation_bytes_),
        masks_(env_count * mask_size_) {}

  Observation operator[](int64_t env) {
    return {std::span(bytes_).subspan(env * observation_bytes_, observation_bytes_),
            std::span(masks_).subspan(env * mask_size_, mask_size_)};
  }
  [[nodiscard]] const std::byte* bytes(int64_t env = 0) const {
    return bytes_.data() + env * observation_bytes_;
  }
  [[nodiscard]] const uint8_t* mask(int64_t env = 0) const {
    return masks_.data() + env * mask_size_;
  }

  void visit(StateVisitor& state) {
    state.array("bytes", bytes_);
    state.array("masks", masks_);
  }

 private:
  int64_t observation_bytes_;
  int64_t mask_size_;
  std::vector<std::byte> bytes_;
  std::vector<uint8_t> masks_;
};

// The result of one batch step. An environment whose episode ends is reset within the same step.
struct Step {
  Step(const Spec& spec, int64_t env_count)
      : next(spec, env_count), last(spec, env_count), outcomes(env_count) {}

  [[nodiscard]] bool has_ended(int64_t env) const {
    return outcomes[env].terminated || outcomes[env].truncated;
  }

  Observations next;  // to act on; if the episode ended, the first observation of the new one
  Observations last;  // final observations; valid only where has_ended(env)
  std::vector<Outcome> outcomes;
};

// Requests the reward of one step with the goal that a second step achieved as its desired goal.
// Each is given by its age in one environment's steps, where 0 is the latest step.
struct GoalQuery {
  static constexpr int64_t kOriginalGoal = -1;  // as goal_age: keep the step's own desired goal
  static constexpr int64_t kMaxSteps = 1024;

  int64_t step_age = 0;
  int64_t goal_age = kOriginalGoal;
};

struct GoalReward {
  double reward = 0;
  int64_t terminated = 0;  // valid only if Goals::tell_termination
};

// Instances of an environment, stepped together. `actions` is [size, branch_count]; each entry is
// the index of a network output column, so it starts at 0 regardless of Spec::first_action.
class Batch {
 public:
  // As an action's first entry: the environment is not stepped, and its outcome is unspecified.
  static constexpr int64_t kIdle = -1;

  virtual ~Batch() = default;

  [[nodiscard]] virtual const Spec& spec() const = 0;
  [[nodiscard]] virtual int64_t size() const = 0;

  // Resets every environment. Equal seeds and actions produce equal episodes.
  virtual void reset(uint64_t seed, Observations& out) = 0;
  virtual void step(std::span<const int64_t> actions, Step& out) = 0;
  // Returns true if it started an asynchronous step. `step` must follow, with the same actions.
  virtual bool begin_step(std::span<const int64_t> /*actions*/) { return false; }

  // Requires Spec::goals. Queries must refer to steps since the last reset.
  virtual void compute_goal_rewards(int64_t /*env*/, std::span<const GoalQuery> /*queries*/,
                                    std::span<GoalReward> /*out*/) {
    throw std::logic_error("Batch::compute_goal_rewards is not implemented");
  }

  // Overwrites each action that is not kIdle with the baseline's for the current observation.
  // Returns false if there is no baseline.
  virtual bool select_baseline_actions(std::span<int64_t> /*actions*/) { return false; }

  // The seed that the environment `env` received in the latest `reset`, if that is known.
  [[nodiscard]] virtual std::optional<uint64_t> get_episode_seed(int64_t /*env*/) const {
    return std::nullopt;
  }
  // Makes the next `reset` pass `seed` to the first environment.
  virtual void set_episode_seed(uint64_t /*seed*/) {
    throw std::logic_error("Batch::set_episode_seed is not implemented");
  }
  // The values of EnvConfig::metrics in the latest step of `env`, with NaN for a missing one.
  [[nodiscard]] virtual std::span<const double> get_metrics(int64_t /*env*/) const { return {}; }

  // See Environment. `render` draws the first environment.
  virtual bool visit(StateVisitor& /*state*/) { return false; }
  [[nodiscard]] virtual std::string render() const { return {}; }
};

using EnvironmentMaker = std::function<std::unique_ptr<Environment>()>;
using BatchMaker = std::function<std::unique_ptr<Batch>(int64_t size)>;

// Creates batches that step their environments sequentially on the calling thread.
BatchMaker in_series(EnvironmentMaker make_env);

}  // namespace dqn
