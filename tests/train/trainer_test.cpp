#include "train/trainer.h"

#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include <set>

#include "algorithms/registry.h"
#include "core/statistics.h"
#include "env/registry.h"
#include "run/presets.h"
#include "storage/checkpoint_scheduler.h"
#include "support/tensors.h"
#include "support/test_doubles.h"
#include "support/variants.h"

namespace dqn::test {
namespace {

struct TrainerFixture {
  explicit TrainerFixture(const std::string& overrides, const BatchMaker& env_factory = {},
                          int cpu_count = 1)
      : options(override_options(override_options(preset("grid"), "eval_every=0"), overrides)),
        trainer(resolve_config(options),
                env_factory ? env_factory : find_environment(resolve_config(options).env),
                cpu_count) {
    trainer.callbacks().add(records);
  }

  TrainerFixture& advance_to(int64_t target_step = std::numeric_limits<int64_t>::max()) {
    while (trainer.steps() < target_step && !trainer.is_finished()) trainer.step();
    return *this;
  }
  auto get_state(const std::string& prefix = "") {
    return StateSnapshot(trainer).get_blocks(prefix);
  }

  Options options;
  Trainer trainer;
  InMemoryRecorder records;
};

// Simulates out-of-process environments. Calls `record_state` as each step begins and ends.
class FakeAsyncVectorEnv final : public Batch {
 public:
  FakeAsyncVectorEnv(std::unique_ptr<Batch> inner, std::function<void()> record_state)
      : inner_(std::move(inner)), record_state_(std::move(record_state)) {}

  [[nodiscard]] const Spec& spec() const override { return inner_->spec(); }
  [[nodiscard]] int64_t size() const override { return inner_->size(); }
  void reset(uint64_t seed, Observations& out) override { inner_->reset(seed, out); }
  bool begin_step(std::span<const int64_t> /*actions*/) override {
    record_state_();
    return true;
  }
  void step(std::span<const int64_t> actions, Step& out) override {
    record_state_();
    inner_->step(actions, out);
  }

 private:
  std::unique_ptr<Batch> inner_;
  std::function<void()> record_state_;
};

// Actions are -2 to 2. In each step one is illegal and throws, and one has reward 1. The pixels of
// both are 255, so only the mask distinguishes them.
class MaskCheckingEnv final : public Environment {
 public:
  [[nodiscard]] Spec spec() const override {
    return {.shape = {1, 5},
            .actions = 5,
            .time_limit = 10,
            .type = ObservationType::uint8,
            .masked = true,
            .first_action = -2};
  }
  void reset(uint64_t seed, Observation out) override {
    rng_ = Random(seed, "guarded");
    sample_state(out);
  }
  Outcome step(int64_t action, Observation out) override {
    if (action < -2 || action > 2 || action + 2 == illegal_action_)
      throw std::logic_error("illegal action");
    const double reward = action + 2 == best_action_ ? 1 : 0;
    sample_state(out);
    return {.reward = reward};
  }

 private:
  void sample_state(Observation out) {
    illegal_action_ = rng_.uniform_int(5);
    best_action_ = (illegal_action_ + 1 + rng_.uniform_int(4)) % 5;
    for (int64_t i = 0; i < 5; ++i) {
      out.values<uint8_t>()[i] = i == best_action_ || i == illegal_action_ ? 255 : 0;
      out.mask[i] = i == illegal_action_ ? 0 : 1;
    }
  }

