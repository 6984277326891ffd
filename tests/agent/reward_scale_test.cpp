// Tests reward-scale invariance, and value estimates under noisy and skewed rewards.
#include <ATen/core/grad_mode.h>

#include <cmath>

#include "net/network.h"
#include "net/scaled_hyperparameters.h"
#include "replay/statistics.h"
#include "support/tensors.h"
#include "support/test_doubles.h"
#include "support/variants.h"
#include "train/trainer.h"

namespace dqn::test {
namespace {

using RewardFunction = std::function<double(int64_t action, Random& rng)>;

// One step with two actions. The observation is uniform noise, or 0 if `zero_observation`.
class TwoArmedBandit final : public Environment {
 public:
  TwoArmedBandit(RewardFunction reward_function, bool zero_observation)
      : reward_function_(std::move(reward_function)), zero_observation_(zero_observation) {}

  [[nodiscard]] Spec spec() const override { return {.shape = {1}, .actions = 2}; }
  void reset(uint64_t seed, Observation out) override {
    rng_ = Random(seed, "bet");
    out.values()[0] = zero_observation_ ? 0 : static_cast<float>(rng_.uniform());
  }
  Outcome step(int64_t action, Observation out) override {
    out.values()[0] = 0;
    return {.reward = reward_function_(action, rng_), .terminated = true};
  }

 private:
  RewardFunction reward_function_;
  bool zero_observation_;
  Random rng_{0, "bet"};
};

// A walk on [-5, 5]. The reward grows with the position and has noise and a rare large loss; if
// `terminates`, it is 0 at first. All instances append their actions to `actions`.
class LineWalkEnv final : public Environment {
 public:
  LineWalkEnv(double scale, double offset, bool terminates, std::vector<int64_t>& actions)
      : scale_(scale), offset_(offset), terminates_(terminates), actions_(actions) {}

  [[nodiscard]] Spec spec() const override {
    return {.shape = {1}, .actions = 3, .time_limit = 20};
  }
  void reset(uint64_t seed, Observation out) override {
    rng_ = Random(seed, "slope");
    out.values()[0] = position_ = 0;
  }
  Outcome step(int64_t action, Observation out) override {
    actions_.push_back(action);
    out.values()[0] = position_ =
        std::clamp(position_ + static_cast<float>(action - 1), -5.0F, 5.0F);
    const double base_reward =
        position_ / 3 + rng_.normal() - (rng_.uniform_int(200) == 0 ? 50 : 0);
    return {.reward = offset_ + (terminates_ && actions_.size() < 150 ? 0 : scale_ * base_reward),
            .terminated = terminates_ && position_ == -5};
  }

