// Tests multi-part observations and multi-discrete actions.
#include <torch/csrc/autograd/autograd.h>

#include <cmath>

#include "core/error.h"
#include "core/statistics.h"
#include "env/choices.h"
#include "env/frame_stack.h"
#include "net/layout.h"
#include "net/observations.h"
#include "replay/replay_buffer.h"
#include "support/spaces.h"
#include "support/tensors.h"
#include "support/test_doubles.h"
#include "support/torso.h"
#include "train/trainer.h"

namespace dqn::test {
namespace {

// A replay batch collected with a uniformly random policy.
struct SampledBatchFixture {
  SampledBatchFixture(const BatchMaker& env_factory, const std::string& overrides)
      : options(override_options(
            override_options({},
                             "hidden=18,11 batch_size=37 atoms=7 memory_size=5 sequence_length=3"),
            overrides)),
        env_runner(stack_frames(env_factory, options.frame_stack)(1), 0),
        replay(env_runner.spec(), resolve_config(options).replay) {
    options = attach_test_torso(options, spec());
    Random rng(1, "play");
    replay.start(env_runner.observations());
    const std::vector<float> state(resolve_network(options).state_size);
    for (std::vector<int64_t> action(spec().branch_count()); replay.size() < 60;) {
      sample_random_action(spec(), env_runner.observations().mask(), rng, action);
      replay.add(action, env_runner.step(action), state.data());
    }
    replay.sample(0);
  }

  [[nodiscard]] const Spec& spec() const { return env_runner.spec(); }

  // The loss, the TD errors, and the gradient of each parameter.
  [[nodiscard]] std::vector<Tensor> compute_results(const Backend& backend) const {
    Learner learner(backend, resolve_config(options).learner, spec());
    if (Layout(resolve_network(options), spec()).normalizes_inputs) {
      const auto size = static_cast<size_t>(spec().observation_size());
      for (Network* network : {&learner.online(), learner.target_estimator().target_network()})
        network->set_input_normalization({std::vector(size, 50.0F), std::vector(size, 0.05F)});
    }
    Transitions batch = replay.batch();
    for (Tensor* column :
         {&batch.reward, &batch.discount, &batch.weight, &batch.state, &batch.carry}) {
      if (column->defined()) *column = column->to(backend.dtype);
    }
    const Loss loss = learner.compute_loss(batch);
    std::vector<Tensor> outputs{loss.mean.detach().clone(), loss.td_errors.clone()};
    const Tensor gradient =
        compute_flat_gradient(learner.online(), learner.compute_gradients(loss));
    std::ranges::copy(split_by_parameter(learner.online(), gradient), std::back_inserter(outputs));
    return outputs;
  }

