#include "run/baseline.h"

#include <fmt/format.h>

#include "core/error.h"
#include "env/input_names.h"
#include "eval/policy_baseline.h"
#include "run/saved_policy.h"

namespace dqn {
namespace {

template <class Function>
auto call_with_baseline_in_errors(const Function& function) try {
  return function();
} catch (const InputError& error) {
  throw InputError(fmt::format("baseline: {}", error.what()));
}

std::shared_ptr<const SavedPolicy> open_baseline(const Options& options, bool trust) {
  if (!std::filesystem::exists(options.baseline)) {
    throw InputError(
        fmt::format("baseline: {} does not exist; give a run, a policy.pt, MODULE:FUNCTION or none",
                    options.baseline));
  }
  return call_with_baseline_in_errors([&] {
    return std::make_shared<const SavedPolicy>(open_trusted_policy(options.baseline, trust));
  });
}

}  // namespace

BatchMaker apply_task_options(BatchMaker make_batch, const Options& options, bool is_callers,
                              bool trust) {
  const EnvConfig config = resolve_config(options).env;
  const bool is_python =
      config.kind == EnvKind::gymnasium || (config.kind == EnvKind::callers && !is_callers);
  if (config.baseline_kind == BaselineKind::function && !is_python) {
    throw InputError(fmt::format(
        "baseline: a Python function needs a Gymnasium task, and env is {}; a C++ environment "
        "overrides baseline_action instead",
        config.name));
  }
  if (!config.metrics.empty() && !is_python)
    throw InputError("metrics names keys of info, which only a Gymnasium task has");
  make_batch = name_inputs(std::move(make_batch), config.input_names);
  if (config.baseline_kind != BaselineKind::policy) return make_batch;
  const std::shared_ptr<const SavedPolicy> saved = open_baseline(options, trust);
  Options policy_options = saved->metadata().options;
  policy_options.env = options.env;
  const auto load_policy = [saved, policy_options](const Backend& backend, const Spec& spec) {
    return call_with_baseline_in_errors(
        [&] { return load_policy_for_env(*saved, backend, policy_options, spec); });
  };
  return add_policy_baseline(std::move(make_batch), {policy_options.frame_stack,
                                                     saved->metadata().spec.history, load_policy});
}

std::optional<TaskKind::Baseline> load_task_baseline(const Options& options, bool trust) {
  if (get_baseline_kind(options) != BaselineKind::policy) return std::nullopt;
  const std::shared_ptr<const SavedPolicy> saved = open_baseline(options, trust);
  return TaskKind::Baseline{saved->load(Backend{}),
                            resolve_config(get_training_options(options.baseline, *saved)),
                            saved->metadata().spec};
}

}  // namespace dqn
