#include "run/single_run.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/chrono.h>
#include <fmt/format.h>

#include "core/error.h"
#include "env/plugin/watchdog.h"
#include "eval/episode_format.h"
#include "eval/grid_map.h"
#include "replay/replay_buffer.h"
#include "report/health.h"
#include "report/snapshot/snapshots.h"
#include "run/best_policy_writer.h"
#include "run/config_file.h"
#include "run/final_score.h"
#include "run/progress_callback.h"
#include "run/report.h"
#include "run/saved_policy.h"
#include "run/summary.h"
#include "run/tasks.h"
#include "storage/checkpoint_callback.h"

namespace dqn {
namespace {

// Connects a trainer to its callbacks, and decides what is saved however training ends.
class SingleRun final : private Callback {
 public:
  SingleRun(const Options& options, const RunDirectory& directory, const Task& task,
            const Hooks& hooks, int cpu_count, bool is_multi_seed)
      : options_(options),
        directory_(directory),
        hooks_(hooks),
        warn_([&](const std::string& text) { hooks.on_warning(directory.replace_fd_paths(text)); }),
        writes_report_(!is_multi_seed),
        kind_(find_task_kind(options.env)),
        scoring_(task.scoring),
        is_root_(hooks.communicator->is_root()),
        trainer_(resolve_config(options, hooks.communicator->rank()), task, cpu_count,
                 *hooks.communicator),
        metadata_{options, trainer_.spec()},
        progress_(trainer_, log_, directory, is_root_ ? hooks.on_progress : nullptr),
        policy_writer_(is_root_ ? directory.path() : directory.path() / "..", metadata_, trainer_),
        checkpoints_(directory.path(), to_json(metadata_), trainer_, *hooks.communicator,
                     [&] { return hooks.is_stop_requested(); }) {
    trainer_.callbacks().add(log_);
    trainer_.callbacks().add(progress_);
    is_resumed_ = checkpoints_.restore(std::bind_front(restore_checkpoint, metadata_), warn_);
    if (!is_resumed_ && !options.init_from.empty()) {
      open_policy(options.init_from).copy_to(trainer_.agent().policy(), options);
      trainer_.agent().on_weights_loaded();
    }
    check_length(options, trainer_.steps(), trainer_.episodes());
    if (is_resumed_) policy_writer_.recover_policy(warn_);
    if (is_root_) open_files();
    trainer_.callbacks().add(checkpoints_);
  }

  RunResult run() try {
    train();
    return finish();
  } catch (const EnvironmentError& error) {
    return handle_environment_error(error);
  } catch (const std::exception& error) {
    save_after_failure("failed", /*is_learner_valid=*/false);
    throw std::runtime_error(error.what());  // files have been written, so it is no InputError
  }

  // For the watchdog's thread, while the run's own is blocked inside a plug-in.
  RunResult handle_hang(const EnvironmentHang& hang) {
    trainer_.online_loop()->environments().invalidate_env_state();
    return handle_environment_error(
        EnvironmentError(fmt::format("after step {}: {}", trainer_.steps(), hang.what())));
  }

