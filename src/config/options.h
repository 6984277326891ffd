#pragma once

#include <set>

#include "config/config.h"

namespace dqn {

struct Options;

// Distinguishes user-given values from those of a preset or a stored run. See option_usage.h.
struct OptionProvenance {
  std::shared_ptr<const Options> inherited;  // Null means the defaults.
  std::set<std::string> given_names;

  // Provenance does not affect a run, so it is excluded from comparisons.
  bool operator==(const OptionProvenance& /*other*/) const { return true; }
};

// Every setting of a run. The members and their defaults come from option_rows.inc.
struct Options : OptionTypes {
#define DQN_SECTION(title)
#define DQN_OPTION(type, name, initial, rule, help) type name = initial;
#define DQN_REQUIRES(names, condition, requirement)
#include "config/option_rows.inc"
#undef DQN_REQUIRES
#undef DQN_OPTION
#undef DQN_SECTION

  // Set by the trainer, not an option: the file is read once and embedded in exported policies.
  std::shared_ptr<const LoadedTorso> loaded_torso;
  OptionProvenance provenance;
  std::optional<RunLength> initial_length;  // for `resume`, unless the checkpoint stores it

  bool operator==(const Options&) const = default;
};

// Whether the run trains only on logged data.
inline bool is_offline(const Options& options) {
  return options.env == "data";
}

// Whether the task is scored on held-out data, and not by the return of greedy episodes.
inline bool has_own_score(const Options& options) {
  return is_offline(options) || options.env == "trading";
}

inline bool is_pqn(const Options& options) {
  return options.agent == "pqn";
}

inline bool has_n_step_returns(const Options& options) {
  return !is_pqn(options);
}

// Whether the option env is the path of a shared library.
bool is_plugin(const std::string& env);

// Whether the environment is user code, which may be single-instance, slow and stateful.
inline bool is_external_env(const std::string& env) {
  return env.starts_with("gym:") || is_plugin(env) || env == kCustomEnvName;
}

BaselineKind get_baseline_kind(const Options& options);

inline bool has_user_torso(const Options& options) {
  return options.torso.ends_with(".pt");
}

// Of a single learner, or of a population's first member.
inline double get_gamma(const Options& options) {
  return options.gamma.value_or(0.99);
}

// Transitions, or sequences for a recurrent network, summed over the ranks.
inline int64_t get_batch_size(const Options& options) {
  const int64_t auto_size = options.recurrent == "none" ? 64 : 8;
  return options.batch_size.value_or((auto_size + options.ranks - 1) / options.ranks *
                                     options.ranks);
}

// Munchausen DQN takes its policy from the target network.
inline bool uses_double_dqn(const Options& options) {
  return options.double_.value_or(!options.munchausen);
}

// Of a single learner, or of a population's first member.
inline bool has_scalar_head(const Options& options) {
  return options.head == "scalar" || options.head == "auto";
}

// Whether the head's outputs are logits over returns from v_min to v_max.
inline bool has_support(const Options& options) {
  return options.head == "categorical" || options.head == "gaussian";
}

inline bool has_quantiles(const Options& options) {
  return options.head == "quantile" || options.head == "implicit";
}

// Whether v_min or v_max is to be estimated from data.
inline bool has_auto_support(const Options& options) {
  return has_support(options) && !(options.v_min && options.v_max);
}

// Throws InputError for an out-of-range value or an incompatible combination.
void validate_options(const Options& options);

// The options of each learner that a run trains, with `gamma` and `head` set.
std::vector<Options> list_member_options(const Options& options);

// The config of one rank: its share of the environments, replay and batch, and a seed of its own.
Config resolve_config(const Options& options, int rank = 0);
NetworkConfig resolve_network(const Options& options);

}  // namespace dqn
