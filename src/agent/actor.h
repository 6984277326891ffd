#pragma once

#include <span>
#include <vector>

#include "net/q_function.h"
#include "ops/branches.h"
#include "replay/frames.h"

namespace dqn {

class EnvRunner;

struct Exploration {
  // Fraction of random steps if `is_step_fraction`, else each branch's repeat start probability.
  double epsilon = 0;
  bool is_step_fraction = false;
  bool repeats_actions = true;
};

// Selects a legal action per environment, in Batch's layout. Spans are valid until the next call.
class Actor {
 public:
  // A random action is held for at most `max_repeat` steps, within its episode.
  Actor(const Backend& backend, const Spec& spec, int64_t env_count, uint64_t seed = 0,
        int64_t max_repeat = 1);

  // Argmax actions, with NoisyNet noise disabled; Batch::kIdle for a deactivated environment.
  std::span<const int64_t> select_greedy(QFunction& policy, const Observations& observations) {
    compute_greedy_actions(policy, observations, nullptr);
    return actions_;
  }
  // Actions from a policy that depends only on the action mask.
  using MaskPolicy = std::function<void(const uint8_t* mask, std::span<int64_t> actions)>;
  std::span<const int64_t> select_from_mask(const MaskPolicy& mask_policy,
                                            const Observations& observations);
  // The baseline's actions; Batch::kIdle for a deactivated environment.
  std::span<const int64_t> select_baseline(EnvRunner& environments);
  // Removes `env` from the inference batch until the next `reset(policy)`.
  void deactivate_env(int64_t env);
  // Epsilon-greedy with resampled NoisyNet noise. A random action repeats while it stays legal,
  // which reaches more distant states (Dabney, Ostrovski and Barreto, 2020). Action branches
  // explore independently, so that the effect of each is observable. The baseline of `guide`, if
  // that is given, replaces the greedy actions.
  std::span<const int64_t> select_epsilon_greedy(QFunction& policy,
                                                 const Observations& observations,
                                                 const Exploration& exploration,
                                                 EnvRunner* guide = nullptr);

  // Clears recurrent state and repeated actions. Call before the first selection, and on a restart.
  void reset(const QFunction& policy);
  // Clears them only for the environments whose episodes ended in `step`.
  void reset(const Step& step);
  // The row of `env` in input_states().
  [[nodiscard]] int64_t get_row(int64_t env) const;
  // The recurrent states that were the input of the latest selection.
  [[nodiscard]] const Tensor& input_states() const { return input_states_; }

  // Q-value from the latest forward pass. Invalid once `deactivate_env` has been called since.
  [[nodiscard]] double get_q_value(int64_t env, int64_t column) const;
  // Q-value of the selected action, averaged over the branches.
  [[nodiscard]] double get_q_value(int64_t env) const {
    return compute_mean_q_value(env, get_action(env));
  }
  // Q-value of the argmax action; nullopt if `select_epsilon_greedy` skipped the forward pass.
  [[nodiscard]] std::optional<double> get_max_q_value(int64_t env) const;
  [[nodiscard]] std::span<const int64_t> get_action(int64_t env) const {
    return std::span(actions_).subspan(env * branch_count_, branch_count_);
  }
  [[nodiscard]] bool is_idle(int64_t env) const { return get_action(env)[0] == Batch::kIdle; }

  void visit(StateVisitor& visitor);

 private:
  static constexpr int64_t kNoAction = -1;  // In `repeated_actions_`: the episode has ended.

  [[nodiscard]] double get_start_probability(const Exploration& exploration) const;
  [[nodiscard]] double compute_mean_q_value(int64_t env, std::span<const int64_t> columns) const;
  void activate_all_envs();
  void compute_greedy_actions(QFunction& policy, const Observations& observations,
                              Random* noise_rng);

  ActionBranches branches_;
  int64_t branch_count_;
  Spec spec_;
  Frames frames_;
  std::vector<int64_t> active_envs_;  // Ascending; the environment index of each row below.
  Tensor observations_;
  Tensor masks_;
  Tensor greedy_actions_;
  Tensor q_values_;  // Normalized Q-values, [active_env_count, action_count].
  ValueNormalization value_normalization_;
  RecurrentState recurrent_state_;
  Tensor input_states_;
  std::vector<int64_t> actions_;  // [env_count, branch_count], as are the other action arrays
  int64_t max_repeat_;
  double mean_repeat_length_ = 0;
  std::vector<int64_t> repeated_actions_;
  std::vector<int64_t> remaining_repeats_;
  Random rng_;
  Random noise_rng_;
};

}  // namespace dqn
