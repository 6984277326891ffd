#include "agent/actor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "env/choices.h"
#include "env/env_runner.h"

namespace dqn {

Actor::Actor(const Backend& backend, const Spec& spec, int64_t env_count, uint64_t seed,
             int64_t max_repeat)
    : branches_({.fused = backend.fused}, get_branch_sizes(spec)),  // Q-values are on the host
      branch_count_(spec.branch_count()),
      spec_(spec),
      frames_(spec, env_count),
      actions_(env_count * branch_count_),
      max_repeat_(max_repeat),
      repeated_actions_(actions_.size()),
      remaining_repeats_(actions_.size()),
      rng_(seed, "exploration"),
      noise_rng_(seed, "actor noise") {
  for (int64_t length = 1; length <= max_repeat; ++length)
    mean_repeat_length_ += 1 / static_cast<double>(length);
  activate_all_envs();
}

void Actor::activate_all_envs() {
  active_envs_.resize(frames_.row_count());
  std::iota(active_envs_.begin(), active_envs_.end(), 0);
}

void Actor::deactivate_env(int64_t env) {
  const auto it = std::ranges::lower_bound(active_envs_, env);
  if (Tensor& state = recurrent_state_.state; state.defined()) {
    float* const row = data(state) + (it - active_envs_.begin()) * state.size(1);
    std::shift_left(row, row + (active_envs_.end() - it) * state.size(1), state.size(1));
    state = state.narrow(0, 0, std::ssize(active_envs_) - 1);
  }
  active_envs_.erase(it);
  actions_[env * branch_count_] = Batch::kIdle;
}

int64_t Actor::get_row(int64_t env) const {
  return std::ranges::lower_bound(active_envs_, env) - active_envs_.begin();
}

double Actor::get_q_value(int64_t env, int64_t column) const {
  return value_normalization_.denormalize(data(q_values_)[get_row(env) * spec_.actions + column]);
}

std::optional<double> Actor::get_max_q_value(int64_t env) const {
  if (!greedy_actions_.defined()) return std::nullopt;
  const std::span columns(data<int64_t>(greedy_actions_) + env * branch_count_, branch_count_);
  return compute_mean_q_value(env, columns);
}

double Actor::compute_mean_q_value(int64_t env, std::span<const int64_t> columns) const {
  double sum = 0;
  for (const int64_t column : columns) sum += get_q_value(env, column);
  return sum / static_cast<double>(branch_count_);
}

std::span<const int64_t> Actor::select_from_mask(const MaskPolicy& mask_policy,
                                                 const Observations& observations) {
  for (const int64_t env : active_envs_)
    mask_policy(observations.mask(env),
                std::span(actions_).subspan(env * branch_count_, branch_count_));
  return actions_;
}

std::span<const int64_t> Actor::select_baseline(EnvRunner& environments) {
  for (const int64_t env : active_envs_) actions_[env * branch_count_] = 0;
  environments.select_baseline_actions(actions_);
  return actions_;
}

// A branch that starts a repeat of mean length m with probability p is random in the fraction
// p m / (p m + 1 - p) of its steps. A step is random if any of its independent branches is.
double Actor::get_start_probability(const Exploration& exploration) const {
  const auto [epsilon, is_step_fraction, repeats_actions] = exploration;
  if (!is_step_fraction) return epsilon;
  const double fraction = branch_count_ == 1
                              ? epsilon
                              : 1 - std::pow(1 - epsilon, 1 / static_cast<double>(branch_count_));
  return fraction / (fraction + (repeats_actions ? mean_repeat_length_ : 1) * (1 - fraction));
}

std::span<const int64_t> Actor::select_epsilon_greedy(QFunction& policy,
                                                      const Observations& observations,
                                                      const Exploration& exploration,
                                                      EnvRunner* guide) {
  const double start_probability = get_start_probability(exploration);
  const bool may_repeat = exploration.repeats_actions && max_repeat_ > 1;
  greedy_actions_.reset();
  if (exploration.epsilon < 1 || recurrent_state_.state.defined())
    compute_greedy_actions(policy, observations, &noise_rng_);
  if (guide != nullptr) select_baseline(*guide);
  for (int64_t env = 0, index = 0; index < std::ssize(actions_); ++env) {
    const uint8_t* mask = spec_.masked ? observations.mask(env) : nullptr;
    for (int64_t branch_offset = 0; const int64_t branch_size : branches_.sizes()) {
      int64_t& remaining = remaining_repeats_[index];
      int64_t& repeated = repeated_actions_[index];
      if (remaining > 0 && (repeated == kNoAction || (mask != nullptr && mask[repeated] == 0))) {
        // Ending the repeat early would lower the fraction, so it continues with a new action.
        if (exploration.is_step_fraction) {
          repeated = sample_legal_column(branch_offset, branch_size, mask, rng_);
        } else {
          remaining = 0;
        }
      }
      if (remaining == 0 && rng_.uniform() < start_probability) {
        repeated = sample_legal_column(branch_offset, branch_size, mask, rng_);
        const auto length = may_repeat ? static_cast<int64_t>(1 / (1 - rng_.uniform())) : 1;
        remaining = std::min(length, max_repeat_);
      }
      if (remaining > 0) {
        actions_[index] = repeated;
        --remaining;
      }
      branch_offset += branch_size;
      ++index;
    }
  }
  return actions_;
}

void Actor::compute_greedy_actions(QFunction& policy, const Observations& observations,
                                   Random* noise_rng) {
  const int64_t row_count = std::ssize(active_envs_);
  if (!observations_.defined() || observations_.size(0) != row_count) {
    observations_ = frames_.observations().narrow(0, 0, row_count);
    if (spec_.masked) masks_ = frames_.masks().narrow(0, 0, row_count);
  }
  for (int64_t row = 0; row < row_count; ++row)
    frames_.copy_rows(row, observations, active_envs_[row]);
  input_states_ = recurrent_state_.state;
  q_values_.reset();  // Lets the next call reuse the storage.
  q_values_ = policy.compute_normalized_values(observations_, noise_rng, &recurrent_state_);
  value_normalization_ = policy.value_normalization();
  greedy_actions_ = branches_.argmax(q_values_, masks_);
  for (int64_t row = 0; row < row_count; ++row) {
    std::copy_n(data<int64_t>(greedy_actions_) + row * branch_count_, branch_count_,
                &actions_[active_envs_[row] * branch_count_]);
  }
}

void Actor::reset(const QFunction& policy) {
  activate_all_envs();
  std::ranges::fill(repeated_actions_, kNoAction);
  recurrent_state_.state.reset();
  if (policy.state_size() > 0)
    recurrent_state_.state = make_host_tensor({frames_.row_count(), policy.state_size()}).zero_();
}

void Actor::reset(const Step& step) {
  for (int64_t env = 0; env < std::ssize(step.outcomes); ++env) {
    if (!step.has_ended(env)) continue;
    std::fill_n(&repeated_actions_[env * branch_count_], branch_count_, kNoAction);
    if (const Tensor& state = recurrent_state_.state; state.defined())
      std::fill_n(data(state) + env * state.size(1), state.size(1), 0.0F);
  }
}

void Actor::visit(StateVisitor& visitor) {
  visit_tensor(visitor, "memory", recurrent_state_.state);
  visitor.visit_indices("held", repeated_actions_, kNoAction, spec_.actions);
  visitor.visit_indices("repeats_left", remaining_repeats_, 0, max_repeat_);
  visitor.visit_component("random", rng_);
  visitor.visit_component("noise", noise_rng_);
}

}  // namespace dqn
