#include "run/run.h"

#include <fmt/format.h>

#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "agent/cuda_module.h"
#include "config/option_usage.h"
#include "core/error.h"
#include "core/machine.h"
#include "env/check.h"
#include "env/frame_stack.h"
#include "env/history.h"
#include "env/plugin/watchdog.h"
#include "env/registry.h"
#include "net/layout.h"
#include "net/torso_check.h"
#include "run/baseline.h"
#include "run/code_trust.h"
#include "run/config_file.h"
#include "run/paths.h"
#include "run/report.h"
#include "run/saved_policy.h"
#include "run/single_run.h"
#include "run/summary.h"
#include "run/tasks.h"
#include "storage/checkpoints.h"
#include "table/table.h"
#include "tasks/offline/log_copy.h"
#include "tasks/offline/task.h"
#include "train/resources.h"

namespace dqn {
namespace {

namespace fs = std::filesystem;

Options apply_resume_overrides(Options options, std::span<const Setting> overrides) {
  for (const Setting& setting : overrides) {
    if (!get_option_row(setting.name).may_change_on_resume())
      throw InputError(fmt::format("{} cannot change when a run is resumed", setting.name));
  }
  const Options previous = options;
  mark_inherited(options);
  apply_user_settings(options, overrides);
  const bool is_same_task =
      is_plugin(previous.env) ? is_plugin(options.env) : options.env == previous.env;
  if (!is_same_task || get_data_file(options).empty() != get_data_file(previous).empty())
    throw InputError("a resumed run keeps its task; env and data options can only update paths");
  if (get_baseline_kind(options) != get_baseline_kind(previous))
    throw InputError("a resumed run keeps its baseline; the option can only say where it now is");
  check_options_take_effect(options);
  if (!options.initial_length)
    options.initial_length = RunLength{previous.steps, previous.episodes};
  return make_paths_absolute(options);
}

// Sets `options.ranks`, and rounds the sharded options up to a multiple of it.
Options apply_rank_count(const Communicator& ranks, Options options) {
  const int64_t rank_count = options.seeds > 1 ? 1 : ranks.size();
  if (options.ranks > 1 && options.ranks != rank_count) {
    throw InputError(
        fmt::format("ranks is {0}: start this with `mpirun -n {0}` and one seed, or give --ranks 1",
                    options.ranks));
  }
  options.ranks = rank_count;
  for (int64_t* value : {&options.envs, options.batch_size ? &*options.batch_size : nullptr,
                         options.capacity ? &*options.capacity : nullptr}) {
    if (value != nullptr) *value = (*value + rank_count - 1) / rank_count * rank_count;
  }
  return options;
}

// The spec in the first seed's checkpoint, for TaskKind::open.
std::optional<Spec> read_trained_spec(const Options& options, fs::path run_directory) try {
  if (find_task_kind(options.env) == nullptr) return std::nullopt;
  if (options.seeds > 1) run_directory = get_seed_directory(run_directory, options.seed);
  return metadata_from_json(CheckpointStore::read_metadata(run_directory).value_or("")).spec;
} catch (const std::exception&) {
  return std::nullopt;  // if there is a checkpoint, restoring it reports the cause
}

// As check_options_take_effect, for the options whose effect depends on the environment.
void check_options_fit_spec(const Options& options, const Spec& spec) {
  if (spec.time_limit > 0)
    reject_if_given(options, "eval_time_limit", "an environment without a time limit of its own");
  const NetworkConfig network = resolve_network(options);
  if (network.is_table()) return;
  const Layout layout(network, spec);
  if (layout.images.empty()) reject_if_given(options, "conv_layer_norm", "convolutions");
  if (!find_image_part(network, spec)) reject_if_given(options, "channels", "an image observation");
  if (options.normalize && !layout.normalizes_inputs)
    reject_if_given(options, "normalize", "an observation that is not an image of bytes");
}

// Pretrained weights go on with the gamma and the head that they were trained with.
void apply_selected_options(Options& options, const Options& pretrained) {
  if (!options.gamma) options.gamma = pretrained.gamma;
  if (options.head == kAuto) options.head = pretrained.head;
}

// A policy from a log gives the codes of that log's categories and actions to a newer log.
std::optional<Spec> get_pretrained_spec(const Options& options, const Metadata& pretrained) {
  const bool has_schema = is_offline(pretrained.options) && !pretrained.spec.log_schema.empty() &&
                          pretrained.options.frame_stack == options.frame_stack;
  return has_schema ? std::optional(pretrained.spec) : std::nullopt;
}

// One call of `train` or `resume`. The constructor validates; `execute` trains.
class TrainingJob {
 public:
  TrainingJob(const Options& options, BatchMaker env_factory, Hooks hooks,
              std::optional<Spec> trained_spec, bool is_new_run)
      : options_(options),
        hooks_(std::move(hooks)),
        env_factory_(std::move(env_factory)),
        trained_spec_(std::move(trained_spec)) {
    check_options(options);
    const Config config = resolve_config(options);
    if (config.compute.uses_cuda) make_cuda(0);  // before LibTorch first looks for its CUDA part
    std::string torso_archive = has_user_torso(options) ? read_torso_file(options.torso) : "";
    Communicator& ranks = *hooks_.communicator;
    if (!ranks.is_root() && options.seeds == 1) hooks_.on_warning = {};
    int cpu_count = count_rank_cpus(ranks);
    if (options.threads > 0) cpu_count = std::min<int>(options.threads, count_usable_cpus());
    // GPU graph capture and single-instance environments are exclusive, so seeds run serially.
    const bool is_exclusive = config.compute.uses_cuda || config.env.evaluation_count == 0;
    const int64_t seed_count = (options.seeds + ranks.size() - 1) / ranks.size();  // per rank
    if (!is_exclusive) worker_count_ = static_cast<int>(std::min<int64_t>(seed_count, cpu_count));
    worker_cpus_ = cpu_count / worker_count_;
    // Warnings are deferred until validation passes, so that an InputError is the only output.
    std::vector<std::string> warnings;
    const WarningCallback defer_warning = [&](const auto& text) { warnings.push_back(text); };
    task_ = create_task(options, defer_warning);
    const Spec frame_spec =
        task_.env_factory ? check_task_environment(is_new_run) : task_.log.log->spec;
    check_spec(frame_spec);
    if (task_.env_factory && !options.data.empty())
      task_.log = read_demonstrations(LogConfig(config), frame_spec, defer_warning);
    spec_ = make_history_spec(make_stacked_spec(frame_spec, options.frame_stack), options.history);
    if (has_user_torso(options))
      options_.loaded_torso = load_torso(std::move(torso_archive), spec_, options.torso);
    check_warmup();
    check_options_fit_spec(options_, spec_);
    check_resources(resolve_config(options_), spec_, worker_count_ * ranks.local_size(), task_.log);
    std::ranges::for_each(warnings, hooks_.on_warning);
  }

