#include "run/policy_session.h"

#include "core/machine.h"
#include "env/frame_stack.h"
#include "env/history.h"
#include "env/plugin/watchdog.h"
#include "env/registry.h"
#include "run/baseline.h"
#include "run/tasks.h"
#include "train/resources.h"

namespace dqn {
namespace {

std::unique_ptr<Batch> make_session_batch(const SavedPolicy& saved, const Options& options,
                                          const EvalRequest& request) {
  const Config config = resolve_config(options);
  const bool should_render = static_cast<bool>(request.on_render);
  BatchMaker make_batch = request.make;
  if (const TaskKind* task = find_task_kind(options.env))
    make_batch = task->make_test_episodes({config, has_data_file_setting(request.settings)});
  if (!make_batch) make_batch = find_environment(config.env, count_usable_cpus(), should_render);
  make_batch = apply_task_options(make_batch, options, request.make != nullptr, request.trust);
  const int64_t env_count = should_render || request.episode_seed
                                ? 1
                                : std::min(config.env.evaluation_count, request.episodes);
  // The step index keeps the scale of training, even if this environment has another time limit.
  make_batch = add_history(stack_frames(make_batch, options.frame_stack), options.history,
                           saved.metadata().spec.history.max_step_index);
  return make_batch(std::max<int64_t>(env_count, 1));
}

}  // namespace

void PolicySession::open(const std::filesystem::path& run, const EvalRequest& request,
                         const std::function<void(PolicySession&)>& use) {
  SavedPolicy saved = open_trusted_policy(run, request.trust);
  saved.override_risk(request.settings);
  std::vector<Setting> settings = request.settings;
  if (request.make) settings.push_back({"env", kCustomEnvName});
  const Options options = resolve_evaluation_options(run, saved, settings, request.trust);
  const TorchThreadGuard thread_guard;
  run_with_watchdog(resolve_config(options).env, nullptr, [&] {
    PolicySession session(saved, options, request);
    use(session);
  });
}

PolicySession::PolicySession(const SavedPolicy& saved, const Options& options,
                             const EvalRequest& request)
    : request_(request),
      config_(resolve_config(options)),
      thread_pool_(choose_thread_count(config_, saved.metadata().spec, count_usable_cpus())),
      backend_(make_backend(config_.compute, thread_pool_)),
      evaluator_(backend_, make_session_batch(saved, options, request)),
      policy_(load_policy_for_env(saved, backend_, options, evaluator_.spec())) {}

EvaluationResult PolicySession::run_episodes(QFunction& policy, Evaluator::Request episodes,
                                             std::string_view stream_name) {
  int64_t episode_count = 0;
  episodes.episode_count = request_.episode_seed ? 1 : request_.episodes;
  episodes.seed = Random(request_.seed, stream_name).next_bits();
  episodes.episode_seed = request_.episode_seed;
  episodes.time_limit = config_.evaluation.time_limit.value_or(Evaluator::kDefaultTimeLimit);
  episodes.before_step = [&, callback = episodes.before_step](const EnvRunner& runner) {
    thread_pool_.record_iterations(1);
    if (request_.on_progress) request_.on_progress(episode_count, evaluator_.step_count());
    if (callback) callback(runner);
  };
  episodes.after_episode = [&, callback = episodes.after_episode](const Episode& episode) {
    ++episode_count;
    if (callback) callback(episode);
  };
  EvaluationResult result = evaluator_.run_episodes(policy, episodes);
  result.metric_names = config_.env.metrics;
  return result;
}

}  // namespace dqn
