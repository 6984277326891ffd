// Tests PQN's lambda-returns and minibatches against precomputed values.
#include <map>

#include "algorithms/pqn_rollouts.h"
#include "env/env_runner.h"
#include "replay/lambda_returns.h"
#include "run/presets.h"
#include "support/tensors.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

// Environment 0 terminates and environment 1 is truncated after three steps. Step t has reward t.
// Observations: 0, 1, 2, (3), 100, 101 and 1000, 1001, 1002, (1003), 1100, 1101.
EnvRunner make_two_env_runner() {
  int env_count = 0;
  return {in_series([&] {
            const bool is_first = env_count++ == 0;
            return std::make_unique<CountingEnv>(3, is_first, is_first ? 0 : 1000);
          })(2),
          0};
}

// The maximum Q-value is the observation, plus the episode's earlier ones if `is_recurrent`.
class IdentityQFunction final : public QFunction {
 public:
  explicit IdentityQFunction(bool is_recurrent) : is_recurrent_(is_recurrent) {}

  Tensor compute_normalized_values(const Tensor& observations, Random* /*noise*/,
                                   RecurrentState* recurrent_state) override {
    Tensor max_q = observations.clone();
    if (is_recurrent_) recurrent_state->state = max_q.add_(recurrent_state->state);
    return max_q.add(make_float_tensor({-7, 0, -9}))
        .sub(value_normalization().offset)
        .div(value_normalization().scale);
  }
  [[nodiscard]] int64_t state_size() const override { return is_recurrent_ ? 1 : 0; }
  [[nodiscard]] std::vector<NamedTensor> get_named_tensors() const override { return {}; }

 private:
  bool is_recurrent_;
};

// Runs five steps per environment. Returns `batch_count` batches of targets, keyed by observation.
std::multimap<float, double> collect_pqn_targets(const std::string& overrides, double epsilon,
                                                 int batch_count) {
  const Options options = override_options(
      override_options(preset("pqn"), "envs=2 train_every=10 gamma=0.5 q_lambda=0.25"), overrides);
  EnvRunner env_runner = make_two_env_runner();
  ReplayBuffer buffer(env_runner.spec(), resolve_config(options).replay);
  IdentityQFunction network(resolve_network(options).state_size > 0);
  network.set_value_normalization({.offset = 8, .scale = 4});
  const Config config = resolve_config(options);
  PqnRollouts rollouts({{}, config, env_runner.spec()}, buffer, network);
  Actor actor({}, env_runner.spec(), 2);
  actor.reset(network);
  buffer.start(env_runner.observations());
  for (int i = 0; i < 5; ++i) {
    const auto actions = actor.select_epsilon_greedy(network, env_runner.observations(), {epsilon});
    rollouts.record_next_values(actor);
    const Step& step = env_runner.step(actions);
    buffer.add(actions, step, data(actor.input_states()));
    rollouts.record_step();
    actor.reset(step);
  }
  std::multimap<float, double> targets;
  for (const Transitions& batch = rollouts.batch(); batch_count-- > 0;) {
    rollouts.sample(0);
    for (int64_t i = 0; i < batch.reward.numel(); ++i) {
      if (!batch.weight.defined() || data(batch.weight)[i] > 0)
        targets.emplace(data(batch.observation)[i],
                        network.value_normalization().denormalize(data(batch.reward)[i]));
    }
  }
  return targets;
}

// One lambda-return backup with gamma = 0.5 and lambda = 0.25.
double compute_lambda_backup(double reward, double next_value, double next_return) {
  return reward + 0.5 * (0.75 * next_value + 0.25 * next_return);
}

void check_targets(const std::multimap<float, double>& actual,
                   const std::map<float, double>& expected, size_t epoch_count) {
  CHECK(actual.size() == epoch_count * expected.size());
  for (const auto& [observation, target] : actual) {
    CAPTURE(observation);
    CHECK(actual.count(observation) == epoch_count);
    CHECK(target == doctest::Approx(expected.at(observation)));
  }
}

}  // namespace

TEST_CASE("lambda-returns stop at a termination, and bootstrap at a truncation") {
  EnvRunner env_runner = make_two_env_runner();
  RingBuffer ring(env_runner.spec(), {.env_count = 2, .capacity = 10});
  ring.start(env_runner.observations());
  const std::vector<int64_t> actions{0, 0};
  for (int i = 0; i < 5; ++i) ring.add(actions, env_runner.step(actions));
  // The environments are interleaved. The 9999 follows a termination and must not be read.
  const std::vector<double> next_values{8, 8, 16, 16, 9999, 40, 4, 4, 12, 12};
  const auto compute_returns = [&](double lambda) {
    std::vector<double> returns(10);
    compute_lambda_returns(ring, next_values, /*gamma=*/0.5, lambda, returns);
    return returns;
  };
  CHECK(compute_returns(0) == std::vector<double>{5, 5, 10, 10, 3, 23, 3, 3, 8, 8});
  CHECK(compute_returns(1) == std::vector<double>{2.75, 7.75, 3.5, 13.5, 3, 23, 5, 5, 8, 8});
  CHECK(compute_returns(0.5) ==
        std::vector<double>{4.6875, 5.9375, 6.75, 11.75, 3, 23, 4, 4, 8, 8});
}

TEST_CASE("PQN samples each transition once per epoch, and bootstraps at truncations") {
  std::map<float, double> expected{
      {2, 3}, {1002, 3 + 0.5 * 1003}, {101, 2 + 0.5 * 102}, {1101, 2 + 0.5 * 1102}};
  for (const int observation : {1, 0, 1001, 1000, 100, 1100})
    expected[observation] =
        compute_lambda_backup(observation % 100 + 1, observation + 1, expected.at(observation + 1));
  // The actor's maximum Q-value is used if it was computed, regardless of the selected action.
  for (const double epsilon : {0.0, 0.9, 1.0})
    check_targets(collect_pqn_targets("batch_size=5", epsilon, 6), expected, 3);
}

TEST_CASE("recurrent PQN bootstraps from the recurrent state at the end of the episode") {
  std::map<float, double> expected{{2, 3},
                                   {1002, 3 + 0.5 * (1000 + 1001 + 1002 + 1003)},
                                   {101, 2 + 0.5 * (100 + 101 + 102)},
                                   {1101, 2 + 0.5 * (1100 + 1101 + 1102)}};
  for (const auto& [observation, next_value] :
       {std::pair{1, 3}, {0, 1}, {1001, 3003}, {1000, 2001}, {100, 201}, {1100, 2201}})
    expected[observation] =
        compute_lambda_backup(observation % 100 + 1, next_value, expected.at(observation + 1));
  const std::string sequence_overrides = "recurrent=gru memory_size=1 burn_in=0 batch_size=2";
  check_targets(collect_pqn_targets(sequence_overrides + " sequence_length=6", 0.5, 2), expected,
                2);
  check_targets(collect_pqn_targets(sequence_overrides + " sequence_length=1", 0.5, 5), expected,
                1);
}

}  // namespace dqn::test