  [[nodiscard]] const Options& options() const { return options_; }

  // Copies an anonymous log file, which disappears with the calling process, into the run.
  void store_anonymous_log(const RunDirectory& directory) {
    if (!is_anonymous_file(options_.data)) return;
    const fs::path copy = directory.display_path() / kLogCopyFile;
    options_.data_columns =
        copy_used_columns(LogConfig(resolve_config(options_)),
                          task_.env_factory ? &task_.log.log->spec : nullptr, copy);
    options_.data = fs::absolute(copy).lexically_normal();
    write_run_config(directory, options_);
  }

  void check_initial_weights() const {
    if (options_.init_from.empty()) return;
    const SavedPolicy initial_policy = open_policy(options_.init_from);
    if (const int64_t history = initial_policy.metadata().options.history;
        history != options_.history) {
      throw InputError(
          fmt::format("init_from: {} was trained with history {}, but this run has history {}",
                      options_.init_from, history, options_.history));
    }
    initial_policy.copy_to(*make_q_function(Backend{}, resolve_network(options_), spec_), options_);
  }

  // Only the root rank passes `directory`. Other ranks checkpoint into subdirectories of it.
  Results execute(const fs::path& path, std::optional<RunDirectory> directory,
                  std::span<const Setting> overrides = {}) {
    hooks_.communicator->barrier();  // All ranks must read config.toml before it is rewritten.
    record_code_trust(options_);
    if (options_.seeds > 1) {
      const RunDirectory* const locked = directory ? &*directory : nullptr;
      if (locked == nullptr) return run_seeds(path, nullptr, overrides);
      return locked->call_with_path_in_errors(
          [&] { return run_seeds(locked->path(), locked, overrides); });
    }
    const bool is_root = directory.has_value();
    if (!directory) directory.emplace(path / fmt::format("rank-{}", hooks_.communicator->rank()));
    const RunResult result = run_single_seed(options_, *directory, task_, hooks_, worker_cpus_);
    return {.folder = is_root ? result.run_directory : path,
            .runs = {result},
            .report_path = result.report_path};
  }

