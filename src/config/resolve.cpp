#include <fmt/format.h>

#include <algorithm>

#include "config/n_step.h"
#include "config/option_table.h"
#include "core/random.h"
#include "core/text.h"

namespace dqn {
namespace {

// A value outside the option's choices, such as a file name, gives the enumerator after them.
template <class Enum>
Enum parse_choice(std::string_view name, const std::string& value) {
  const std::vector<std::string>& choices = get_option_row(name).rule.choices;
  return static_cast<Enum>(std::ranges::find(choices, value) - choices.begin());
}

EnvConfig resolve_env(const Options& options) {
  constexpr int64_t kMaxEvalEnvs = 32;  // fills one panel of the fused kernels
  const int64_t auto_count = is_external_env(options.env) && options.envs == 1 ? 0 : kMaxEvalEnvs;
  return {.kind = options.env.starts_with("gym:") ? EnvKind::gymnasium
                  : options.env == kCustomEnvName ? EnvKind::callers
                  : is_plugin(options.env)        ? EnvKind::plugin
                                                  : EnvKind::built_in,
          .name = options.env,
          .kwargs = options.env_kwargs,
          .wrappers = options.env_wrappers,
          .module = options.env_module,
          .python = options.python,
          .ignore_parts = options.ignore_parts,
          .input_names = split(options.input_names, ','),
          .metrics = split(options.metrics, ','),
          .baseline_kind = get_baseline_kind(options),
          .baseline = options.baseline,
          .seed = options.seed,
          .timeout = options.env_timeout,
          .count = options.envs / options.ranks,
          .frame_stack = options.frame_stack,
          .history = options.history,
          .is_single_instance = options.envs == 1,
          .evaluation_count = std::min(options.eval_envs.value_or(auto_count), kMaxEvalEnvs),
          .flatten_parts = options.flatten_parts,
          .lives_terminate = options.lives_terminate,
          .hindsight = is_pqn(options) ? false : options.hindsight,
          .grid_size = options.grid_size,
          .grid_continuous = options.grid_continuous,
          .synthetic_inputs = options.synthetic_inputs,
          .synthetic_actions = options.synthetic_actions,
          .synthetic_side = options.synthetic_side};
}

TaskConfig resolve_task(const Options& options) {
  auto values = std::make_shared<std::map<std::string, std::any>>();
  for (const OptionRow& row : get_option_rows())
    std::visit([&](auto member) { values->emplace(row.name, options.*member); }, row.member);
  return {.seed = options.seed,
          .frame_stack = options.frame_stack,
          .history = options.history,
          .gamma = get_gamma(options),
          .validation_share = options.validation_share,
          .test_share = options.test_share,
          .is_offline = is_offline(options),
          .option_values = std::move(values)};
}

LearnerConfig resolve_learner(const Options& options, int64_t seed) {
  const NetworkConfig network = resolve_network(options);
  return {.seed = seed,
          .network = network,
          .batch = {get_batch_size(options) / options.ranks, network.state_size, options.burn_in,
                    options.sequence_length,
                    options.n_step.value_or(
                        network.state_size > 0 ? 2 : choose_n_step(get_gamma(options)))},
          .target = {uses_double_dqn(options), options.munchausen, options.munchausen_alpha},
          .thresholds = {options.huber_delta, options.quantile_delta,
                         options.munchausen_temperature, options.clip_norm},
          .optimizer = {parse_choice<OptimizerKind>("optimizer", options.optimizer),
                        options.optimizer_epsilon, options.tau.value_or(0)}};
}

ReplayConfig resolve_replay(const Options& options, const LearnerConfig& learner) {
  const int64_t env_count = options.envs / options.ranks;
  std::optional<int64_t> capacity = options.capacity;
  if (capacity) *capacity /= options.ranks;
  if (is_pqn(options)) {  // one rollout, and the burn-in of its first sequences
    capacity = std::max(options.train_every / options.ranks, env_count) +
               (learner.batch.state_size > 0 ? options.burn_in * env_count : 0);
  }
  return {.seed = learner.seed,
          .env_count = env_count,
          .rank_count = options.ranks,
          .batch = learner.batch,
          .capacity = capacity,
          .n_step = options.n_step,
          .capacity_option = is_pqn(options) ? "train_every" : "capacity",
          .gamma = get_gamma(options),
          .reward_clip = options.reward_clip,
          // A policy that sees the step index can learn the return up to the time limit.
          .truncation_terminates = options.gamma == 1 && options.history > 0,
          .lives_terminate = options.lives_terminate,
          .is_prioritized = options.replay == "prioritized",
          .priority_alpha = options.priority_alpha,
          .priority_beta = options.priority_beta,
          .has_other_actors = options.explorers > 0,
          // The ensemble reads each batch a second time, and a log is a second ring.
          .may_keep_frames_on_device = options.explorers == 0 && options.data.empty()};
}

AgentConfig resolve_agent(const Options& options) {
  return {.algorithm = parse_choice<AlgorithmKind>("agent", options.agent),
          .warmup = options.warmup,
          .train_every = options.train_every,
          .gradient_steps = options.gradient_steps,
          .target_every = options.target_every,
          .weight_average = options.weight_average,
          .normalize_returns = options.normalize_returns,
          .measures_returns = options.normalize_returns || has_auto_support(options) ||
                              !options.huber_delta || !options.clip_norm || !options.capacity ||
                              !options.n_step,
          .q_lambda = options.q_lambda,
          .prior_scale = options.prior_scale,
          .penalty_weight = options.cql_alpha,
          .ensemble_size = options.explorers};
}

ExplorationConfig resolve_exploration(const Options& options) {
  // Noisy layers explore by themselves. Demonstrations or a baseline give a policy worth following.
  const bool has_baseline = get_baseline_kind(options) != BaselineKind::none;
  const double auto_start = has_baseline ? 0.5 : 1;
  return {.epsilon_start = options.epsilon_start,
          .epsilon_end = options.epsilon_end,
          .auto_epsilon_start = options.noisy ? 0 : (options.data.empty() ? auto_start : 0.1),
          .epsilon_decay = options.epsilon_decay,
          .is_exponential = options.epsilon_schedule == "exponential",
          .has_noisy_layers = options.noisy,
          .warmup = options.warmup,
          .epsilon_repeat = options.epsilon_repeat,
          .total_env_count = options.envs,
          .has_baseline = has_baseline};
}

ScheduleConfig resolve_schedule(const Options& options) {
  const RunLength length{options.steps, options.episodes};
  const double end = options.lr * (options.lr_schedule == "constant" ? 1 : options.lr_end);
  const bool is_exponential = options.lr_schedule == "exponential";
  return {.length = length,
          .horizon = {options.horizon_steps, options.horizon_episodes},
          .initial_length = options.initial_length.value_or(length),
          .learning_rate = {options.lr, end, options.lr_decay, is_exponential}};
}

}  // namespace

std::string get_name(TorsoKind torso) {
  return get_option_row("torso").rule.choices.at(static_cast<size_t>(torso));
}

std::string get_name(HeadKind head) {
  return get_option_row("head").rule.choices.at(static_cast<size_t>(head));
}

NetworkConfig resolve_network(const Options& options) {
  const auto cell = parse_choice<CellKind>("recurrent", options.recurrent);
  const int64_t state_vectors = cell == CellKind::none ? 0 : cell == CellKind::gru ? 1 : 2;
  const int64_t table_bins = options.table_bins > 0 ? options.table_bins : options.grid_size;
  return {
      .table_bins = options.agent == "tabular" ? table_bins : 0,
      .torso = parse_choice<TorsoKind>("torso", options.torso),
      .user_torso = options.loaded_torso,
      .channels = parse_choice<ChannelOrder>("channels", options.channels),
      .cell = cell,
      .memory_size = options.memory_size,
      .state_size = state_vectors * options.memory_size,
      .hidden = options.hidden,
      .bias_init = options.bias_init,
      .noisy_sigma = options.noisy_sigma,
      .normalize = options.normalize,
      .layer_norm = options.layer_norm,
      .conv_layer_norm = options.conv_layer_norm,
      .dueling = options.dueling,
      .noisy = options.noisy,
      .head = {has_scalar_head(options) ? HeadKind::scalar
                                        : parse_choice<HeadKind>("head", options.head),
               options.atoms, options.risk, options.v_min, options.v_max, options.loss == "huber"}};
}

Config resolve_config(const Options& options, int rank) {
  const int64_t seed =
      rank == 0 ? options.seed : derive_seed(options.seed, fmt::format("rank {}", rank));
  const LearnerConfig learner = resolve_learner(options, seed);
  Config config{
      .seed = seed,
      .is_pretrained = !options.init_from.empty(),
      .env = resolve_env(options),
      .task = resolve_task(options),
      .learner = learner,
      .replay = resolve_replay(options, learner),
      .agent = resolve_agent(options),
      .exploration = resolve_exploration(options),
      .schedule = resolve_schedule(options),
      .evaluation = {options.eval_every, options.eval_episodes, options.eval_time_limit,
                     options.final_episodes, options.target_return, is_external_env(options.env)},
      .compute = {options.device == "cuda", options.kernels == "fused",
                  parse_choice<Precision>("precision", options.precision), options.threads,
                  options.ranks},
      .output = {options.checkpoint, options.report, options.tensorboard,
                 options.checkpoint_every}};
  const std::vector<Options> members = list_member_options(options);
  if (members.size() == 1) return config;
  for (const Options& member : members) {
    config.members.push_back(resolve_config(member, rank));
    config.members.back().replay.may_keep_frames_on_device = false;  // each would keep a copy
  }
  return config;
}

Config make_default_config() {
  return resolve_config(Options());
}

}  // namespace dqn