 private:
  double scale_;
  double offset_;
  bool terminates_;
  std::vector<int64_t>& actions_;
  float position_ = 0;
  Random rng_{0, "slope"};
};

std::unique_ptr<Trainer> train_to_completion(const std::string& overrides,
                                             const EnvironmentMaker& make_env) {
  auto trainer = std::make_unique<Trainer>(resolve_config(override_options({}, overrides)),
                                           in_series(make_env), 1);
  trainer->run();
  return trainer;
}

std::vector<double> compute_q_values(Trainer& trainer, const std::vector<float>& observations) {
  const at::NoGradGuard no_grad;
  return to_vector(trainer.get_best_policy().compute_q_values(
      make_float_tensor(observations, {-1, 1}), nullptr));
}

// The atom outputs of action 0 for the observation 0.
Tensor compute_atom_outputs(Trainer& trainer) {
  const at::NoGradGuard no_grad;
  auto& network = dynamic_cast<Network&>(trainer.get_best_policy());
  return network.forward(make_float_tensor({0}, {1, 1}), nullptr)
      .narrow(1, 0, network.head().atom_count())
      .clone();
}

constexpr std::array kHeads{"head=scalar", "head=categorical", "head=quantile"};

}  // namespace

TEST_CASE("multiplying the rewards by 1,024 or 1/1,024 changes no action of a run") {
  std::vector<std::string> configurations = make_variants(8, 5);
  for (const char* extra_overrides :
       {"recurrent=gru memory_size=8 batch_size=8 train_every=16", "gamma=1", "optimizer=rmsprop",
        "optimizer=sgd", "loss=squared"}) {
    configurations.emplace_back(extra_overrides);
  }
  for (const std::string& variant : configurations) {
    CAPTURE(variant);
    const auto run_training = [&](double scale) {
      std::vector<int64_t> actions;
      const auto trainer = train_to_completion(
          variant + " v_min=auto v_max=auto steps=3000 eval_every=500 hidden=24,24",
          [&] { return std::make_unique<LineWalkEnv>(scale, 0, true, actions); });
      std::vector<double> values = compute_q_values(*trainer, {-2, 3});
      for (double& value : values) value /= scale;
      return std::pair(actions, values);
    };
    const auto baseline = run_training(1);
    CHECK(baseline.first.size() > 6000);  // Includes the evaluation's actions.
    CHECK(run_training(1024) == baseline);
    CHECK(run_training(1 / 1024.0) == baseline);
  }
}

TEST_CASE("a constant reward offset shifts the Q-values by its discounted sum, not the policy") {
  for (const std::string head : kHeads) {
    CAPTURE(head);
    const auto run_training = [&](double offset) {
      std::vector<int64_t> actions;
      const auto trainer = train_to_completion(
          head + " steps=20000 gamma=0.9 atoms=21 eval_every=0",
          [&] { return std::make_unique<LineWalkEnv>(1, offset, false, actions); });
      return compute_q_values(*trainer, {0});
    };
    const std::vector<double> baseline = run_training(0);
    const std::vector<double> shifted_values = run_training(-10'000);
    CHECK(std::ranges::max_element(shifted_values) - shifted_values.begin() == 2);
    CHECK(std::abs(shifted_values[2] + 100'000 - baseline[2]) < 1);
  }
}

TEST_CASE("each head estimates the mean of a rare large reward, also with a constant observation") {
  const RewardFunction rare_gain = [](int64_t action, Random& rng) {
    return action == 0 ? 100 : rng.uniform_int(10) == 0 ? 2000 : 0;
  };
  const RewardFunction rare_loss = [](int64_t action, Random& rng) {
    return action == 0 ? -300 : rng.uniform_int(100) == 0 ? -100'000 : 0;
  };
  const auto check_q_values = [](const std::string& overrides,
                                 const RewardFunction& reward_function, bool zero_observation,
                                 std::array<double, 2> expected) {
    CAPTURE(overrides);
    const auto trainer = train_to_completion(overrides + " seed=100", [&] {
      return std::make_unique<TwoArmedBandit>(reward_function, zero_observation);
    });
    const std::vector<double> values =
        compute_q_values(*trainer, {0, zero_observation ? 0 : 0.5F, zero_observation ? 0 : 1.0F});
    for (size_t i = 0; i < values.size(); ++i)
      CHECK(std::abs(values[i] / expected.at(i % 2) - 1) < 0.15);
  };
  for (const std::string head : kHeads) {
    check_q_values(head + " steps=40000", rare_gain, false, {100, 200});
    check_q_values(head + " steps=40000", rare_gain, true, {100, 200});
    // About 5,000 losses, which determine the Q-value at each observation to a few percent.
    check_q_values(head + " steps=1e6 capacity=1e6 epsilon_end=1 train_every=40 eval_every=0",
                   rare_loss, false, {-300, -1000});

    // A default run has about 250 losses, which determine only the mean over observations.
    CAPTURE(head);
    const auto trainer = train_to_completion(
        head + " seed=100", [&] { return std::make_unique<TwoArmedBandit>(rare_loss, false); });
    std::vector<float> observations(21);
    std::ranges::generate(observations, [i = 0.0F]() mutable { return i++ / 20; });
    const Tensor values = trainer->get_best_policy().compute_q_values(
        make_float_tensor(observations, {-1, 1}), nullptr);
    CHECK(values.argmax(1).eq(0).all().item<bool>());
    CHECK(values.mean(0).div(make_float_tensor({-300, -1000})).sub(1).abs().max().item<double>() <
          0.15);
  }
}

TEST_CASE("IQN estimates both the mean and the tail of a rare loss") {
  // Both actions have mean -0.4. The loss of action 1 is rarer than any resolvable level.
  const RewardFunction rare_loss = [](int64_t action, Random& rng) {
    return action == 0 ? (rng.uniform_int(50) == 0 ? -20 : 0)
                       : (rng.uniform_int(250) == 0 ? -100 : 0);
  };
  const std::string head = "head=implicit hidden=32,32 ";
  const auto trainer =
      train_to_completion(head + "steps=60000 epsilon_end=1 eval_every=0 train_every=8",
                          [&] { return std::make_unique<TwoArmedBandit>(rare_loss, true); });
  for (const double value : compute_q_values(*trainer, {0})) CHECK(std::abs(value + 0.4) < 0.12);
  const auto risk_averse_policy = make_q_function(
      Backend{}, resolve_network(override_options({}, head + "risk=0.02")), trainer->spec());
  risk_averse_policy->copy_from(trainer->get_best_policy());
  const std::vector<double> tail_values =
      to_vector(risk_averse_policy->compute_q_values(make_float_tensor({0}, {1, 1}), nullptr));
  CHECK(std::abs(tail_values[0] + 20) < 4);
  CHECK(tail_values[1] < -4.5);  // The mean of the lowest quantile band is -6.4.
}

TEST_CASE("an action's Q-value is not biased by the exploratory actions that follow it") {
  // Action 0 terminates with reward 0.7. Action 1 leads to rewards 1 or -5, so its value is 0.99.
  struct TwoStageEnv final : Environment {
    [[nodiscard]] Spec spec() const override { return {.shape = {1}, .actions = 2}; }
    void reset(uint64_t /*seed*/, Observation out) override { out.values()[0] = stage = 0; }
    Outcome step(int64_t action, Observation out) override {
      const bool is_second_stage = std::exchange(stage, 1) == 1;
      out.values()[0] = stage;
      return {.reward = is_second_stage ? 1 - 6.0 * static_cast<double>(action)
                        : action == 0   ? 0.7
                                        : 0,
              .terminated = is_second_stage || action == 0};
    }
    float stage = 0;
  };
  const auto trainer =
      train_to_completion("steps=20000", [] { return std::make_unique<TwoStageEnv>(); });
  CHECK(compute_q_values(*trainer, {0})[1] == doctest::Approx(0.99).epsilon(0.02));
}

TEST_CASE("learned quantiles and atoms match an exponential distribution") {
  constexpr double kMean = 5000;
  const auto make_env = [] {
    return std::make_unique<TwoArmedBandit>(
        [](int64_t, Random& rng) { return -kMean * std::log(1 - rng.uniform()); }, true);
  };
  const auto quantile_trainer =
      train_to_completion("head=quantile atoms=20 steps=60000 epsilon_end=1", make_env);
  const std::vector<double> learned_quantiles = to_vector(compute_atom_outputs(*quantile_trainer));
  for (size_t i = 0; i < learned_quantiles.size(); ++i) {
    const double level =
        1 - std::exp(-quantile_trainer->get_best_policy().value_normalization().denormalize(
                         learned_quantiles[i]) /
                     kMean);
    CHECK(std::abs(level - (static_cast<double>(i) + 0.5) / 20) < 0.02);
  }

  const auto categorical_trainer =
      train_to_completion("head=categorical atoms=101 steps=60000 epsilon_end=1", make_env);
  const std::vector<double> probabilities =
      to_vector(compute_atom_outputs(*categorical_trainer).softmax(1));
  double cumulative_probability = 0;
  for (size_t i = 0; i < probabilities.size(); ++i) {
    const double bin_edge =
        categorical_trainer->get_best_policy().value_normalization().denormalize(
            (static_cast<double>(i) + 0.5) / 50 - 1);
    CHECK(std::abs((cumulative_probability += probabilities[i]) -
                   std::max(1 - std::exp(-bin_edge / kMean), 0.0)) < 0.03);
  }
  for (Trainer* trainer : {quantile_trainer.get(), categorical_trainer.get()})
    CHECK(compute_q_values(*trainer, {0})[0] == doctest::Approx(kMean).epsilon(0.03));
}

TEST_CASE("the categorical support extends to values beyond every observed return") {
  // Episodes are truncated after five steps. The reward is 1000 from the fourth step on.
  struct DelayedRewardEnv final : Environment {
    [[nodiscard]] Spec spec() const override {
      return {.shape = {1}, .actions = 1, .time_limit = 5};
    }
    void reset(uint64_t /*seed*/, Observation out) override { out.values()[0] = state_index = 0; }
    Outcome step(int64_t /*action*/, Observation out) override {
      const double reward = state_index == 3 ? 1000 : 0;
      out.values()[0] = state_index = std::min(state_index + 1, 3.0F);
      return {.reward = reward};
    }
    float state_index = 0;
  };
  const auto trainer = train_to_completion("head=categorical gamma=0.9 steps=40000 eval_every=0",
                                           [] { return std::make_unique<DelayedRewardEnv>(); });
  CHECK(compute_q_values(*trainer, {3})[0] == doctest::Approx(10'000).epsilon(0.05));
}

TEST_CASE("user-given thresholds are interpreted in reward units") {
  const RewardStatistics reward_statistics{
      .reward_scale = 500, .return_range = 100'000, .output_scale = 500};
  const ScaledHyperparameters hyperparameters(
      resolve_config(
          override_options({},
                           "huber_delta=10 quantile_delta=50 munchausen_temperature=5 clip_norm=3"))
          .learner.thresholds,
      reward_statistics);
  CHECK(hyperparameters.huber_delta == doctest::Approx(0.02));
  CHECK(hyperparameters.quantile_delta == doctest::Approx(0.1));
  CHECK(hyperparameters.temperature == doctest::Approx(0.01));
  CHECK(hyperparameters.clip_norm == 3);
  CHECK(ScaledHyperparameters({}, reward_statistics).huber_delta == 256);

  const auto make_env = [] {
    return std::make_unique<TwoArmedBandit>(
        [](int64_t, Random& rng) { return rng.uniform_int(10) == 0 ? 2000 : 0; }, true);
  };
  const auto learn_value = [&](const std::string& overrides) {
    return compute_q_values(
        *train_to_completion(overrides + " steps=30000 epsilon_end=1 eval_every=0", make_env),
        {0})[0];
  };
  // Nine errors of size Q balance one error clipped to 450, so Q = 50.
  CHECK(learn_value("huber_delta=450") == doctest::Approx(50).epsilon(0.15));
  CHECK(learn_value("head=categorical v_min=0 v_max=1000") == doctest::Approx(100).epsilon(0.15));
  CHECK(learn_value("head=categorical v_max=1000") == doctest::Approx(100).epsilon(0.15));
}

TEST_CASE("rescaling the value normalization preserves the Q-values") {
  for (const std::string head : kHeads) {
    for (const std::string architecture : {" dueling=false", " dueling=true noisy=true"}) {
      CAPTURE(head + architecture);
      const auto network =
          make_network(Backend{}, resolve_network(override_options({}, head + architecture)),
                       {.shape = {3}, .actions = 4});
      Random rng(1, "unit");
      network->initialize(rng);
      network->set_value_normalization({.offset = 30, .scale = 10});
      const Tensor inputs = make_normal_tensor({5, 3}, rng);
      const Tensor previous_values = network->compute_q_values(inputs, nullptr);
      network->rescale({.offset = 25, .scale = 16});
      CHECK(compute_relative_error(network->compute_q_values(inputs, nullptr), previous_values) <
            (head == "head=categorical" ? 0.03 : 1e-5));
    }
  }
}

TEST_CASE("replay's return statistics and normalized rewards match precomputed values") {
  // Two terminating episodes with rewards 1, 2, 3.
  EnvRunner env_runner(in_series([] { return std::make_unique<CountingEnv>(3, true); })(1), 0);
  RingBuffer ring(env_runner.spec(), {.capacity = 6});
  ring.start(env_runner.observations());
  for (const std::array<int64_t, 1> action{}; ring.size() < 6;)
    ring.add(action, env_runner.step(action));

  const ReturnStatistics return_statistics(ring, 0.5, Communicator::single_process());
  CHECK(return_statistics.mean_value == 3);  // 6 / (0.5 + 0.5 + 1)
  CHECK(return_statistics.td_error_stddev == doctest::Approx(std::sqrt(0.5 / 3)));
  CHECK(return_statistics.return_range.low == 2.75);
  CHECK(return_statistics.return_range.high == 3.5);

  const ReturnRule rule{.gamma = 0.5, .reward_factor = 0.5, .value_offset = 2};  // Q = 4 + 2 q
  // Next Q = 10 normalizes to 3, and the target 1 + 0.5 * 2 + 0.25 * 10 normalizes to 0.25.
  const RingBuffer::NStepReturn nonterminal_window = ring.compute_n_step_return(0, 2, rule);
  CHECK(nonterminal_window.reward + nonterminal_window.discount * 3 == 0.25);
  CHECK(ring.compute_n_step_return(2, 2, rule).reward == -0.5);
}

}  // namespace dqn::test