  void check_run_lengths(const fs::path& directory) const {
    for (int64_t i = 0; options_.seeds > 1 && i < options_.seeds; ++i) {
      const auto summary = read_summary(get_seed_directory(directory, options_.seed + i));
      check_length(options_, summary.value("steps", int64_t{0}),
                   summary.value("episodes", int64_t{0}));
    }
  }

 private:
  Task create_task(const Options& options, const WarningCallback& warn) const {
    const Config config = resolve_config(options);
    if (const TaskKind* kind = find_task_kind(config.env.name)) {
      return kind->open(config, warn, trained_spec_ ? &*trained_spec_ : nullptr,
                        load_task_baseline(options, hooks_.trust));
    }
    std::vector<std::string> names;
    for (const TaskKind* kind : list_task_kinds()) names.push_back(kind->info().name);
    return apply_task_options(env_factory_
                                  ? env_factory_
                                  : find_environment(config.env, worker_cpus_, /*render=*/false,
                                                     hooks_.stop_signal, names),
                              options, /*is_callers=*/env_factory_ != nullptr, hooks_.trust);
  }

  // Returns the environment's spec. A new run adopts the environment's own baseline.
  Spec check_task_environment(bool is_new_run) try {
    const bool needs_baseline = get_baseline_kind(options_) != BaselineKind::none;
    const bool adopts_baseline = is_new_run && options_.baseline.empty();
    CheckedEnvironment checked;
    run_with_watchdog(resolve_config(options_).env, hooks_.stop_signal, [&] {
      checked = check_environment(task_.env_factory, needs_baseline || adopts_baseline);
    });
    if (needs_baseline && !checked.has_baseline)
      throw InputError("baseline is env, but the environment has no baseline_action");
    if (adopts_baseline && checked.has_baseline) options_.baseline = kEnvBaselineName;
    return checked.spec;
  } catch (const EnvironmentHang& hang) {
    throw InputError(fmt::format("in the check before training: {}", hang.what()));
  }

  void check_warmup() const {
    if (!options_.episodes || spec_.time_limit == 0) return;
    if (options_.warmup / spec_.time_limit < *options_.episodes + options_.envs - 1) return;
    throw InputError(
        fmt::format("warmup ({}) must be shorter than the run ({} episodes of at most {} steps), "
                    "or nothing is learned",
                    options_.warmup, *options_.episodes, spec_.time_limit));
  }

