#include "env/registry.h"

#include <fmt/format.h>

#include <map>

#include "core/error.h"
#include "core/text.h"
#include "env/builtin/classic_control.h"
#include "env/builtin/grid.h"
#include "env/builtin/synthetic.h"
#include "env/builtin/toys.h"
#include "env/gymnasium/gym.h"
#include "env/gymnasium/python_caller.h"
#include "env/plugin/plugin_loader.h"

namespace dqn {
namespace {

template <class Env, class... Arguments>
EnvironmentMaker make_factory(const Arguments&... arguments) {
  return [=] { return std::make_unique<Env>(arguments...); };
}

}  // namespace

BatchMaker find_environment(const EnvConfig& config, int cpu_count, bool render,
                            const std::atomic<int>* stop_signal,
                            std::vector<std::string> other_names) {
  if (const size_t end = (config.name + ":").find(".py:"); end != std::string::npos) {
    const size_t start = config.name.find_last_of("/:", end) + 1;
    throw InputError(fmt::format(
        "env: specify a Python task by module and ID, as in gym:{}:MyTask-v0. The module must call "
        "gymnasium.register, and be in the working directory or on the PYTHONPATH",
        config.name.substr(start, end - start)));
  }
  if (config.kind == EnvKind::gymnasium || (config.kind == EnvKind::callers && get_python_caller()))
    return make_gym_factory(config, {config.timeout, stop_signal}, cpu_count, render);
  if (config.kind == EnvKind::plugin) return in_series(load_plugin(config));
  if (config.kind == EnvKind::callers) {
    throw InputError(
        "env: this run's environment is defined by the program that trained it, "
        "which must supply it again");
  }

  const std::map<std::string, EnvironmentMaker> factories{
      {"acrobot", make_factory<Acrobot>()},
      {"cartpole", make_factory<CartPole>()},
      {"catch", make_factory<Catch>()},
      {"grid", make_factory<Grid>(config.grid_size, config.grid_continuous)},
      {"mountaincar", make_factory<MountainCar>()},
      {"synthetic", make_factory<Synthetic>(config.synthetic_inputs, config.synthetic_actions,
                                            config.synthetic_side)},
      {"tmaze", make_factory<TMaze>()},
  };
  for (const auto& [name, make_env] : factories) {
    other_names.push_back(name);
    if (name == config.name) return in_series(make_env);
  }
  if (config.name.find("-v") != std::string::npos) {
    throw InputError(
        fmt::format("unknown env {0:?}; for the Gymnasium task, write gym:{0}", config.name));
  }
  throw InputError(format_unknown_name("env", config.name, other_names));
}

}  // namespace dqn
