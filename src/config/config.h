#pragma once

#include <algorithm>
#include <any>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/schedule.h"

// The typed configuration of each component, which resolve_config derives from the options. A
// field is documented by the option of the same name, and an empty optional stands for `auto`.
// Enumerators are in the order of their option's choices. Counts are those of one rank.
namespace dqn {

// The option env or baseline, if the calling program supplies that object.
constexpr const char* kCustomEnvName = "custom";
// The option baseline that selects the environment's own.
constexpr const char* kEnvBaselineName = "env";
constexpr const char* kConfigFile = "config.toml";
constexpr const char* kSummaryFile = "summary.json";
// The name of the user's torso inside a run directory or a policy.
constexpr const char* kTorsoFile = "torso.pt";
// The smallest replay capacity under `capacity = "auto"`, summed over the ranks.
constexpr int64_t kMinAutoCapacity = 50'000;

enum class EnvKind : uint8_t { built_in, gymnasium, plugin, callers };
enum class BaselineKind : uint8_t { none, environment, function, policy };
enum class Precision : uint8_t { fp32, bf16, automatic };
enum class AlgorithmKind : uint8_t { dqn, pqn, tabular };
// clang-format off
enum class TorsoKind : uint8_t {
  automatic, dense, small, medium, board, light, nature, impala, unstrided, user };
// clang-format on
enum class ChannelOrder : uint8_t { automatic, first, last };
enum class CellKind : uint8_t { none, gru, lstm };
enum class HeadKind : uint8_t { scalar, categorical, quantile, implicit, gaussian };
enum class OptimizerKind : uint8_t { adam, sgd, rmsprop, centered_rmsprop };

// The option's value for an enumerator, for error messages.
std::string get_name(TorsoKind torso);
std::string get_name(HeadKind head);

struct EnvConfig {
  EnvKind kind;
  std::string name, kwargs, wrappers, module, python, ignore_parts;
  std::vector<std::string> input_names, metrics;
  BaselineKind baseline_kind;
  std::string baseline;
  int64_t seed;  // for what an environment draws on construction; equal on all ranks
  double timeout;
  int64_t count, frame_stack, history;
  bool is_single_instance;   // the run never opens a second copy for training
  int64_t evaluation_count;  // further copies for evaluation; 0 shares those of training
  bool flatten_parts, lives_terminate;
  std::optional<bool> hindsight;
  int64_t grid_size;
  bool grid_continuous;
  int64_t synthetic_inputs, synthetic_actions, synthetic_side;
};

// The TorchScript module that the option torso names, once it has been read and checked.
struct LoadedTorso {
  std::string archive;
  int64_t feature_count = 0;
  int64_t parameter_count = 0;
};

struct HeadConfig {
  HeadKind kind;
  std::optional<int64_t> atoms;
  double risk;
  std::optional<double> v_min, v_max;
  bool uses_huber_loss;

  // Whether the outputs are logits over returns from v_min to v_max.
  [[nodiscard]] bool has_support() const {
    return kind == HeadKind::categorical || kind == HeadKind::gaussian;
  }
  [[nodiscard]] bool has_auto_support() const { return has_support() && !(v_min && v_max); }
};

struct NetworkConfig {
  int64_t table_bins;  // above 0 for a lookup table, which ignores the other fields
  TorsoKind torso;
  std::shared_ptr<const LoadedTorso> user_torso;
  ChannelOrder channels;
  CellKind cell;
  int64_t memory_size;
  int64_t state_size;  // floats that the cell carries between steps; 0 without one
  std::vector<int64_t> hidden;
  double bias_init, noisy_sigma;
  bool normalize, layer_norm, conv_layer_norm, dueling, noisy;
  HeadConfig head;

  [[nodiscard]] bool is_table() const { return table_bins > 0; }
  [[nodiscard]] bool has_user_torso() const { return torso == TorsoKind::user; }
};

// A batch holds `size` transitions, or `size` sequences if state_size is above 0.
struct BatchConfig {
  int64_t size, state_size, burn_in, sequence_length, max_n_step;

