// Exposes trainer internals to the Python tests.
//   probe values CONFIG POLICY < observations: trains, saves, and prints the in-memory Q-values.
//   probe play CONFIG < actions: steps the environments and prints each result.
//   probe train < lines of "PRESET FLAGS...": trains each, and prints "trained" or "refused".
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <iterator>

#include "core/error.h"
#include "core/files.h"
#include "env/check.h"
#include "env/registry.h"
#include "run/metadata.h"
#include "run/presets.h"
#include "run/run.h"
#include "support/test_doubles.h"
#include "train/trainer.h"

namespace dqn::test {
namespace {

void print_values(const std::string& config_path, const std::string& policy_path) {
  const Options options = load_options(config_path);
  Trainer trainer(resolve_config(options), find_environment(resolve_config(options).env), 1);
  trainer.run();
  replace_file(policy_path, to_torchscript(trainer.get_best_policy(), {options, trainer.spec()}));

  const std::vector<float> input_values(std::istream_iterator<float>(std::cin), {});
  const Tensor observations = make_observation_tensor(
      trainer.spec(), std::ssize(input_values) / trainer.spec().observation_size());
  const Tensor flat_observations = make_host_tensor(observations.sizes());
  std::ranges::copy(input_values, data(flat_observations));
  observations.copy_(flat_observations);
  const Tensor values = trainer.get_best_policy().compute_q_values(observations, nullptr);
  fmt::print("{}\n", std::span(data(values), values.numel()));
}

std::vector<float> read_observation(const Spec& spec, const Observations& observations,
                                    int64_t env) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(observations.bytes(env));
  const auto* floats = reinterpret_cast<const float*>(bytes);
  if (spec.type == ObservationType::uint8) return {bytes, bytes + spec.observation_size()};
  return {floats, floats + spec.observation_size()};
}

// Prints one JSON line per environment and step. `state` is empty except for the control tasks.
void play_actions(const std::string& config_path) {
  const Options options = load_options(config_path);
  const BatchMaker make_batch = find_environment(resolve_config(options).env, 2);
  const Spec spec = check_environment(make_batch).spec;
  EnvRunner runner(make_batch(options.envs), options.seed);
  const auto print_step = [&](const Step& step) {
    for (int64_t env = 0; env < options.envs; ++env) {
      const Observations& observations = step.has_ended(env) ? step.last : runner.observations();
      const auto state = StateSnapshot(runner).get_blocks()["env.0.state"];
      const Outcome& outcome = step.outcomes[env];
      fmt::print(
          R"({{"outcome": [{}, {}, {}], "shown": {}, "mask": {}, "next": {}, "next_mask": {}, "state": {}}})"
          "\n",
          outcome.reward, outcome.terminated, outcome.truncated,
          read_observation(spec, observations, env),
          std::span(observations.mask(env), spec.mask_size()),
          read_observation(spec, runner.observations(), env),
          std::span(runner.observations().mask(env), spec.mask_size()),
          std::span(reinterpret_cast<const double*>(state.data()), state.size() / sizeof(double)));
    }
    static_cast<void>(std::fflush(stdout));
  };
  print_step(Step(spec, options.envs));
  for (std::vector<int64_t> actions(options.envs); std::ranges::all_of(
           actions, [](int64_t& action) { return static_cast<bool>(std::cin >> action); });) {
    print_step(runner.step(actions));
  }
}

void train_each_line() {
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string> arguments = split(line, ' ');
    std::vector<Setting> settings;
    for (size_t i = 1; i < arguments.size(); i += 2) {
      settings.push_back({arguments[i].substr(2), arguments.at(i + 1)});
      std::ranges::replace(settings.back().name, '-', '_');
    }
    try {
      train(preset(arguments.front(), settings));
      fmt::print("trained\n");
    } catch (const InputError&) {
      fmt::print("refused\n");
    }
  }
}

}  // namespace
}  // namespace dqn::test

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  if (arguments.at(1) == "values") dqn::test::print_values(arguments.at(2), arguments.at(3));
  if (arguments.at(1) == "train") dqn::test::train_each_line();
  if (arguments.at(1) == "play") dqn::test::play_actions(arguments.at(2));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