  RunResult run_seed(int64_t seed, const fs::path& parent, std::span<const Setting> overrides,
                     const Hooks& hooks) const {
    const RunDirectory directory(get_seed_directory(parent, seed));
    Options options = options_;
    if (fs::exists(directory.path() / kConfigFile)) {
      options = directory.call_with_path_in_errors(
          [&] { return apply_resume_overrides(read_run_config(directory.path()), overrides); });
      // Use the parent config's values, which passed the trust check and path resolution.
      for (const auto member : {&Options::env, &Options::env_kwargs, &Options::env_wrappers,
                                &Options::env_module, &Options::python, &Options::baseline}) {
        options.*member = options_.*member;
      }
      for (const OptionRow* row : get_data_file_rows()) row->copy_value(options_, options);
      options.loaded_torso = options_.loaded_torso;
    }
    options.seed = seed;
    options.seeds = 1;
    options.threads = std::min<int64_t>(options.threads, 1);
    // A task may depend on the seed and is recreated, but a data file is read only once.
    const Task task = get_data_file(options).empty() ? create_task(options, {}) : task_;
    return run_single_seed(options, directory, task, hooks, worker_cpus_, /*is_multi_seed=*/true);
  }

  // Throws the first failure once all seeds finish. `locked` is null off the root rank.
  Results run_seeds(const fs::path& directory, const RunDirectory* locked,
                    std::span<const Setting> overrides) {
    Communicator& ranks = *hooks_.communicator;
    Results results{.is_multi_seed = true};
    const auto to_display_text = [&](const std::string& text) {
      return locked != nullptr ? locked->replace_fd_paths(text) : text;
    };
    std::mutex mutex;
    std::once_flag config_written;
    const auto report_progress = [&](Progress progress) {
      // Deferred until a seed has passed validation, since an InputError must write nothing.
      if (locked != nullptr) std::call_once(config_written, write_run_config, *locked, options_);
      progress.seed_count = (options_.seeds - ranks.rank() + ranks.size() - 1) / ranks.size();
      progress.run_directory = to_display_text(progress.run_directory);
      const std::scoped_lock lock(mutex);
      if (hooks_.on_progress) hooks_.on_progress(progress);
    };
    const auto warn = [&](const std::string& text) {
      const std::scoped_lock lock(mutex);
      hooks_.on_warning(to_display_text(text));
    };
    const Hooks hooks{report_progress, warn, hooks_.stop_signal};
    std::string first_error;
    bool all_input_errors = true;
    std::atomic<int64_t> next_seed = options_.seed + ranks.rank();
    const auto run_worker = [&] {
      while (!hooks.is_stop_requested()) {
        const int64_t seed = next_seed.fetch_add(ranks.size());
        if (seed >= options_.seed + options_.seeds) return;
        try {
          RunResult result = run_seed(seed, directory, overrides, hooks);
          const std::scoped_lock lock(mutex);
          result.run_directory = to_display_text(result.run_directory);
          results.runs.push_back(std::move(result));
        } catch (const std::exception& error) {
          const std::scoped_lock lock(mutex);
          if (first_error.empty()) first_error = fmt::format("seed {}: {}", seed, error.what());
          all_input_errors &= dynamic_cast<const InputError*>(&error) != nullptr;
        }
      }
    };
    std::vector<std::thread> threads(worker_count_);
    for (std::thread& thread : threads) thread = std::thread(run_worker);
    for (std::thread& thread : threads) thread.join();
    if (!first_error.empty() && all_input_errors && results.runs.empty() && ranks.size() == 1)
      throw InputError(first_error);

    std::ranges::sort(results.runs, {}, &RunResult::seed);
    ranks.barrier();
    if (ranks.is_root()) {
      results.eval_return = write_multi_seed_summary(directory, options_);
      if (!results.runs.empty()) results.report_path = write_report_if_enabled(options_, directory);
    }
    results.folder = locked != nullptr ? locked->display_path() : directory;
    if (results.report_path) results.report_path = results.folder / kReportFile;
    ranks.barrier();
    if (!first_error.empty()) throw std::runtime_error(first_error);
    return results;
  }

