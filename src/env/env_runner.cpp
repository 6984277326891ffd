#include "env/env_runner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "core/error.h"
#include "env/choices.h"

namespace dqn {

EnvRunner::EnvRunner(std::shared_ptr<Batch> batch)
    : batch_(std::move(batch)),
      step_(batch_->spec(), batch_->size()),
      validator_(batch_->spec()),
      branch_sizes_(get_branch_sizes(batch_->spec())),
      returns_(batch_->size()),
      lengths_(batch_->size()) {}

EnvRunner::EnvRunner(std::shared_ptr<Batch> batch, uint64_t seed) : EnvRunner(std::move(batch)) {
  reset(seed);
}

template <class Function>
void EnvRunner::call_env(int64_t step_number, const Function& function) try {
  function();
} catch (const std::exception& error) {
  invalidate_env_state();
  throw EnvironmentError(fmt::format("step {}: {}", step_number, error.what()));
}

void EnvRunner::reset(uint64_t seed) {
  std::ranges::fill(returns_, 0);
  std::ranges::fill(lengths_, 0);
  ended_episodes_.clear();
  call_env(step_count_, [&] {
    batch_->reset(seed, step_.next);
    for (int64_t env = 0; env < size(); ++env) check_observation(step_.next[env], env);
  });
  is_state_invalid_ = 0;
}

void EnvRunner::truncate_episodes() {
  for (int64_t env = 0; env < size(); ++env) {
    if (lengths_[env] > 0) ended_episodes_.push_back({env, returns_[env], lengths_[env]});
  }
}

const Step& EnvRunner::step(std::span<const int64_t> actions) {
  const auto is_idle = [&](int64_t env) {
    return actions[env * branch_sizes_.size()] == Batch::kIdle;
  };
  ended_episodes_.clear();
  call_env(step_count_ + size(), [&] {
    batch_->step(actions, step_);
    for (int64_t env = 0; env < size(); ++env) {
      if (is_idle(env)) continue;
      check_reward(step_.outcomes[env].reward, env, "");
      check_observation(step_.next[env], env);
      if (step_.has_ended(env)) check_observation(step_.last[env], env, /*is_final=*/true);
    }
  });
  step_count_ += size();
  for (int64_t env = 0; env < size(); ++env) {
    if (is_idle(env) || step_.outcomes[env].skipped) continue;
    returns_[env] += step_.outcomes[env].reward;
    ++lengths_[env];
    if (!step_.has_ended(env)) continue;
    ended_episodes_.push_back({env, std::exchange(returns_[env], 0),
                               std::exchange(lengths_[env], 0), step_.outcomes[env].terminated});
  }
  return step_;
}

void EnvRunner::select_baseline_actions(std::span<int64_t> actions) {
  call_env(step_count_, [&] {
    if (!batch_->select_baseline_actions(actions))
      throw std::runtime_error("baseline is env, but the environment has no baseline_action");
    for (int64_t env = 0; spec().masked && env < size(); ++env) {
      const auto action = actions.subspan(env * branch_sizes_.size(), branch_sizes_.size());
      const auto is_legal = [&](int64_t column) { return step_.next.mask(env)[column] != 0; };
      if (action[0] == Batch::kIdle || std::ranges::all_of(action, is_legal)) continue;
      throw std::runtime_error(
          fmt::format("the baseline chose the action {}, which the mask forbids",
                      fmt::join(to_env_action(spec(), action), " ")));
    }
  });
}

void EnvRunner::compute_goal_rewards(int64_t env, std::span<const GoalQuery> queries,
                                     std::span<GoalReward> out) {
  call_env(step_count_, [&] {
    batch_->compute_goal_rewards(env, queries, out);
    for (const GoalReward& result : out) check_reward(result.reward, env, " from compute_reward");
  });
}

// Replay stores rewards as float, in which a large finite double would overflow.
void EnvRunner::check_reward(double reward, int64_t env, const char* source) const {
  if (!std::isfinite(static_cast<float>(reward)))
    throw_env_error(env, fmt::format("a reward of {}{}", reward, source));
}

void EnvRunner::check_observation(Observation observation, int64_t env, bool is_final) const {
  if (const auto error = validator_.find_error(observation.bytes)) throw_env_error(env, *error);
  if (observation.mask.empty()) return;
  for (uint8_t& is_legal : observation.mask) is_legal = is_legal != 0 ? 1 : 0;  // now valid as bool
  for (auto remaining_mask = observation.mask; const int64_t branch_size : branch_sizes_) {
    if (!is_final && std::ranges::count(remaining_mask.first(branch_size), 1) == 0) {
      throw_env_error(
          env, fmt::format("a mask with no legal action{}, although the episode has not ended",
                           spec().choices.empty() ? "" : " in one of its choices"));
    }
    remaining_mask = remaining_mask.subspan(branch_size);
  }
}

void EnvRunner::throw_env_error(int64_t env, std::string_view description) const {
  const std::string name = size() > 1 ? fmt::format("environment {}", env) : "the environment";
  throw std::runtime_error(fmt::format("{} gave {}", name, description));
}

void EnvRunner::visit(StateVisitor& state) {
  state.visit_count("steps", step_count_);
  state.array("returns", returns_);
  state.visit_indices("lengths", lengths_, 0, step_count_ + 1);
  state.value("lost", is_state_invalid_);
  is_state_complete_ = false;
  if (is_state_invalid_ != 0) return;
  state.visit_component("next", step_.next);
  is_state_complete_ = state.visit_component("env", *batch_);
  for (int64_t env = 0; env < size(); ++env) check_observation(step_.next[env], env);
}

}  // namespace dqn
