#include <doctest/doctest.h>

#include <limits>

#include "env/builtin/grid.h"
#include "env/env_runner.h"
#include "env/registry.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

std::vector<float> read_observation(const Observations& observations, int64_t element_count,
                                    int64_t env = 0) {
  const auto* values = reinterpret_cast<const float*>(observations.bytes(env));
  return {values, values + element_count};
}

const Step& step_all_envs(EnvRunner& runner, int64_t action) {
  return runner.step(std::vector(runner.size(), action));
}

// Calls `inject_fault` in its third step.
class FaultyEnvironment final : public Environment {
 public:
  explicit FaultyEnvironment(std::function<void(Outcome&, Observation)> inject_fault)
      : inject_fault_(std::move(inject_fault)) {}

  [[nodiscard]] Spec spec() const override { return {.shape = {2}, .actions = 2, .masked = true}; }
  void reset(uint64_t /*seed*/, Observation out) override { out.mask[0] = 7; }
  Outcome step(int64_t /*action*/, Observation out) override {
    Outcome outcome;
    if (++step_count_ == 3) inject_fault_(outcome, out);
    return outcome;
  }

 private:
  std::function<void(Outcome&, Observation)> inject_fault_;
  int step_count_ = 0;
};

void run_with_fault(const std::function<void(Outcome&, Observation)>& inject_fault) {
  EnvRunner runner(in_series([&] { return std::make_unique<FaultyEnvironment>(inject_fault); })(1),
                   0);
  for (int step = 0; step < 3; ++step) step_all_envs(runner, 0);
}

}  // namespace

TEST_CASE("the grid clamps moves at its edges, penalizes each step, and terminates at the goal") {
  EnvRunner runner(find_environment(make_default_config().env)(1), 0);
  CHECK(read_observation(step_all_envs(runner, 0).next, 2) == std::vector<float>{0, 0});
  CHECK(read_observation(step_all_envs(runner, 2).next, 2) == std::vector<float>{0, 0});
  CHECK(read_observation(step_all_envs(runner, 1).next, 2) == std::vector<float>{1.0F / 3, 0});
  for (const int action : {1, 1, 1, 3, 3})
    CHECK(step_all_envs(runner, action).outcomes[0].reward == -0.01);
  CHECK(runner.render() == ". . . .\n. . . .\n. . . .\n. . A G\n");
  const Step& step = step_all_envs(runner, 3);
  CHECK(step.outcomes[0].terminated);
  CHECK(!step.outcomes[0].truncated);
  CHECK(read_observation(step.last, 2) == std::vector<float>{1, 1});
  CHECK(read_observation(step.next, 2) == std::vector<float>{0, 0});
  CHECK(runner.ended_episodes()[0].total_reward == doctest::Approx(0.92));
  CHECK(runner.ended_episodes()[0].length == 9);
}

TEST_CASE("the time limit truncates and does not terminate") {
  EnvRunner runner(find_environment(make_default_config().env)(1), 0);
  for (int step = 1; step < 100; ++step) CHECK(!step_all_envs(runner, 3).has_ended(0));
  const Outcome outcome = step_all_envs(runner, 3).outcomes[0];
  CHECK(outcome.truncated);
  CHECK(!outcome.terminated);
}

TEST_CASE("the grid's optimal values match the tutorial") {
  const std::vector<double> expected{1, 0.94, 0.883, 0.8288, 0.7774, 0.7285};
  for (int64_t steps_to_goal = 1; steps_to_goal <= 6; ++steps_to_goal) {
    CHECK(std::abs(Grid::compute_optimal_value(steps_to_goal, 0.95) - expected[steps_to_goal - 1]) <
          1e-4);
  }
}

TEST_CASE("each built-in task is deterministic given its seed, and can be restored") {
  for (const char* env_settings : {"grid_continuous=true", "env=cartpole", "env=acrobot",
                                   "env=mountaincar", "env=synthetic"}) {
    CAPTURE(env_settings);
    const BatchMaker make_batch =
        find_environment(resolve_config(override_options({}, env_settings)).env);
    const auto run_steps = [](EnvRunner& runner) {
      for (int step = 0; step < 601; ++step) step_all_envs(runner, step / 7 % 2);
      return StateSnapshot(runner).get_blocks("next.");
    };
    EnvRunner runner(make_batch(3), 5);
    EnvRunner same_seed_runner(make_batch(3), 5);
    EnvRunner other_seed_runner(make_batch(3), 6);
    const auto expected = run_steps(runner);
    CHECK(run_steps(same_seed_runner) == expected);
    CHECK(run_steps(other_seed_runner) != expected);
    CHECK(read_observation(runner.observations(), 2, 0) !=
          read_observation(runner.observations(), 2, 1));
    StateSnapshot(runner).restore(other_seed_runner);
    CHECK(run_steps(other_seed_runner) == run_steps(runner));
  }
}

TEST_CASE("an environment error reports its cause and step number") {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  CHECK_THROWS_WITH(run_with_fault([](Outcome& outcome, Observation) { outcome.reward = kNan; }),
                    "step 3: the environment gave a reward of nan");
  CHECK_THROWS_WITH(run_with_fault([](Outcome&, Observation out) { out.values()[1] = kNan; }),
                    "step 3: the environment gave an observation with nan at index 1");
  CHECK_THROWS_WITH(run_with_fault([](Outcome&, Observation out) { out.mask[0] = 0; }),
                    doctest::Contains("no legal action"));
  CHECK_THROWS_WITH(run_with_fault([](Outcome&, Observation) { throw std::logic_error("jam"); }),
                    "step 3: jam");
  CHECK_NOTHROW(run_with_fault([](Outcome& outcome, Observation out) {
    out.mask[0] = 0;
    outcome.terminated = true;
  }));
}

}  // namespace dqn::test
