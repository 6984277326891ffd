#include "config/options.h"

#include <fmt/format.h>

#include "config/option_table.h"
#include "core/error.h"
#include "core/text.h"

namespace dqn {
namespace {

template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

void validate_pqn_options(const Options& options) {
  for (const auto& [is_set, name] : {std::pair{options.capacity.has_value(), "capacity"},
                                     {options.replay != "uniform", "replay prioritized"},
                                     {options.hindsight == true, "hindsight"},
                                     {options.n_step.has_value(), "n_step"},
                                     {options.double_ == true, "double"},
                                     {options.munchausen, "munchausen"},
                                     {options.target_every.has_value(), "target_every"},
                                     {options.explorers > 0, "explorers"},
                                     {!options.data.empty(), "data"}}) {
    require(!is_set,
            "agent pqn has no replay buffer and no target network, and so no {}; start from the "
            "pqn preset",
            name);
  }
  require(has_scalar_head(options) || options.head == "gaussian",
          "agent pqn learns expected returns, so it cannot have head {}", options.head);
  require(get_batch_size(options) <= std::max(options.train_every, options.envs),
          "batch_size ({}) is larger than a rollout, which is train_every ({}) steps",
          get_batch_size(options), options.train_every);
}

void validate_history_options(const Options& options) {
  require(options.frame_stack == 1,
          "history ({}) already shows the previous observations, so frame_stack must be 1, got {}",
          options.history, options.frame_stack);
  require(!is_offline(options) && options.data.empty(),
          "history cannot be used with data, since a log's episodes need not begin at step 0; use "
          "frame_stack");
  require(options.env != "trading",
          "history cannot be used with env trading, whose training episodes begin at random bars; "
          "use window or frame_stack");
  require(options.agent != "tabular", "history needs agent dqn or pqn, got agent tabular");
}

void validate_names(std::string_view option, const std::string& list) {
  std::set<std::string> names;
  for (const std::string& name : split(list, ',')) {
    require(!name.empty(), "{}: name {} is empty", option, names.size() + 1);
    require(names.insert(name).second, "{} has {:?} twice", option, name);
  }
}

}  // namespace

bool is_plugin(const std::string& env) {
  return !env.starts_with("gym:") &&
         (env.find('/') != std::string::npos || env.ends_with(".so") || env.ends_with(".dylib"));
}

BaselineKind get_baseline_kind(const Options& options) {
  const std::string& name = options.baseline;
  if (name.empty() || name == "none") return BaselineKind::none;
  if (name == kEnvBaselineName) return BaselineKind::environment;
  // The name of a run directory may have a ':' too.
  const size_t colon = name.rfind(':');
  const bool is_function = colon != std::string::npos && (name.find('/') == std::string::npos ||
                                                          name.substr(0, colon).ends_with(".py"));
  return is_function || name == kCustomEnvName ? BaselineKind::function : BaselineKind::policy;
}

void validate_options(const Options& options) {
  // Library callers assign members directly, so revalidate each value against its row.
  Options scratch;
  for (const OptionRow& row : get_option_rows()) {
    if (const auto value = row.get_value(options)) row.set_value(scratch, *value);
    require(row.is_path() || is_utf8(row.get_value(options).value_or("")),
            "{} must be text in UTF-8", row.name);
  }
  require(options.steps.has_value() != options.episodes.has_value(),
          "exactly one of steps and episodes must be set");
  require(options.tau.has_value() != options.target_every.has_value(),
          "exactly one of tau and target_every must be set");
  require(!options.steps || options.warmup < *options.steps,
          "warmup ({}) must be shorter than the run ({} steps), or nothing is learned",
          options.warmup, options.steps.value_or(0));
  require(!options.target_return || options.eval_every > 0,
          "target_return is checked by periodic evaluation, so eval_every must be above 0");

  require(options.validation_share + options.test_share < 1,
          "validation_share ({}) and test_share ({}) leave nothing to train on",
          options.validation_share, options.test_share);

  // The last seed must also be in the range of the option seed.
  get_option_row("seed").set_value(scratch, fmt::to_string(options.seed + options.seeds - 1));

  require(options.risk == 1 || has_quantiles(options) || options.head == "categorical",
          "risk needs a distribution of returns, which head {} does not learn; train with head "
          "categorical, quantile or implicit",
          options.head);

  validate_names("input_names", options.input_names);
  validate_names("metrics", options.metrics);
  const BaselineKind baseline = get_baseline_kind(options);
  require(
      !is_offline(options) || baseline == BaselineKind::none || baseline == BaselineKind::policy,
      "on a log, baseline must be an earlier run or its policy.pt, got {:?}", options.baseline);
  if (options.history > 0) validate_history_options(options);
  if (options.agent == "tabular") {
    require(options.env == "grid", "agent tabular works on env grid only, not on {:?}",
            options.env);
    require(options.device == "cpu" && options.ranks == 1,
            "agent tabular needs device cpu and ranks 1, got {} and {}", options.device,
            options.ranks);
    require(options.torso == "auto" || options.torso == "dense" || options.torso == "unstrided",
            "agent tabular has no torso, got torso {}", options.torso);
    require(options.lr <= 1, "lr ({}) must be at most 1 for agent tabular", options.lr);
    require(
        !uses_double_dqn(options) && !options.dueling && !options.noisy && !options.munchausen &&
            !options.layer_norm && options.n_step == 1 && has_scalar_head(options) &&
            options.replay == "uniform" && options.recurrent == "none" &&
            options.frame_stack == 1 && options.reward_clip == 0 && options.explorers == 0 &&
            options.data.empty(),
        "agent tabular is one-step Q-learning, without double, dueling, noisy, munchausen, "
        "layer_norm, n_step, head, replay, recurrent, frame_stack, reward_clip, explorers or data; "
        "start from the tabular preset");
    return;
  }
  require(!is_offline(options) || options.explorers == 0, "explorers need an env to explore");
  if (is_pqn(options)) validate_pqn_options(options);
  const int64_t capacity = options.capacity.value_or(kMinAutoCapacity);
  require(get_batch_size(options) <= capacity, "batch_size ({}) is larger than capacity ({})",
          get_batch_size(options), capacity);
  require(options.envs <= capacity, "envs ({}) is larger than capacity ({})", options.envs,
          capacity);
  require(options.recurrent == "none" || capacity / options.envs > options.burn_in,
          "capacity ({}) must hold more than burn_in ({}) steps of each environment", capacity,
          options.burn_in);
  require(!has_support(options) || has_auto_support(options) || options.v_min < options.v_max,
          "v_min ({}) must be below v_max ({})", options.v_min.value_or(0),
          options.v_max.value_or(0));
  require(!has_quantiles(options) || options.loss == "huber",
          "head {} needs loss huber: the squared loss would fit expectiles, not quantiles",
          options.head);
  require(options.head != "implicit" || !options.hidden.empty(),
          "head implicit needs a hidden layer, whose units the quantile level scales");
  require(options.precision != "bf16" || options.kernels == "fused",
          "precision bf16 is part of the fused kernels; it cannot be used with kernels stock");
}

}  // namespace dqn