 private:
  void open_files() {
    // A run that starts again would replace a trained policy with an untrained one.
    if (const auto policy = directory_.path() / kPolicyFile;
        !is_resumed_ && std::filesystem::exists(policy)) {
      const std::string backup =
          fmt::format("policy-{:%Y%m%d-%H%M%S}.pt",
                      std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
      std::filesystem::rename(policy, directory_.path() / backup);
      warn_(fmt::format("{} has no checkpoint, so it starts again; its policy is kept as {}",
                        directory_.display_path().string(), backup));
    }
    write_run_config(directory_, options_);
    // These describe a policy that may now be replaced.
    if (!trainer_.is_finished()) {
      auto names = kind_ != nullptr ? kind_->info().result_files : std::vector<std::string>();
      names.insert(names.end(), {kFinalEpisodesFile, kExplanationFile});
      for (const std::string& name : names) std::filesystem::remove(directory_.path() / name);
    }
    log_.open(directory_.path(), options_.tensorboard, warn_);
    trainer_.callbacks().add(policy_writer_);
    trainer_.callbacks().add(*this);
    if (options_.report) trainer_.callbacks().add(snapshots_.emplace(directory_.path(), trainer_));
  }

  void after_periodic_checkpoint() override { write_summary(make_result("running")); }

  void train() {
    progress_.start_clock();
    progress_.on_timer();
    if (!trainer_.is_finished() && is_root_) write_summary(make_result("running"));
    if (OnlineLoop* const loop = trainer_.online_loop()) {
      loop->evaluation_runner().set_progress_callback(
          std::bind_front(&SingleRun::on_evaluation_step, this));
      if (is_resumed_ && !trainer_.is_finished() && !loop->environments().is_state_complete()) {
        warn_(
            "the environment's state was not saved, so the episodes in flight count as truncated");
        loop->restart_episodes();
      }
    }
    trainer_.run();
    log_.flush();
    progress_.on_timer();
  }

  void on_evaluation_step(std::string_view stream, int64_t episodes, int64_t steps) {
    constexpr auto kMessageInterval = std::chrono::seconds(5);  // shows that it is no hang
    if (hooks_.is_stop_requested()) throw EvaluationInterrupted();
    const auto now = std::chrono::steady_clock::now();
    if (steps == 0) next_message_time_ = now + kMessageInterval;
    if (now < next_message_time_) return;
    next_message_time_ = now + kMessageInterval;
    warn_(fmt::format("{}: {} episodes and {} steps so far", stream, episodes, steps));
  }

  RunResult finish() {
    const double train_seconds = progress_.get_seconds();
    if (is_root_) policy_writer_.save_policy();
    // Before the last evaluation, which a longer run would not have made at this step.
    checkpoints_.save();
    PeriodicEvaluator& evaluator = trainer_.periodic_evaluator();
    HealthMetrics::ReturnDifference over_last;
    const bool is_complete =
        trainer_.is_finished() && trainer_.evaluate_last_weights() &&
        (!is_root_ || run_interruptibly([&] { over_last = evaluator.select_final_policy(); }));
    RunResult result = make_result(!is_complete                     ? "stopped"
                                   : evaluator.has_reached_target() ? "reached_target"
                                                                    : "finished");
    result.train_seconds = train_seconds;
    if (!is_root_) return result;
    policy_writer_.save_policy();
    log_.flush();
    std::optional<HealthMetrics> metrics;
    nlohmann::ordered_json explanation;
    const auto evaluate = [&] {
      metrics = evaluate_final_policy(trainer_, scoring_.get(), warn_, result, explanation);
      if (result.final_episodes)
        replace_derived_file(directory_.path() / kFinalEpisodesFile,
                             format_episodes_csv(*result.final_episodes));
      if (!explanation.is_null())
        replace_derived_file(directory_.path() / kExplanationFile, dump_explanation(explanation));
    };
    if (is_complete && options_.final_episodes != 0 && !run_interruptibly(evaluate))
      result.status = "stopped";
    if (metrics) metrics->over_last = over_last;
    if (GridMap::is_applicable(trainer_.config())) {
      const GridMap map(trainer_.get_best_policy(), trainer_.get_best_config());
      result.grid = {map.compute_path_length(), map.compute_max_error(), map.format_text()};
    }
    write_summary(result, metrics);  // the health checks may fail on a damaged log
    if (result.status != "stopped") {
      result.warnings = report::collect_warnings(
          {directory_.path(), kind_, trainer_.get_best_config(), make_summary(result, metrics)});
    }
    if (!result.warnings.empty()) write_summary(result, metrics);
    // A stop request does not cut short the report's episode on a built-in task, which is quick.
    if (trainer_.online_loop() != nullptr && !trainer_.config().evaluation.has_step_budget)
      trainer_.online_loop()->evaluation_runner().set_progress_callback({});
    if (snapshots_ && !run_interruptibly([&] {
          snapshots_->record_policy(hooks_.is_stop_requested() ? 0 : train_seconds,
                                    result.final_episodes, list_importances(explanation));
        }))
      snapshots_->write();
    if (writes_report_) result.report_path = write_report_if_enabled(options_, directory_.path());
    return result;
  }

  // Saves the run, and throws `error` unless the run was being stopped.
  RunResult handle_environment_error(const EnvironmentError& error) {
    // A signal to the whole job reaches the environment's own processes too.
    const bool is_stopped = hooks_.is_stop_requested() && hooks_.communicator->size() == 1;
    const RunResult result =
        save_after_failure(is_stopped ? "stopped" : "failed", /*is_learner_valid=*/true);
    if (!is_stopped) throw EnvironmentError(error);
    warn_(error.what());
    return result;
  }

  // Saves whatever can be saved, in order of importance.
  RunResult save_after_failure(const char* status, bool is_learner_valid) {
    const auto try_save = [&](bool reports_error, const auto& save) {
      try {
        if (is_root_) save();
      } catch (const std::exception& error) {
        if (reports_error) warn_(error.what());
      }
    };
    if (trainer_.periodic_evaluator().get_best() != nullptr || trainer_.updates() > 0)
      try_save(is_learner_valid, [&] { policy_writer_.save_policy(); });
    // A checkpoint is collective, and the other ranks have not failed.
    if (is_learner_valid && hooks_.communicator->size() == 1)
      try_save(true, [&] { checkpoints_.save(); });
    RunResult result = make_result(status);
    try_save(false, [&] { write_summary(result); });
    try_save(false, [&] {
      log_.flush();
      if (snapshots_) snapshots_->write();
      if (writes_report_) result.report_path = write_report_if_enabled(options_, directory_.path());
    });
    return result;
  }

  RunResult make_result(const char* status) {
    return {.run_directory = directory_.path(),
            .seed = options_.seed,
            .status = status,
            .steps = trainer_.steps(),
            .updates = trainer_.updates(),
            .episodes = trainer_.episodes(),
            .train_seconds = progress_.get_seconds(),
            .checkpoint_seconds = checkpoints_.seconds_spent(),
            .policy_step = trainer_.periodic_evaluator().get_policy_step(),
            .recent_return = log_.compute_recent_return(),
            .horizon = trainer_.schedules().get_horizon(),
            .selected_options = get_selected_options()};
  }

  RunResult::SelectedOptions get_selected_options() {
    const Options& options = policy_writer_.get_selected_options();
    RunResult::SelectedOptions selected{get_gamma(options), options.head, options.n_step,
                                        trainer_.config().count_members() > 1};
    if (!options_.capacity) selected.capacity = options.capacity;
    if (options.n_step || !has_n_step_returns(options)) return selected;
    const Candidate* const best = trainer_.periodic_evaluator().get_best();
    const ReplayBuffer* const replay = trainer_.agent().replay();
    if (best != nullptr && best->n_step > 0) {
      selected.n_step = best->n_step;
    } else if (replay != nullptr) {
      selected.n_step = replay->get_n_step();
    }
    return selected;
  }

  const Options& options_;
  const RunDirectory& directory_;
  const Hooks& hooks_;
  WarningCallback warn_;
  bool writes_report_;
  const TaskKind* kind_;                    // may be null
  std::shared_ptr<const Scoring> scoring_;  // may be null
  bool is_root_;
  bool is_resumed_ = false;
  Trainer trainer_;
  Metadata metadata_;
  RunLog log_;
  ProgressCallback progress_;
  BestPolicyWriter policy_writer_;
  CheckpointCallback checkpoints_;
  std::optional<SnapshotRecorder> snapshots_;
  std::chrono::steady_clock::time_point next_message_time_;
};

}  // namespace

// The last step of a batch may overshoot by less than its size.
void check_length(const Options& options, int64_t steps, int64_t episodes) {
  const int64_t completed = options.steps ? steps : episodes;
  const int64_t length = options.steps.value_or(options.episodes.value_or(0));
  if (completed < length + options.envs) return;
  throw InputError(
      fmt::format("{0} ({1}) is the run's whole length, and it has already done {2} {0}",
                  options.steps ? "steps" : "episodes", length, completed));
}

RunResult run_single_seed(const Options& options, const RunDirectory& directory, const Task& task,
                          const Hooks& hooks, int cpu_count, bool is_multi_seed) {
  RunResult result;
  SingleRun* active_run = nullptr;
  directory.call_with_path_in_errors([&] {
    try {
      run_with_watchdog(resolve_config(options).env, hooks.stop_signal, [&] {
        SingleRun run(options, directory, task, hooks, cpu_count, is_multi_seed);
        active_run = &run;
        const absl::Cleanup clear_active_run = [&] { active_run = nullptr; };
        result = run.run();
      });
    } catch (const EnvironmentHang& hang) {
      if (active_run != nullptr) result = active_run->handle_hang(hang);
      // A plug-in that hangs only as it is destroyed leaves the result complete.
      if (result.status.empty()) throw;
    }
  });
  result.run_directory = directory.display_path();
  if (result.report_path) result.report_path = result.run_directory / kReportFile;
  return result;
}

}  // namespace dqn