  TorchThreadGuard thread_guard_;
  Options options_;
  Hooks hooks_;
  BatchMaker env_factory_;            // Supplied by the caller; may be null.
  std::optional<Spec> trained_spec_;  // See TaskKind::open.
  Task task_;
  Spec spec_;
  int worker_count_ = 1;  // Seeds that run concurrently.
  int worker_cpus_ = 1;
};

}  // namespace

bool can_use_cuda() {
  return has_cuda();
}

Results train(const Options& options, const Hooks& hooks) {
  return train(options, BatchMaker(), hooks);
}

Results train(const Options& options, const BatchMaker& env_factory, const Hooks& hooks) {
  Communicator& ranks = *hooks.communicator;
  Options effective = options;
  effective.loaded_torso.reset();
  effective.initial_length.reset();
  if (env_factory) effective.env = kCustomEnvName;
  check_options(effective);
  std::optional<Spec> pretrained_spec;
  if (!effective.init_from.empty()) {
    const Metadata pretrained = open_policy(effective.init_from).metadata();
    apply_selected_options(effective, pretrained.options);
    pretrained_spec = get_pretrained_spec(effective, pretrained);
  }
  check_options_take_effect(effective);
  effective = apply_rank_count(ranks, make_paths_absolute(effective));
  if (ranks.is_root()) RunDirectory::check_unused(options.out);
  TrainingJob job(effective, env_factory, hooks, pretrained_spec, /*is_new_run=*/true);
  job.check_initial_weights();
  ranks.barrier();
  std::optional<RunDirectory> directory;
  if (ranks.is_root()) {
    directory.emplace(RunDirectory::create(job.options().out, job.options().env));
    write_run_config(*directory, job.options());
    job.store_anonymous_log(*directory);
  }
  std::string path = directory ? directory->display_path() : "";
  ranks.broadcast(path);
  try {
    return job.execute(path, std::move(directory));
  } catch (const InputError& error) {
    throw std::runtime_error(error.what());  // InputError would imply that nothing was written.
  }
}

Results resume(const fs::path& run_directory, const std::vector<Setting>& overrides,
               const Hooks& hooks) {
  return resume(run_directory, overrides, BatchMaker(), hooks);
}

Results resume(const fs::path& run_directory, const std::vector<Setting>& overrides,
               const BatchMaker& env_factory, const Hooks& hooks) {
  const bool is_root = hooks.communicator->is_root();
  const WarningCallback warn = is_root ? hooks.on_warning : WarningCallback();
  const Options stored = read_run_config(run_directory);
  const Options resolved = resolve_moved_paths(stored, run_directory, warn);
  Options options = apply_resume_overrides(resolved, overrides);
  if (!env_factory) check_code_trust(stored, resolved, options, overrides, hooks.trust);
  if (has_user_torso(options)) check_torso_trust(read_torso_file(options.torso), hooks.trust);
  // A run that stopped at target_return could otherwise not be extended.
  const bool has_new_length = options.steps != stored.steps || options.episodes != stored.episodes;
  if (has_new_length && options.target_return == resolved.target_return &&
      read_summary(run_directory)["status"] == "reached_target") {
    options.target_return.reset();
    warn("this run has reached its target_return, and continues without one");
  }
  if (options.seeds == 1 && options.ranks != hooks.communicator->size()) {
    throw InputError(
        fmt::format("{} was shared among {} ranks, and must be resumed by as many, not by {}",
                    run_directory.string(), options.ranks, hooks.communicator->size()));
  }
  std::optional<RunDirectory> directory;
  if (is_root) directory.emplace(run_directory);
  TrainingJob job(options, env_factory, hooks, read_trained_spec(options, run_directory),
                  /*is_new_run=*/false);
  job.check_run_lengths(run_directory);
  return job.execute(run_directory, std::move(directory), overrides);
}

}  // namespace dqn
