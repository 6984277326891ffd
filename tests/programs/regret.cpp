// regret CONFIG EPISODES: trains, and rescores every evaluated policy on EPISODES fresh episodes.
// Prints one JSON object, which scripts/benchmarks/selection.py reads. A built-in task gets the
// evaluation budget of an external environment.
#include <iostream>
#include <nlohmann/json.hpp>

#include "env/choices.h"
#include "env/registry.h"
#include "eval/final_evaluation.h"
#include "run/presets.h"
#include "train/trainer.h"

namespace dqn::test {
namespace {

struct PolicyCollector final : Callback {
  PolicyCollector(const Options& options, Trainer& trainer) : options(options), trainer(trainer) {}

  using Callback::record;
  void record(const EvaluationRecord& evaluation) override {
    auto& policy = policies[evaluation.step];
    policy = make_q_function(trainer.backend(), resolve_network(options), trainer.spec());
    policy->copy_from(trainer.agent().evaluation_policy());
  }

  const Options& options;
  Trainer& trainer;
  std::map<int64_t, std::unique_ptr<QFunction>> policies;  // by step
};

nlohmann::json measure_regret(Options options, int64_t episode_count) {
  const BatchMaker make_batch = find_environment(resolve_config(options).env);
  if (!is_external_env(options.env)) options.env = kCustomEnvName;
  Trainer trainer(resolve_config(options), make_batch, 1);
  int64_t evaluation_steps = 0;
  int64_t previous_steps = 0;
  trainer.online_loop()->evaluation_runner().set_progress_callback(
      [&](std::string_view /*stream*/, int64_t /*episodes*/, int64_t steps) {
        evaluation_steps += steps == 0 ? 1 : steps - previous_steps;
        previous_steps = steps;
      });
  PolicyCollector collector(options, trainer);
  trainer.callbacks().add(collector);
  trainer.run();
  trainer.evaluate_last_weights();
  trainer.periodic_evaluator().select_final_policy();
  const FinalEvaluation assessment(trainer.get_best_policy(),
                                   trainer.online_loop()->evaluation_runner(), nullptr,
                                   trainer.config(), trainer.spec());
  nlohmann::json result{{"policy_step", trainer.periodic_evaluator().get_policy_step()},
                        {"training_steps", trainer.steps()},
                        {"evaluation_steps", evaluation_steps},
                        {"final_episodes", assessment.result.episodes.size()}};

  constexpr int64_t kEnvCount = 25;
  Evaluator evaluator(trainer.backend(), make_batch(kEnvCount));
  Evaluator::Request request{.episode_count = episode_count,
                             .seed = Random(options.seed, "rescoring").next_bits()};
  for (const auto& [step, policy] : collector.policies) {
    const int64_t initial_step_count = evaluator.step_count();
    const std::vector<double> returns = evaluator.run_episodes(*policy, request).list_returns();
    result["policies"].push_back({{"step", step},
                                  {"returns", returns},
                                  {"steps", evaluator.step_count() - initial_step_count}});
  }
  Random rng(options.seed, "random play");
  request.mask_policy = [&](const uint8_t* mask, std::span<int64_t> action) {
    sample_random_action(trainer.spec(), mask, rng, action);
  };
  result["random_return"] =
      compute_mean(evaluator.run_episodes(trainer.get_best_policy(), request).list_returns());
  return result;
}

}  // namespace
}  // namespace dqn::test

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  std::cout << dqn::test::measure_regret(dqn::load_options(arguments.at(1)),
                                         std::stoll(arguments.at(2)))
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