  Random rng_{0, "guarded"};
  int64_t illegal_action_ = 0;
  int64_t best_action_ = 0;
};

std::vector<double> evaluate_trainer_policy(Trainer& trainer, const Evaluator::Request& request) {
  return trainer.online_loop()
      ->evaluation_runner()
      .run_final_episodes(trainer.get_best_policy(), request)
      .list_returns();
}

}  // namespace

TEST_CASE("the grid preset updates once per step after the first batch, and decays epsilon") {
  TrainerFixture run("seed=1");
  run.advance_to();
  CHECK(run.trainer.updates() == run.trainer.steps() - 31);
  REQUIRE(run.records.episodes.size() == 400);
  for (const int episode : {0, 1, 100, 399}) {
    CHECK(run.records.episodes[episode].epsilon ==
          doctest::Approx(0.05 + 0.95 * std::exp(-episode / 100.0)));
  }
}

TEST_CASE("any ratio of updates to steps holds, for any number of environments") {
  CHECK(TrainerFixture("steps=1200 warmup=120 train_every=4").advance_to().trainer.updates() ==
        270);
  CHECK(
      TrainerFixture("steps=1200 warmup=120 train_every=4 envs=3").advance_to().trainer.updates() ==
      270);
  CHECK(TrainerFixture("steps=1200 warmup=120 train_every=4 envs=12")
            .advance_to()
            .trainer.updates() == 270);
  CHECK(TrainerFixture("steps=1200 warmup=120 train_every=3 gradient_steps=2 envs=8")
            .advance_to()
            .trainer.updates() == 720);
}

TEST_CASE("updates overlap with the steps of out-of-process environments") {
  std::vector<decltype(std::declval<TrainerFixture>().get_state())> weights;
  std::optional<TrainerFixture> run;
  const auto record_state = [&] { weights.push_back(run->get_state("online.")); };
  run.emplace("steps=100 frame_stack=2 batch_size=8 warmup=0 hidden=8 capacity=200",
              [&](int64_t size) {
                return std::make_unique<FakeAsyncVectorEnv>(
                    find_environment(resolve_config(preset("grid")).env)(size), record_state);
              });
  run->advance_to();
  REQUIRE(weights.size() == 200);
  // The first batch is complete after step 8, so the first update runs during step 9.
  for (size_t step = 1; step < 100; ++step) {
    CHECK(weights[2 * step] == weights[2 * step - 1]);
    CHECK((weights[2 * step + 1] != weights[2 * step]) == (step >= 8));
  }
}

TEST_CASE("warm-up selects random actions and runs no updates") {
  TrainerFixture run("steps=900 warmup=300 epsilon_start=0.1");
  CHECK(run.advance_to(299).trainer.schedules().get_epsilon() == 1);
  CHECK(run.advance_to(300).trainer.schedules().get_epsilon() <= 0.1);
  CHECK(run.trainer.updates() == 0);
}

TEST_CASE("target_every counts the run's steps, not the episode's") {
  TrainerFixture run("steps=1000 target_every=100");
  const auto weights_at_step_100 = run.advance_to(100).get_state("online.");
  CHECK(run.advance_to(199).get_state("target.") == weights_at_step_100);
  CHECK(run.get_state("online.") != weights_at_step_100);
  run.advance_to(200);
  CHECK(run.get_state("target.") == run.get_state("online."));
}

TEST_CASE("by default, noisy layers disable epsilon and Munchausen disables Double DQN") {
  const auto get_initial_epsilon = [](const Options& options) {
    return Trainer(resolve_config(options), find_environment(resolve_config(options).env), 1)
        .schedules()
        .get_epsilon();
  };
  CHECK(get_initial_epsilon({}) == 1);
  CHECK(get_initial_epsilon(override_options({}, "noisy=true")) == 0);
  CHECK(get_initial_epsilon(override_options({}, "noisy=true epsilon_start=0.5")) == 0.5);
  CHECK(get_initial_epsilon(override_options({}, "noisy=true epsilon_end=0.1")) == 0.1);
  CHECK(get_initial_epsilon(preset("acrobot", {{"noisy", "true"}})) == 0);
  CHECK(get_initial_epsilon(preset("acrobot", {{"epsilon_start", "0.5"}, {"noisy", "true"}})) ==
        0.5);
  CHECK(uses_double_dqn({}));
  CHECK_FALSE(uses_double_dqn(override_options({}, "munchausen=true")));
  CHECK_FALSE(uses_double_dqn(preset("rainbow", {{"munchausen", "true"}})));
  CHECK(uses_double_dqn(preset("default", {{"double", "true"}, {"munchausen", "true"}})));
}

TEST_CASE("the exported weights are a moving average of the online weights") {
  TrainerFixture run("steps=640 train_every=4 weight_average=0.5 hidden=");
  const auto get_bias = [&](QFunction& network) {
    return to_vector(network.get_named_tensors()[1].tensor)[0];
  };
  double expected = 0;
  for (int64_t step = 64; step <= 640; step += 64) {
    const double latest_bias = get_bias(run.advance_to(step).trainer.agent().policy());
    expected = std::lerp(expected, latest_bias, std::min(1.0, 128 / static_cast<double>(step)));
  }
  CHECK(get_bias(run.trainer.get_best_policy()) / expected == doctest::Approx(1));
  CHECK(get_bias(run.trainer.get_best_policy()) != get_bias(run.trainer.agent().policy()));
}

TEST_CASE("the learning rate follows its decay schedule") {
  TrainerFixture run("steps=400 lr_schedule=linear lr_end=0 lr_decay=0.5");
  const auto weights_at_step_150 = run.advance_to(150).get_state("online.");
  const auto weights_at_step_200 = run.advance_to(200).get_state("online.");
  CHECK(weights_at_step_200 != weights_at_step_150);
  CHECK(run.advance_to().get_state("online.") == weights_at_step_200);
}

TEST_CASE("equal seeds give equal weights, and different seeds different weights") {
  for (const std::string kernels : {"fused", "stock"}) {
    const std::string overrides = "env=cartpole steps=300 kernels=" + kernels;
    CHECK(TrainerFixture(overrides).advance_to().get_state("online.") ==
          TrainerFixture(overrides).advance_to().get_state("online."));
    CHECK(TrainerFixture(overrides).advance_to().get_state("online.") !=
          TrainerFixture(overrides + " seed=1").advance_to().get_state("online."));
  }
}

TEST_CASE("one and two threads give bit-identical weights") {
  for (const std::string overrides :
       {"hidden=64,64 noisy=true", "head=implicit double=true", "explorers=3",
        "env=catch conv_layer_norm=true steps=300", "hidden=120,84 batch_size=128",
        "hidden=200,200 batch_size=40 double=true dueling=true layer_norm=true"}) {
    const std::string common_overrides = "env=cartpole steps=1500 " + overrides;
    CHECK(
        TrainerFixture(common_overrides + " threads=2", {}, 2).advance_to().get_state("online.") ==
        TrainerFixture(common_overrides).advance_to().get_state("online."));
  }
}

TEST_CASE("evaluation never changes training") {
  const std::string common_overrides = "env=cartpole steps=2000 noisy=true";
  CHECK(TrainerFixture(common_overrides + " eval_every=100").advance_to().get_state("online.") ==
        TrainerFixture(common_overrides).advance_to().get_state("online."));
}

TEST_CASE("with one evaluation episode, the best-scoring policy is selected, the latest on ties") {
  for (const std::string task : {"env=cartpole lr=0.03 steps=4050", "steps=4050"}) {
    TrainerFixture run(task + " eval_every=200 eval_episodes=1");
    double best_score = -1e9;
    auto best_weights = run.get_state("online.");
    for (size_t record_count = 0; !run.trainer.is_finished();) {
      run.trainer.step();
      if (run.trainer.is_finished()) run.trainer.evaluate_last_weights();
      if (run.records.evaluations.size() == record_count) continue;
      if (const double score = run.records.evaluations[record_count++].mean_return;
          score >= best_score) {
        best_score = score;
        best_weights = run.get_state("online.");
      }
    }
    CHECK(run.records.evaluations.size() == 21);  // Includes the final weights' evaluation.
    CHECK(StateSnapshot(run.trainer.get_best_policy()).get_blocks() == best_weights);
  }
}

TEST_CASE("an environment that never ends is reset at multiples of the evaluation's time limit") {
  const auto list_lengths = [](int64_t natural_length, const std::string& overrides) {
    TrainerFixture run("hidden= train_every=100 " + overrides, in_series([=] {
                         return std::make_unique<CountingEnv>(natural_length, true);
                       }));
    std::vector<int64_t> lengths;
    for (const EpisodeRecord& episode : run.advance_to().records.episodes)
      lengths.push_back(episode.length);
    return lengths;
  };
  using Lengths = std::vector<int64_t>;
  CHECK(list_lengths(-1, "steps=7000") == Lengths{700, 500, 1000, 500, 2000, 500, 500, 500});
  CHECK(list_lengths(-1, "episodes=3 eval_time_limit=30") == Lengths{10'000, 30, 60});
  // A termination in the first episode prevents all resets; a later one is still reached.
  CHECK(list_lengths(1900, "steps=20000") == Lengths(10, 1900));
  CHECK(list_lengths(350, "steps=1400 eval_time_limit=100 horizon_steps=400") ==
        Lengths{100, 100, 200, 100, 350, 350});
}

TEST_CASE("each episode is recorded once, also around an evaluation on the same environment") {
  TrainerFixture run("env=custom steps=3000 eval_every=500",
                     in_series([] { return std::make_unique<CountingEnv>(6, true); }));
  CHECK(run.advance_to().records.evaluations.size() == 6);
  CHECK(run.records.episodes.size() == 500);
}

TEST_CASE("a run stops at its target return") {
  TrainerFixture run("steps=50000 eval_every=100 target_return=0.9");
  CHECK(run.advance_to().trainer.periodic_evaluator().has_reached_target());
  CHECK(run.trainer.steps() < 10000);
  CHECK(run.records.evaluations.back().mean_return >= 0.9);
}

TEST_CASE("evaluation is not biased toward short episodes") {
  int env_count = 0;
  const BatchMaker env_factory =
      in_series([&] { return std::make_unique<CountingEnv>(env_count++ == 0 ? 1 : 9, true); });
  Evaluator evaluator(Backend{}, env_factory(2));
  const auto policy = make_q_function(Backend{}, resolve_network({}), evaluator.spec());
  CHECK(evaluator.run_episodes(*policy, {.episode_count = 5}).list_returns() ==
        std::vector<double>{1, 45, 1, 45, 1});
  CHECK(evaluator.run_episodes(*policy, {.episode_count = 99, .step_budget = 21}).episodes.size() ==
        6);
}

TEST_CASE("batched episodes get the same Q-values as single ones, also after others have ended") {
  for (const std::string variant : {"recurrent=none", "recurrent=gru", "recurrent=lstm"}) {
    TrainerFixture run("env=cartpole steps=300 hidden=70,70 memory_size=9 " + variant);
    QFunction& policy = run.advance_to().trainer.get_best_policy();
    const Spec& spec = run.trainer.spec();
    constexpr int64_t kEnvCount = 21;
    std::vector<RecurrentState> recurrent_states(
        kEnvCount, {make_host_tensor({1, policy.state_size()}).zero_()});
    Frames observed_frames(spec, kEnvCount);
    std::set<int64_t> idle_counts;
    const auto check_q_values = [&](const Actor& actor, std::span<const int64_t> actions,
                                    const Step&) {
      const at::NoGradGuard no_grad;
      idle_counts.insert(std::ranges::count(actions, Batch::kIdle));
      for (int64_t env = 0; env < kEnvCount; ++env) {
        if (actions[env] == Batch::kIdle) continue;
        const Tensor expected_q = policy.compute_q_values(
            observed_frames.observations().narrow(0, env, 1), nullptr, &recurrent_states[env]);
        CHECK(actor.get_q_value(env, 1) == doctest::Approx(data(expected_q)[1]).epsilon(1e-4));
        CHECK(actor.get_q_value(env, actions[env]) >= actor.get_q_value(env, 1 - actions[env]));
      }
      return true;
    };
    Evaluator(run.trainer.backend(), find_environment(resolve_config(run.options).env)(kEnvCount))
        .run_episodes(policy, {.episode_count = kEnvCount,
                               .before_step =
                                   [&](const EnvRunner& env_runner) {
                                     observed_frames.copy_rows(0, env_runner.observations(), 0,
                                                               kEnvCount);
                                   },
                               .after_step = check_q_values});
    CHECK(idle_counts.size() > 2);
  }
}

TEST_CASE("the only evaluation of a short run takes about as many steps as the run") {
  struct StepCountingEnv final : Environment {
    explicit StepCountingEnv(int64_t& step_count) : step_count(step_count) {}
    [[nodiscard]] Spec spec() const override {
      return {.shape = {1}, .actions = 2, .time_limit = 5};
    }
    void reset(uint64_t /*seed*/, Observation out) override { out.values()[0] = 0; }
    Outcome step(int64_t /*action*/, Observation /*out*/) override {
      return {.reward = static_cast<double>(++step_count)};
    }
    int64_t& step_count;
  };
  int64_t step_count = 0;
  TrainerFixture run("steps=200 eval_every=10000 eval_episodes=0",
                     in_series([&] { return std::make_unique<StepCountingEnv>(step_count); }));
  run.advance_to().trainer.evaluate_last_weights();
  CHECK(step_count == 200 + 2 * 32 * 5);
}

TEST_CASE("a checkpoint is due after max(60 s, 100 times its expected duration)") {
  using namespace std::chrono_literals;
  const CheckpointScheduler::Clock::time_point start;
  const auto get_small_size = [] { return 1000; };
  const auto get_large_size = [] { return 1'000'000'000; };
  CheckpointScheduler scheduler(start);
  CHECK_FALSE(scheduler.is_due(start + 59s, get_small_size));
  CHECK(scheduler.is_due(start + 60s, get_small_size));
  scheduler.record_save(start + 60s, start + 61s, 500'000'000);
  CHECK_FALSE(scheduler.is_due(start + 260s, get_large_size));
  CHECK(scheduler.is_due(start + 261s, get_large_size));
  CHECK(scheduler.total_save_seconds() == 1);
}

TEST_CASE("masks apply in warm-up, exploration and evaluation, with images and offset actions") {
  for (const std::string variant :
       {"double=false", "munchausen=true noisy=true envs=4 epsilon_repeat=9", "explorers=4 envs=2",
        "agent=pqn capacity=auto n_step=auto envs=4 train_every=64 gradient_steps=32"}) {
    TrainerFixture run("steps=6000 warmup=200 gamma=0.5 eval_every=1000 " + variant,
                       in_series([] { return std::make_unique<MaskCheckingEnv>(); }));
    CHECK(compute_mean(evaluate_trainer_policy(run.advance_to().trainer, {.episode_count = 100})) ==
          10);
  }
}

TEST_CASE("a trainer restored from its visited state continues bit for bit") {
  std::vector<std::string> configurations = make_variants(10, 3);
  configurations.emplace_back("agent=tabular grid_continuous=true env=grid");
  configurations.emplace_back("head=implicit risk=0.5 dueling=true");
  configurations.emplace_back("explorers=3 envs=2 normalize=true target_every=50");
  configurations.emplace_back(
      "explorers=2 recurrent=gru memory_size=4 batch_size=4 replay=prioritized");
  const std::string pqn_overrides =
      "agent=pqn capacity=auto n_step=auto train_every=70 gradient_steps=3";
  for (const char* extra_overrides :
       {" envs=3", " recurrent=lstm memory_size=4 batch_size=4", kScaleInvariantOverrides})
    configurations.push_back(pqn_overrides + extra_overrides);
  for (const std::string& variant : make_variants(4, 6))
    configurations.push_back(variant + kScaleInvariantOverrides);
  for (const std::string& variant : configurations) {
    CAPTURE(variant);
    const std::string overrides =
        "env=cartpole hidden=16,16 capacity=200 steps=700 eval_every=150 eval_episodes=2 " +
        variant;
    TrainerFixture uninterrupted(overrides);
    TrainerFixture restored(overrides);
    StateSnapshot(uninterrupted.advance_to(130 + 10 * std::ssize(variant) % 400).trainer)
        .restore(restored.trainer);
    CHECK(restored.advance_to().get_state() == uninterrupted.advance_to().get_state());
  }
}

TEST_CASE("a diverging run throws an error that names the likely cause") {
  CHECK_THROWS_WITH(
      TrainerFixture("env=cartpole steps=5000 optimizer=sgd lr=10 clip_norm=0 loss=squared")
          .advance_to(),
      doctest::Contains("is not finite; the likely cause is a learning rate"));
}

TEST_CASE("tabular Q-learning matches precomputed values") {
  const Options options = override_options(preset("tabular"), "grid_size=2 gamma=0.9");
  const Config config = resolve_config(options);
  const Spec spec{.shape = {2}, .actions = 4};
  const auto agent = make_agent({Backend{}, config, spec});
  Step step(spec, 1);
  const auto apply_transition = [&](std::array<float, 2> observation, int64_t action,
                                    Outcome outcome, std::array<float, 2> next_observation) {
    std::ranges::copy(observation, step.next[0].values().begin());
    agent->start_episodes(step.next);
    std::ranges::copy(
        next_observation,
        (outcome.terminated || outcome.truncated ? step.last : step.next)[0].values().begin());
    step.outcomes[0] = outcome;
    agent->observe({&action, 1}, {}, step, {});
    agent->update(0.5, 0);
  };
  apply_transition({0, 1}, 1, {.reward = 8}, {1, 1});
  apply_transition({0, 0}, 3, {.reward = 1, .truncated = true}, {0, 1});
  apply_transition({1, 0}, 2, {.reward = 1, .terminated = true}, {0, 1});
  check_close(
      agent->policy().compute_q_values(make_float_tensor({0, 0, 0.1, 0.9, 1, 0}, {3, 2}), nullptr),
      {0, 0, 0, 2.3, 0, 4, 0, 0, 0, 0, 0.5, 0});
}

}  // namespace dqn::test
