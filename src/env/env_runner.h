#pragma once

#include <algorithm>

#include "env/batch.h"
#include "env/parts.h"

namespace dqn {

struct Episode {
  int64_t env = 0;
  double total_reward = 0;
  int64_t length = 0;
  bool terminated = false;
};

// Steps a batch, holds its latest Step, and accumulates episode returns and lengths. A failed or
// invalid step throws EnvironmentError with the step number, and is not counted.
class EnvRunner {
 public:
  EnvRunner(std::shared_ptr<Batch> batch, uint64_t seed);
  // `reset` must be called next. Runners may share a batch if each resets it before use.
  explicit EnvRunner(std::shared_ptr<Batch> batch);

  [[nodiscard]] const std::shared_ptr<Batch>& batch() const { return batch_; }

  [[nodiscard]] const Spec& spec() const { return batch_->spec(); }
  [[nodiscard]] int64_t size() const { return std::ssize(lengths_); }
  [[nodiscard]] int64_t step_count() const { return step_count_; }  // summed over all environments
  [[nodiscard]] const Observations& observations() const { return step_.next; }
  // The episodes that ended in the latest step.
  [[nodiscard]] std::span<const Episode> ended_episodes() const { return ended_episodes_; }
  [[nodiscard]] int64_t get_max_active_length() const { return std::ranges::max(lengths_); }
  [[nodiscard]] std::string render() const { return batch_->render(); }

  // Discards the active episodes and starts new ones.
  void reset(uint64_t seed);
  void clear_ended_episodes() { ended_episodes_.clear(); }
  // Appends the active episodes to ended_episodes(). `reset` must be called next.
  void truncate_episodes();
  bool begin_step(std::span<const int64_t> actions) { return batch_->begin_step(actions); }
  const Step& step(std::span<const int64_t> actions);
  // As Batch::select_baseline_actions, but throws unless there is a baseline with legal actions.
  void select_baseline_actions(std::span<int64_t> actions);
  void compute_goal_rewards(int64_t env, std::span<const GoalQuery> queries,
                            std::span<GoalReward> out);

  // Excludes the environments' state from `visit` until the next reset.
  void invalidate_env_state() { is_state_invalid_ = 1; }
  void visit(StateVisitor& state);  // sets is_state_complete() if it includes the environments
  [[nodiscard]] bool is_state_complete() const { return is_state_complete_; }

 private:
  void check_observation(Observation observation, int64_t env, bool is_final = false) const;
  void check_reward(double reward, int64_t env, const char* source) const;
  template <class Function>
  void call_env(int64_t step_number, const Function& function);
  [[noreturn]] void throw_env_error(int64_t env, std::string_view description) const;

  std::shared_ptr<Batch> batch_;
  Step step_;
  ObservationValidator validator_;
  std::vector<int64_t> branch_sizes_;
  std::vector<double> returns_;
  std::vector<int64_t> lengths_;
  std::vector<Episode> ended_episodes_;
  int64_t step_count_ = 0;
  uint8_t is_state_invalid_ = 0;
  bool is_state_complete_ = false;
};

}  // namespace dqn
