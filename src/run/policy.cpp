#include "run/policy.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/files.h"
#include "core/machine.h"
#include "env/frame_stack.h"
#include "env/registry.h"
#include "env/watchdog.h"
#include "eval/evaluator.h"
#include "export/c_header.h"
#include "offline/log_writer.h"
#include "offline/table_scores.h"
#include "run/saved_policy.h"
#include "run/summary.h"
#include "run/tasks.h"
#include "storage/run_folder.h"
#include "train/resources.h"

namespace dqn {

namespace fs = std::filesystem;

namespace {

// A run's policy.pt, and those that a restart has kept, are that run's only copies.
bool is_policy_of_a_run(const fs::path& file) {
  const std::string name = file.filename();
  return (name == kPolicyFile || (name.starts_with("policy-") && fs::exists(file))) &&
         fs::exists(fs::absolute(file).parent_path() / kConfigFile);
}

// An export is named after its task, and so may be the task's own header or the user's own model.
void check_replaceable(const fs::path& file) try {
  if (!fs::is_regular_file(file) || fs::file_size(file) == 0) return;
  if (file.extension() == ".pt") {
    const SavedPolicy readable(file);
  } else if (!is_c_header(read_file(file, std::numeric_limits<uint64_t>::max()))) {
    throw InputError("it is another header");
  }
} catch (const InputError&) {
  throw InputError(fmt::format(
      "out: {} exists, and is no policy that dqn wrote; choose another name, or remove it",
      file.string()));
}

std::vector<double> play_saved_policy(const SavedPolicy& saved, const Options& options,
                                      const EvalRequest& request) {
  const Config config = resolve_config(options);
  Team team(threads_for(config, saved.metadata().spec, usable_cpus()));
  const Backend backend = backend_for(config.compute, team);
  const bool render = static_cast<bool>(request.on_picture);
  BatchMaker make = request.make;
  if (const TaskKind* kind = find_task_kind(options.env))
    make = kind->make_test_episodes({config, names_data(request.settings)});
  if (!make) make = find_environment(config.env, usable_cpus(), render);
  const int64_t copies = render ? 1 : std::min(config.env.evaluation_count, request.episodes);
  Evaluator evaluator(backend, stacked(make, options.frame_stack)(std::max<int64_t>(copies, 1)));
  const std::unique_ptr<QFunction> policy = policy_for(saved, backend, options, evaluator.spec());
  std::optional<LogWriter> log;
  if (!request.record.empty()) log.emplace(request.record, evaluator.spec(), options.frame_stack);
  int64_t episodes = 0;
  std::vector<double> returns = evaluator.play(
      *policy,
      {.episodes = request.episodes,
       .seed = Random(request.seed, "eval command").bits(),
       .time_limit = options.eval_time_limit.value_or(Evaluator::kUsualTimeLimit),
       .before_step =
           [&](const Rollout& rollout) {
             team.end_rounds(1);
             if (log) log->note(rollout.observations(), rollout.size());
             if (request.on_progress) request.on_progress(episodes, evaluator.steps());
             if (render) request.on_picture(rollout.render());
           },
       .after_step =
           [&](const Actor& /*actor*/, std::span<const int64_t> actions, const Step& step) {
             if (log) log->add(actions, step);
             return true;
           },
       .after_episode =
           [&](const Episode& episode) {
             if (log) log->end_episode(episode.env);
             ++episodes;
           }});
  if (log) log->finish();
  return returns;
}

}  // namespace

std::vector<double> evaluate(const fs::path& run, const EvalRequest& request) {
  SavedPolicy saved = policy_to_run(run, request.trust);
  saved.take_risk(request.settings);
  std::vector<Setting> settings = request.settings;
  if (request.make) settings.push_back({"env", kCallersEnvironment});
  const Options options = options_elsewhere(run, saved, settings, request.trust);
  std::vector<double> returns;
  const TorchThreadGuard thread_guard;
  run_with_watchdog(resolve_config(options).env, nullptr,
                    [&] { returns = play_saved_policy(saved, options, request); });
  return returns;
}

void act(const fs::path& run, const fs::path& table, const EvalRequest& request,
         const std::function<void(const std::string&)>& write, const Notice& notice) {
  SavedPolicy saved = policy_to_run(run, request.trust);
  saved.take_risk(request.settings);
  Options options = saved.metadata().options;
  for (const OptionRow& row : option_rows()) {
    if (row.rule.describes_data) row.copy(Options(), options);
  }
  dqn::apply(options, request.settings);
  options.data = table;
  options.precision = "fp32";
  options.device = "cpu";
  const Config config = resolve_config(options);
  const TorchThreadGuard thread_guard;
  Team team;
  score_table(*saved.load(backend_for(config.compute, team)),
              LogSchema::from_policy(saved.metadata().spec, LogConfig(resolve_config(get_training_options(run, saved)))),
              LogConfig(config), write, notice);
}

std::optional<OwnEvaluation> evaluate_by_task(const fs::path& run, const EvalRequest& request,
                                              const Notice& notice) {
  SavedPolicy saved = policy_to_run(run, request.trust);
  saved.take_risk(request.settings);
  std::vector<Setting> settings = request.settings;
  const auto given = [&](const char* name) {
    return std::ranges::find(settings, name, &Setting::name);
  };
  // Any policy can be evaluated on a log.
  if (given("data") != settings.end() && given("env") == settings.end())
    settings.push_back({"env", "data"});
  if (find_task_kind(given("env") != settings.end() ? given("env")->value
                                               : saved.metadata().options.env) == nullptr)
    return std::nullopt;
  const Options options = options_elsewhere(run, saved, settings, request.trust, notice);
  const TaskKind* kind = find_task_kind(options.env);
  if (kind == nullptr) return std::nullopt;
  const Config config = resolve_config(options);
  const TorchThreadGuard thread_guard;
  Team team;
  const Backend backend = backend_for(config.compute, team);
  const auto load = [&](const Spec& spec) {
    check_fits(saved, options, spec);
    return saved.load(backend);
  };
  const bool on_own_data =
      std::ranges::count(saved.metadata().shared().withheld, kind->info().data_option) > 0;
  const Config trained_with = resolve_config(get_training_options(run, saved));
  auto [text, json] =
      kind->evaluate({config, names_data(request.settings), notice},
                     {load, backend, trained_with, saved.metadata().spec,
                      read_summary(fs::is_directory(run) ? run : run.parent_path()), on_own_data});
  return OwnEvaluation{std::move(text), std::move(json)};
}

void export_policy(const fs::path& run, const fs::path& file, bool trust,
                   const std::vector<Setting>& settings) {
  if (file.extension() != ".pt" && file.extension() != ".h") {
    throw InputError(
        fmt::format("out: {} must end in .pt for TorchScript or .h for C; for ONNX, run "
                    "scripts/onnx (installed as dqn-onnx) on policy.pt",
                    file.string()));
  }
  SavedPolicy saved = policy_to_run(run, trust);
  check_replaceable(file);
  // Writing a run's own policy again only brings its format up to date.
  std::error_code missing;
  const bool rewrites = settings.empty() && fs::equivalent(file, saved.file(), missing);
  if (file.extension() == ".pt" && is_policy_of_a_run(file) && !rewrites) {
    throw InputError(fmt::format(
        "out: {} is the policy of a run, which an export may not replace; choose another name",
        file.string()));
  }
  saved.take_risk(settings);
  const auto policy = saved.load(Backend{});
  const std::string bytes =
      file.extension() == ".h"
          ? to_c_header(*policy, resolve_network(saved.metadata().options), saved.metadata().spec, file.stem().string())
          : to_torchscript(*policy, saved.metadata(), rewrites ? saved.choice() : "");
  if (file.has_parent_path()) fs::create_directories(file.parent_path());
  replace_file(file, bytes);
}

}  // namespace dqn