  Options options;
  EnvRunner env_runner;
  ReplayBuffer replay;
};

// Calls callback(action, q) for each legal combination of branch actions.
void for_each_combination(
    const std::vector<int64_t>& sizes, const std::vector<double>& values,
    const std::vector<double>& mask,
    const std::function<void(const std::vector<int64_t>&, double)>& callback) {
  for (int64_t combination_index = 0; combination_index < count_elements(sizes);
       ++combination_index) {
    std::vector<int64_t> action;
    double q = 0;
    bool is_legal = true;
    for (int64_t remainder = combination_index, branch_offset = 0; const int64_t size : sizes) {
      action.push_back(std::exchange(branch_offset, branch_offset + size) +
                       std::exchange(remainder, remainder / size) % size);
      q += values[action.back()] / static_cast<double>(sizes.size());
      is_legal &= mask[action.back()] != 0;
    }
    if (is_legal) callback(action, q);
  }
}

}  // namespace

TEST_CASE("small multi-discrete spaces are enumerated in row-major order, and large ones branch") {
  const Spec numbered_spec = make_mixed_spaces_factory(kSmallChoiceSpace)(1)->spec();
  CHECK(
      (numbered_spec.numbered && numbered_spec.actions == 24 && numbered_spec.branch_count() == 1));
  CHECK(to_env_action(numbered_spec, std::array<int64_t, 1>{0}) == std::vector<int64_t>{-1, 5, 0});
  CHECK(to_env_action(numbered_spec, std::array<int64_t, 1>{14}) == std::vector<int64_t>{0, 6, 2});
  std::vector<uint8_t> mask(24);
  write_output_mask(numbered_spec, std::array<uint8_t, 9>{0, 1, 1, 0, 1, 1, 0, 1, 0}.data(),
                    mask.data());
  for (int64_t i = 0; i < 24; ++i)
    CHECK(mask[i] == (i == 12 || i == 14 || i == 20 || i == 22 ? 1 : 0));

  const Spec branched_spec = make_mixed_spaces_factory(kLargeChoiceSpace)(1)->spec();
  CHECK((!branched_spec.numbered && branched_spec.actions == 29 &&
         branched_spec.branch_count() == 4));
  CHECK(to_env_action(branched_spec, std::array<int64_t, 4>{2, 3, 23, 24}) ==
        std::vector<int64_t>{1, 5, 18, 1});
  CHECK(make_mixed_spaces_factory(std::vector<Choice>(200, {3, 0}))(1)->spec().actions == 600);
  CHECK_THROWS_AS(make_mixed_spaces_factory({{0, 0}})(1), InputError);
  CHECK_THROWS_AS(make_mixed_spaces_factory(std::vector<Choice>(5000))(1), InputError);
}

TEST_CASE("per-branch argmax and softmax equal those over all action combinations") {
  const std::vector<int64_t> sizes{3, 1, 11, 2};
  constexpr double kTemperature = 0.3;
  for_each_backend([&](const Backend& backend) {
    const ActionBranches branches(backend, sizes);
    Random rng(1, "branches");
    const Tensor values = make_normal_tensor({9, 17}, rng);
    const Tensor mask =
        make_normal_tensor({9, 17}, rng).gt(0).index_fill_(1, make_int_tensor({1, 3, 9, 16}), true);
    const Tensor greedy_actions = branches.argmax(values, mask);
    const SoftmaxPolicy policy = branches.softmax(values, mask, kTemperature);
    const Tensor neg_log_pi = select_group(backend, policy.neg_log_pi, greedy_actions, 1);
    const Tensor expectation = sum_weighted_groups(backend, values, policy.probs, 1);
    for (int64_t row = 0; row < 9; ++row) {
      std::pair<double, std::vector<int64_t>> best_combination{-1e9, {}};
      double partition_sum = 0;
      double weighted_q_sum = 0;
      for_each_combination(sizes, to_vector(values[row]), to_vector(mask[row]),
                           [&](const auto& action, double q) {
                             best_combination = std::max(best_combination, {q, action});
                             partition_sum += std::exp(q / kTemperature);
                             weighted_q_sum += q * std::exp(q / kTemperature);
                           });
      CHECK(greedy_actions[row].equal(make_int_tensor(best_combination.second)));
      check_close(neg_log_pi[row],
                  {kTemperature * std::log(partition_sum) - best_combination.first});
      check_close(expectation[row], {weighted_q_sum / partition_sum});
    }
  });
}

TEST_CASE("the loss over branches matches its precomputed value") {
  for_each_backend([](const Backend& backend) {
    const Tensor action = make_int_tensor({1, 2}).view({1, 2});
    const Tensor q = make_float_tensor({9, 1, 4, -9, 9}, {1, 5}).requires_grad_();
    const Loss loss = compute_selected_action_loss(backend, kernels::LossKind::squared, 1, q,
                                                   action, make_float_tensor({0.5}, {1, 1}), {});
    check_close(loss.mean, {4});  // ((1 + 4) / 2 - 0.5)^2
    check_close(torch::autograd::grad({loss.mean}, {q})[0], {0, 2, 2, 0, 0});

    // With atoms at -1, 0 and 1, the two selected outputs have the means -1/4 and 1/4.
    const auto head = make_head(
        backend,
        resolve_network(override_options({}, "head=categorical atoms=3 v_min=-1 v_max=1")).head);
    const Tensor outputs = make_float_tensor({1, 1, 1, 2, 1, 1, 1, 1, 2}, {1, 9}).log();
    const Bootstrap bootstrap{
        make_float_tensor({0}), make_float_tensor({1}), action, {}, /*branched=*/true};
    // Shifted by +1/4, the first is (3/8, 5/16, 5/16); the second is its mirror image.
    check_close(head->compute_target(bootstrap, outputs), {11 / 32.0, 10 / 32.0, 11 / 32.0});
    // Shifted by -1/4, a point mass at 0 is (1/4, 3/4, 0).
    const Loss categorical_loss =
        head->compute_loss(outputs, action, make_float_tensor({0, 1, 0}, {1, 3}), {},
                           ScaledHyperparameters(resolve_config(Options()).learner.thresholds));
    check_close(categorical_loss.mean, {(0.25 + 0.75 * 2) * std::numbers::ln2});
  });
}

TEST_CASE("an embedding lookup of discrete values equals their one-hot encoding") {
  const Spec spec =
      complete_spec({.actions = 2,
                     .fields = {{.name = "a", .size = 2, .categories = 3, .first = -1},
                                {.name = "b"},
                                {.name = "c", .categories = 2}}});
  const Options options = override_options({}, "hidden=7 normalize=false");
  for_each_backend([&](const Backend& backend) {
    const auto network = make_network(backend, resolve_network(options), spec);
    const auto one_hot_network =
        make_network(backend, resolve_network(options), {.shape = {9}, .actions = 2});
    Random rng(1, "weights");
    network->initialize(rng);
    one_hot_network->copy_from(*network);
    // Neither 2 nor 0.5 is a category.
    const Tensor inputs = make_float_tensor({-1, 1, 0.7, 1, 0, 0, -3, 0, 2, 0.5, 4, 1}, {3, 4});
    const Tensor one_hot_inputs = make_float_tensor({1, 0, 0, 0, 0, 1, 0.7, 0, 1,  //
                                                     0, 1, 0, 0, 1, 0, -3,  1, 0,  //
                                                     0, 0, 0, 0, 0, 0, 4,   0, 1},
                                                    {3, 9});
    const auto compute_results = [](Network& model, const Tensor& input) {
      const Tensor outputs = model.forward(input, nullptr);
      const auto gradients = torch::autograd::grad({outputs.square().sum()}, model.leaves());
      return std::vector{outputs, compute_flat_gradient(model, gradients),
                         model.compute_q_values(input[0].unsqueeze(0), nullptr)};
    };
    CHECK(compute_max_error(compute_results(*network, inputs),
                            compute_results(*one_hot_network, one_hot_inputs)) < 1e-6);
  });
}

TEST_CASE("a large embedding lookup leaves no stale gradient from earlier batches") {
  const Spec spec = complete_spec(
      {.actions = 2, .fields = {{.name = "a", .categories = 900}, {.name = "b", .size = 256}}});
  const auto compute_gradients = [&](const Backend& backend) {
    const auto network =
        make_network(backend, resolve_network(override_options({}, "hidden=7")), spec);
    Random rng(1, "weights");
    network->initialize(rng);
    std::vector<Tensor> batch_gradients;
    for (const int64_t batch_size : {3, 40, 70, 2, 5}) {
      const Tensor inputs = make_normal_tensor({batch_size, 257}, rng);
      for (int64_t row = 0; row < batch_size; ++row) inputs[row][0] = rng.uniform_int(1000);
      const Tensor loss = network->forward(inputs, nullptr).square().sum();
      batch_gradients.push_back(
          compute_flat_gradient(*network, torch::autograd::grad({loss}, network->leaves())));
    }
    return batch_gradients;
  };
  const std::vector<Tensor> expected = compute_gradients(kReferenceBackend);
  for_each_simd_target([&](const Backend& backend) {
    CHECK(compute_max_error(compute_gradients(backend), expected) < 1e-5);
  });
}

TEST_CASE("multi-part spaces give the stock gradient for every head, rule and thread count") {
  const std::vector<std::pair<BatchMaker, std::string>> networks{
      {make_mixed_spaces_factory(kLargeChoiceSpace), "replay=prioritized"},
      {make_mixed_spaces_factory(kSmallChoiceSpace), "frame_stack=2 dueling=true"},
      {make_mixed_spaces_factory(kLargeChoiceSpace), "recurrent=gru frame_stack=2"},
      {make_mixed_spaces_factory(kLargeChoiceSpace), "torso=impala"},
      {make_mixed_spaces_factory(kLargeChoiceSpace), "torso=dense layer_norm=false"},
      {make_mixed_spaces_factory(kLargeChoiceSpace, false), "torso=test.pt"},
      {make_mixed_spaces_factory(kLargeChoiceSpace, false), "hidden=40 dueling=true noisy=true"},
      {make_mixed_spaces_factory(kLargeChoiceSpace, false), "hidden=300,70 batch_size=2100"}};
  ThreadPool three_thread_pool(3);
  for (const auto& [env_factory, network] : networks) {
    for (const std::string rule_overrides :
         {" head=scalar", " head=categorical munchausen=true", " head=quantile",
          " head=scalar munchausen=true", " head=categorical double=false"}) {
      INFO(network, rule_overrides);
      const SampledBatchFixture fixture(env_factory, network + rule_overrides);
      const std::vector<Tensor> expected = fixture.compute_results(kReferenceBackend);
      ThreadPool single_thread_pool;
      const std::vector<Tensor> actual =
          fixture.compute_results({.fused = true, .thread_pool = &single_thread_pool});
      CHECK(compute_max_error(actual, expected) < 1e-3);
      CHECK(compute_max_error(
                fixture.compute_results({.fused = true, .thread_pool = &three_thread_pool}),
                actual) == 0);
      if (rule_overrides != " head=scalar") continue;
      for_each_simd_target([&](const Backend& backend) {
        CHECK(compute_max_error(fixture.compute_results(backend), expected) < 1e-3);
      });
    }
  }
}

TEST_CASE("replay's packed bytes and the exports' flat floats encode the same observation") {
  for (const char* overrides : {"frame_stack=1", "frame_stack=3", "torso=test.pt frame_stack=2"}) {
    CAPTURE(overrides);
    const SampledBatchFixture fixture(make_mixed_spaces_factory(kSmallChoiceSpace), overrides);
    const Spec& spec = fixture.spec();
    CHECK(spec.observation_bytes() == spec.frames * (8 + 4 + 148 + 4 + 4 * 72 + 8));
    ThreadPool thread_pool;
    const auto network = make_network({.fused = true, .thread_pool = &thread_pool},
                                      resolve_network(fixture.options), spec);
    Random rng(1, "weights");
    network->initialize(rng);
    const Tensor packed = fixture.replay.batch().observation;
    const Tensor flat = convert_to_float(packed, spec);
    CHECK(data(flat)[3 + 147] == data<uint8_t>(packed)[12 + 148]);
    CHECK(compute_relative_error(network->compute_q_values(flat, nullptr),
                                 network->compute_q_values(packed, nullptr)) < 1e-6);
  }
  const Layout layout(resolve_network({}),
                      stack_frames(make_mixed_spaces_factory(kSmallChoiceSpace), 3)(1)->spec());
  REQUIRE(layout.images.size() == 2);
  CHECK(layout.images[0].convs[0].input_channels == 3 * 3);
  CHECK(layout.images[1].convs[0].input_channels == 3 * 2);
  CHECK(count_inputs(layout.parts) == 3 * (2 + 3 + 3 + 80));
}

TEST_CASE("replay stores a large final observation only after truncation") {
  EnvRunner env_runner(make_mixed_spaces_factory(kSmallChoiceSpace)(1), 0);
  RingBuffer ring(env_runner.spec(), {.capacity = 200});
  ring.start(env_runner.observations());
  Random rng(1, "play");
  int64_t truncation_count = 0;
  for (std::array<int64_t, 1> action{}; ring.size() < 200;) {
    sample_random_action(env_runner.spec(), env_runner.observations().mask(), rng, action);
    const Step& step = env_runner.step(action);
    ring.add(action, step);
    truncation_count += step.has_ended(0) && !step.outcomes[0].terminated ? 1 : 0;
    const int64_t slot = ring.size() - 1;
    const std::byte* expected = step.outcomes[0].terminated
                                    ? ring.get_frame(slot)
                                    : (step.has_ended(0) ? step.last : step.next).bytes();
    CHECK(std::equal(expected, expected + env_runner.spec().observation_bytes(),
                     ring.get_next_frame(slot)));
  }
  CHECK(std::ssize(StateSnapshot(ring).get_blocks().at("last_observations")) ==
        truncation_count * env_runner.spec().observation_bytes());
}

TEST_CASE("every head and rule learns enumerated and branched actions, and takes no illegal one") {
  for (const auto& choices : {kSmallChoiceSpace, kLargeChoiceSpace}) {
    for (const char* overrides : {"head=scalar", "head=categorical", "head=quantile atoms=9",
                                  "munchausen=true dueling=true replay=prioritized envs=3"}) {
      INFO(overrides, " ", choices.size());
      const Options options = override_options(
          override_options({}, "steps=9000 gamma=0.3 eval_every=0 train_every=2"), overrides);
      Trainer trainer(resolve_config(options), make_mixed_spaces_factory(choices, false), 1);
      trainer.run();
      Evaluator::Request request{.episode_count = 50};
      int64_t step_count = 0;
      request.after_episode = [&](const Episode& episode) { step_count += episode.length; };
      const double total_return =
          50 * compute_mean(trainer.online_loop()
                                ->evaluation_runner()
                                .run_final_episodes(trainer.get_best_policy(), request)
                                .list_returns());
      CHECK(total_return / static_cast<double>(step_count) > 0.97);
    }
  }
}

TEST_CASE("a run with parts, choices or goals resumes exactly") {
  for (const BatchMaker& env_factory :
       {make_mixed_spaces_factory(kSmallChoiceSpace), make_mixed_spaces_factory(kLargeChoiceSpace),
        make_line_goal_factory({.resets_observation_ids = true})}) {
    for (const char* overrides :
         {"envs=1", "envs=2 frame_stack=2 replay=prioritized n_step=3",
          "recurrent=gru memory_size=4 sequence_length=3 head=quantile atoms=4"}) {
      CAPTURE(overrides);
      const Options options = override_options(
          override_options(
              {}, "steps=400 capacity=120 batch_size=8 hidden=12 eval_every=150 eval_episodes=2"),
          overrides);
      Trainer uninterrupted(resolve_config(options), env_factory, 1);
      while (uninterrupted.steps() < 203) uninterrupted.step();
      Trainer resumed(resolve_config(options), env_factory, 1);
      StateSnapshot(uninterrupted).restore(resumed);
      for (Trainer* trainer : {&uninterrupted, &resumed}) {
        trainer->run();
      }
      CHECK((StateSnapshot(uninterrupted).get_blocks() == StateSnapshot(resumed).get_blocks()));
    }
  }
}

TEST_CASE("while episodes are identical, epsilon stays high and only even ones repeat actions") {
  const auto get_final_epsilon = [](const std::string& overrides) {
    Trainer trainer(resolve_config(override_options({}, "steps=2000 eval_every=0 " + overrides)),
                    in_series([] { return std::make_unique<CountingEnv>(100, false); }), 1);
    for (; !trainer.is_finished(); trainer.step()) {
      if (trainer.episodes() < 3) continue;
      REQUIRE(trainer.schedules().get_exploration().repeats_actions ==
              (overrides != "seed=0" || trainer.episodes() % 2 == 0));
    }
    return trainer.schedules().get_epsilon();
  };
  CHECK(get_final_epsilon("seed=0") == doctest::Approx(0.5 * 19 / 20 * 199 / 200));
  CHECK(get_final_epsilon("epsilon_end=0.01") == doctest::Approx(0.01));
}

}  // namespace dqn::test