  [[nodiscard]] int64_t get_rows_per_item() const {
    return state_size > 0 ? burn_in + sequence_length + max_n_step : 1;
  }
  [[nodiscard]] int64_t get_observation_count() const { return size * get_rows_per_item(); }
};

struct ReplayConfig {
  int64_t seed, env_count, rank_count;
  BatchConfig batch;
  std::optional<int64_t> capacity, n_step;
  const char* capacity_option;  // the option that sets `capacity`, for error messages
  double gamma, reward_clip;
  bool truncation_terminates, lives_terminate, is_prioritized;
  double priority_alpha, priority_beta;
  bool has_other_actors;  // some episodes are played by another policy than the learner's
  bool may_keep_frames_on_device;
};

// Hyperparameters in reward units; net/scaled_hyperparameters.h converts them to network units.
struct ThresholdConfig {
  std::optional<double> huber_delta, quantile_delta, munchausen_temperature, clip_norm;
};

struct TargetConfig {
  bool is_double, is_munchausen;
  double munchausen_alpha;
};

struct OptimizerConfig {
  OptimizerKind kind;
  double epsilon;
  double tau;  // 0 without soft updates
};

struct LearnerConfig {
  int64_t seed;
  NetworkConfig network;
  BatchConfig batch;
  TargetConfig target;
  ThresholdConfig thresholds;
  OptimizerConfig optimizer;
};

struct AgentConfig {
  AlgorithmKind algorithm;
  int64_t warmup, train_every, gradient_steps;
  std::optional<int64_t> target_every;
  double weight_average;
  bool normalize_returns;
  bool measures_returns;  // some setting follows the statistics of the returns
  double q_lambda, prior_scale;
  std::optional<double> penalty_weight;  // the option cql_alpha
  int64_t ensemble_size;                 // the option explorers
};

struct ExplorationConfig {
  std::optional<double> epsilon_start, epsilon_end;
  double auto_epsilon_start, epsilon_decay;
  bool is_exponential, has_noisy_layers;
  int64_t warmup, epsilon_repeat, total_env_count;
  bool has_baseline;
};

// At most one of the two is set.
struct RunLength {
  std::optional<int64_t> steps, episodes;
  bool operator==(const RunLength&) const = default;
};

struct ScheduleConfig {
  RunLength length, horizon;
  RunLength initial_length;  // `length` before a resume changed it
  Schedule learning_rate;
};

struct EvaluationConfig {
  int64_t interval;
  std::optional<int64_t> episodes, time_limit, final_episodes;
  std::optional<double> target_return;
  bool has_step_budget;  // the environment is the user's, so its steps may be scarce
};

struct ComputeConfig {
  bool uses_cuda, uses_fused_kernels;
  Precision precision;
  int64_t threads, rank_count;
};

struct OutputConfig {
  bool checkpoint, report, tensorboard;
  int64_t checkpoint_every;
};

// The types that a row of the option table may have.
struct OptionTypes {
  using Boolean = bool;
  using Integer = int64_t;
  using Real = double;
  using String = std::string;
  using LayerWidths = std::vector<int64_t>;
  template <class T>
  using Optional = std::optional<T>;

  bool operator==(const OptionTypes&) const = default;
};

// The base of a built-in task's own config, which adds the rows of that task's options.inc.
struct TaskConfig : OptionTypes {
  int64_t seed, frame_stack, history;
  double gamma, validation_share, test_share;
  bool is_offline;  // the run learns from its log alone
  std::shared_ptr<const std::map<std::string, std::any>> option_values;

  template <class T>
  [[nodiscard]] T get_option(const std::string& name) const {
    return std::any_cast<T>(option_values->at(name));
  }
};

// Only code that assembles components takes the whole of this.
struct Config {
  int64_t seed;  // of this rank
  bool is_pretrained;
  EnvConfig env;
  TaskConfig task;
  LearnerConfig learner;
  ReplayConfig replay;
  AgentConfig agent;
  ExplorationConfig exploration;
  ScheduleConfig schedule;
  EvaluationConfig evaluation;
  ComputeConfig compute;
  OutputConfig output;
  // The config of each member of a population. Empty for a single learner.
  std::vector<Config> members;

  [[nodiscard]] int64_t count_members() const { return std::max<int64_t>(std::ssize(members), 1); }
  [[nodiscard]] const Config& get_member(int64_t index) const {
    return members.empty() ? *this : members.at(index);
  }
};

// The config of the default options.
Config make_default_config();

}  // namespace dqn
