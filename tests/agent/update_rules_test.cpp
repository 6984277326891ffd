// Tests with precomputed results. Values that a wrong rule would select are large, to expose it.
#include <set>

#include "agent/actor.h"
#include "agent/bootstrap.h"
#include "agent/learner.h"
#include "agent/normalization/observation_normalizer.h"
#include "ops/rows.h"
#include "run/presets.h"
#include "support/tensors.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

std::shared_ptr<Head> make_test_head(const Backend& backend, const char* overrides) {
  return make_head(backend, resolve_network(override_options({}, overrides)).head);
}

Tensor compute_greedy_target(const Backend& backend, const std::shared_ptr<Head>& head,
                             float reward, float discount, const Tensor& next_outputs,
                             const Tensor& mask = {}) {
  const Transitions batch{.reward = make_float_tensor({reward}),
                          .discount = make_float_tensor({discount}),
                          .next_mask = mask};
  return head->compute_target(
      compute_greedy_bootstrap({backend, {1}}, batch, head->compute_values(next_outputs)),
      next_outputs);
}

// Makes a network without hidden layers return `outputs` for every observation.
void set_outputs(const Network& network, const std::vector<float>& outputs) {
  network.weights().zero_();
  network.get_named_tensors()[1].tensor.detach().copy_(make_float_tensor(outputs));
}

const Spec kThreeActionSpec{.shape = {1}, .actions = 3, .masked = true};

}  // namespace

TEST_CASE("the target uses the maximum over legal actions") {
  for_each_backend([](const Backend& backend) {
    const auto head = make_test_head(backend, "head=scalar");
    const Tensor next_outputs = make_float_tensor({5, 100, 2}, {1, 3});
    check_close(compute_greedy_target(backend, head, 1, 0.9, next_outputs), {91});
    check_close(
        compute_greedy_target(backend, head, 1, 0.9, next_outputs, make_mask({1, 0, 1}, {1, 3})),
        {5.5});
    check_close(masked_argmax(backend, make_float_tensor({-5, -1, -3}, {1, 3}),
                              make_mask({1, 0, 1}, {1, 3})),
                {2});
  });
}

TEST_CASE("at a terminal state with no legal action, every rule's target is the reward") {
  for_each_backend([](const Backend& backend) {
    const Tensor empty_mask = make_mask({0, 0}, {1, 2});
    const auto check_rules = [&](const char* kind, const Tensor& next_outputs,
                                 const std::vector<double>& expected) {
      const auto head = make_test_head(backend, kind);
      check_close(compute_greedy_target(backend, head, 1, 0, next_outputs, empty_mask), expected);
      const Tensor q = head->compute_values(next_outputs);
      const Transitions batch{.action = make_int_tensor({0}),
                              .reward = make_float_tensor({1}),
                              .discount = make_float_tensor({0}),
                              .next_mask = empty_mask};
      check_close(head->compute_target(compute_munchausen_bootstrap(
                                           {backend, {2}}, {.temperature = 0.03}, batch, q, {}, q),
                                       next_outputs),
                  expected);
    };
    check_rules("head=scalar", make_float_tensor({50, 100}, {1, 2}), {1});
    check_rules("head=quantile atoms=2", make_float_tensor({50, 60, 70, 80}, {1, 4}), {1, 1});
    check_rules("head=categorical atoms=3 v_min=0 v_max=2",
                make_float_tensor({1, 2, 3, 4, 5, 6}, {1, 6}), {0, 1, 0});
  });
}

TEST_CASE("Double DQN selects with the online network and evaluates with the target network") {
  for_each_backend([](const Backend& backend) {
    const auto compute_td_error = [&](const char* overrides, const Tensor& next_mask) {
      Learner learner(
          backend,
          resolve_config(override_options(override_options(preset("grid"), "hidden="), overrides))
              .learner,
          kThreeActionSpec);
      set_outputs(learner.online(), {0, 7, 3});
      set_outputs(*learner.target_estimator().target_network(), {100, 10, 20});
      return learner
          .compute_loss({.observation = make_float_tensor({0}, {1, 1}),
                         .action = make_int_tensor({0}),
                         .reward = make_float_tensor({1}),
                         .discount = make_float_tensor({0.5}),
                         .next_observation = make_float_tensor({0}, {1, 1}),
                         .next_mask = next_mask})
          .td_errors;
    };
    check_close(compute_td_error("double=false", {}), {51});
    check_close(compute_td_error("double=true", {}), {6});
    check_close(compute_td_error("double=true", make_mask({1, 0, 1}, {1, 3})), {11});
  });
}

TEST_CASE("Munchausen adds the clipped log-policy, and bootstraps from the soft maximum") {
  for_each_backend([](const Backend& backend) {
    const auto compute_target = [&](int64_t action) {
      const float log3 = std::log(3.0F);
      const Tensor next_outputs = make_float_tensor({2, 900, 2 + log3 / 2}, {1, 3});
      const Transitions batch{.action = make_int_tensor({action}),
                              .reward = make_float_tensor({1}),
                              .discount = make_float_tensor({0.5}),
                              .next_mask = make_mask({1, 0, 1}, {1, 3})};
      const Bootstrap bootstrap =
          compute_munchausen_bootstrap({backend, {3}}, {.alpha = 0.9, .temperature = 0.5}, batch,
                                       make_float_tensor({0, log3 / 2, -40, 900}, {1, 4}),
                                       make_mask({1, 1, 1, 0}, {1, 4}), next_outputs);
      return make_test_head(backend, "head=scalar")->compute_target(bootstrap, next_outputs);
    };
    // Both policies are (1/4, 3/4). The soft maximum is 0.5 log(e^4 + 3 e^4).
    const double bootstrap_value = 0.5 * (2 + 0.5 * std::log(4));
    check_close(compute_target(0), {1 + 0.9 * 0.5 * std::log(0.25) + bootstrap_value});
    check_close(compute_target(1), {1 + 0.9 * 0.5 * std::log(0.75) + bootstrap_value});
    check_close(compute_target(2), {1 - 0.9 + bootstrap_value});
  });
}

TEST_CASE("the categorical projection splits probability between atoms and conserves it") {
  for_each_backend([](const Backend& backend) {
    const auto head = make_test_head(backend, "head=categorical atoms=3 v_min=-1 v_max=1");
    // The first action has the largest logit, but the second has the larger mean: 0.25.
    const Tensor next_outputs = make_float_tensor({50, 0, 0, 0, 0, std::log(2.0F)}, {1, 6});
    check_close(head->compute_values(next_outputs), {-1, 0.25});
    check_close(compute_greedy_target(backend, head, 0, 1, next_outputs),
                {0.25, 0.25, 0.5});  // exactly on atoms
    check_close(compute_greedy_target(backend, head, 0.25, 0.5, next_outputs),
                {0.0625, 0.5, 0.4375});
    check_close(compute_greedy_target(backend, head, 9, 1, next_outputs), {0, 0, 1});
    check_close(compute_greedy_target(backend, head, -9, 1, next_outputs), {1, 0, 0});
  });
}

TEST_CASE("the quantile target selects the action by its mean, not by its largest quantile") {
  for_each_backend([](const Backend& backend) {
    check_close(compute_greedy_target(backend, make_test_head(backend, "head=quantile atoms=2"), 1,
                                      0.5, make_float_tensor({-100, 100, 2, 4}, {1, 4})),
                {2, 3});
  });
}

TEST_CASE("each loss matches its precomputed value") {
  for_each_backend([](const Backend& backend) {
    const auto compute_loss = [&](kernels::LossKind kind, const Tensor& outputs,
                                  const Tensor& target, const Tensor& weight = {}) {
      return compute_selected_action_loss(backend, kind, 1, outputs,
                                          make_int_tensor(std::vector<int64_t>(target.size(0), 1)),
                                          target, weight);
    };
    const Tensor outputs = make_float_tensor({900, 0.5, 900, -3}, {2, 2});
    const Tensor zeros = make_float_tensor({0, 0}, {2, 1});
    check_close(compute_loss(kernels::LossKind::huber, outputs, zeros).mean, {(0.125 + 2.5) / 2});
    check_close(compute_loss(kernels::LossKind::squared, outputs, zeros).mean, {(0.25 + 9) / 2});
    const Loss weighted_loss =
        compute_loss(kernels::LossKind::huber, outputs, zeros, make_float_tensor({1, 0.5}));
    check_close(weighted_loss.mean, {(0.125 + 1.25) / 2});
    check_close(weighted_loss.td_errors, {0.5, 3});

    const Loss cross_entropy_loss = compute_loss(
        kernels::LossKind::cross_entropy, make_float_tensor({900, 0, 0, std::log(3.0F)}, {1, 4}),
        make_float_tensor({0.5, 0.5}, {1, 2}));
    check_close(cross_entropy_loss.mean, {-(std::log(0.25) + std::log(0.75)) / 2});
    check_close(cross_entropy_loss.td_errors, {(std::log(2) + std::log(2.0 / 3)) / 2});

    // The quantiles 1/4 and 3/4 are at 0 and 1; the targets are 0.5 and 3.
    check_close(
        compute_loss(kernels::LossKind::quantile_huber, make_float_tensor({900, 900, 0, 1}, {1, 4}),
                     make_float_tensor({0.5, 3}, {1, 2}))
            .mean,
        {(0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 0.125 + 0.75 * 1.5) / 2});
  });
}

TEST_CASE("the mean loss sets the quantiles' mean, and the quantile loss only their spread") {
  for_each_backend([](const Backend& backend) {
    const Tensor outputs = make_float_tensor({0, 1}, {1, 2}).requires_grad_();
    compute_selected_action_loss(backend, kernels::LossKind::quantile_huber, 1e-3, outputs,
                                 make_int_tensor({0}), make_float_tensor({0.5, 8.5}, {1, 2}), {},
                                 /*mean_threshold=*/100)
        .mean.backward();
    // The quantile loss alone has the gradient (-1/4, -1/4); the mean is 4 below its target.
    check_close(outputs.grad(), {-4, -4});
  });
}

TEST_CASE("dueling: V = 1 and A = [1, 2, 3] give Q = [0, 1, 2], independently of other rows") {
  for_each_backend([](const Backend& backend) {
    const auto network = make_network(
        backend, resolve_network(override_options(preset("grid"), "hidden= dueling=true")),
        kThreeActionSpec);
    const std::vector<Tensor> parameter_values{make_float_tensor({50}), make_float_tensor({1}),
                                               make_float_tensor({100, 0, 800}),
                                               make_float_tensor({1, 2, 3})};
    for (size_t i = 0; i < parameter_values.size(); ++i)
      network->get_named_tensors()[i].tensor.detach().view(-1).copy_(parameter_values[i]);
    check_close(network->compute_q_values(make_float_tensor({0, 1}, {2, 1}), nullptr),
                {0, 1, 2, -150, -249, 552});
  });
}

TEST_CASE("normalization standardizes inputs of any scale, and gives a constant input scale 1") {
  for_each_backend([](const Backend& backend) {
    const auto network = make_network(
        backend, resolve_network(override_options(preset("grid"), "hidden= normalize=true")),
        {.shape = {3}, .actions = 3});
    network->weights().zero_();
    network->get_named_tensors()[0].tensor.detach().fill_diagonal_(1);
    ObservationNormalizer normalizer({.shape = {3}}, resolve_network({}));
    normalizer.add_observation(data<std::byte>(make_float_tensor({1e6, 1e-9, 5})));
    normalizer.add_observation(data<std::byte>(make_float_tensor({3e6, 5e-9, 5})));
    network->set_input_normalization(normalizer.compute_normalization());
    check_close(
        network->compute_q_values(make_float_tensor({4e6, 1e-9, 6, -1e9, 1, 5}, {2, 3}), nullptr),
        {2, -1, 1, -10, 10, 0});
  });
}

TEST_CASE("the actor explores uniformly over legal actions, and exploits the best legal one") {
  for_each_backend([](const Backend& backend) {
    const auto network = make_network(
        backend, resolve_network(override_options(preset("grid"), "hidden=")), kThreeActionSpec);
    set_outputs(*network, {-5, 100, -3});
    Observations observations(kThreeActionSpec, 1);
    std::ranges::copy(std::array{1, 0, 1}, observations[0].mask.begin());
    const auto measure_action_frequency = [&](double epsilon, int64_t max_repeat) {
      Actor actor(backend, kThreeActionSpec, 1, 0, max_repeat);
      std::array<int, 3> action_counts{};
      for (int i = 0; i < 4000; ++i)
        ++action_counts.at(actor.select_epsilon_greedy(*network, observations, {epsilon})[0]);
      CHECK(action_counts[1] == 0);
      return action_counts[0] / 4000.0;
    };
    CHECK(measure_action_frequency(0, 1) == 0);
    CHECK(std::abs(measure_action_frequency(0.2, 1) - 0.1) < 0.02);
    CHECK(std::abs(measure_action_frequency(1, 1) - 0.5) < 0.03);
    // A repeat lasts 1 + 1/2 + 1/3 + 1/4 steps on average, with four greedy steps between repeats.
    CHECK(std::abs(measure_action_frequency(0.2, 4) - 0.5 * 2.083 / 6.083) < 0.03);
  });
}

TEST_CASE("an explicit epsilon is the fraction of random steps, regardless of action repeats") {
  // With 300 options per branch, a random action is rarely the greedy one (option 0).
  constexpr int64_t kOptionCount = 300;
  constexpr int64_t kStepCount = 40'000;
  for (const int64_t branch_count : {1, 3}) {
    Spec spec{.shape = {1}, .actions = branch_count * kOptionCount, .masked = true};
    if (branch_count > 1) spec.choices.assign(branch_count, {kOptionCount});
    const auto network =
        make_network(Backend{}, resolve_network(override_options(preset("grid"), "hidden=")), spec);
    network->weights().zero_();
    constexpr int64_t kMaskCount = 5;
    std::vector<std::vector<uint8_t>> masks(kMaskCount, std::vector<uint8_t>(spec.actions));
    for (int64_t index = 0; index < kMaskCount; ++index) {
      for (int64_t column = 0; column < spec.actions; ++column)
        masks[index][column] = column % kOptionCount == 0 || (column + index) % kMaskCount != 0;
    }
    for (const int64_t episode_length : {1, 7, 1000}) {
      CAPTURE(branch_count);
      CAPTURE(episode_length);
      Actor actor(Backend{}, spec, 1, 0, 20);
      Step step(spec, 1);
      int64_t random_step_count = 0;
      for (int64_t index = 1; index <= kStepCount; ++index) {
        std::copy_n(masks[index % kMaskCount].data(), spec.actions, step.next[0].mask.data());
        const auto action =
            actor.select_epsilon_greedy(*network, step.next, {0.1, /*is_step_fraction=*/true});
        random_step_count +=
            std::ranges::any_of(action, [](int64_t column) { return column % kOptionCount != 0; })
                ? 1
                : 0;
        REQUIRE(step.next[0].mask[action[0]] == 1);
        step.outcomes[0].truncated = index % episode_length == 0;
        actor.reset(step);
      }
      CHECK(std::abs(static_cast<double>(random_step_count) / kStepCount - 0.1) < 0.015);
    }
  }
}

TEST_CASE("a repeated action ends when it becomes illegal") {
  const auto network = make_network(
      Backend{}, resolve_network(override_options(preset("grid"), "hidden=")), kThreeActionSpec);
  Actor actor(Backend{}, kThreeActionSpec, 1, 0, 1000);
  Observations observations(kThreeActionSpec, 1);
  for (int step = 0; step < 300; ++step) {
    std::ranges::fill(observations[0].mask, 1);
    observations[0].mask[step % 3] = 0;
    CHECK(actor.select_epsilon_greedy(*network, observations, {1})[0] != step % 3);
  }
}

TEST_CASE("a repeated action ends with its episode") {
  const Spec spec{.shape = {1}, .actions = 3};
  const auto network =
      make_network(Backend{}, resolve_network(override_options(preset("grid"), "hidden=")), spec);
  set_outputs(*network, {0, 1, 0});
  Actor actor(Backend{}, spec, 1, 0, 1000);
  Step step(spec, 1);
  step.outcomes[0].truncated = true;
  for (int episode = 0; episode < 100; ++episode) {
    actor.select_epsilon_greedy(*network, step.next, {1});
    actor.reset(step);
    CHECK(actor.select_epsilon_greedy(*network, step.next, {0})[0] == 1);
  }
}

TEST_CASE("noisy layers randomize exploration but not greedy action selection") {
  for_each_backend([](const Backend& backend) {
    const Spec spec{.shape = {1}, .actions = 3};
    const Learner learner(
        backend, resolve_config(override_options(preset("grid"), "noisy=true")).learner, spec);
    Actor actor(backend, spec, 1);
    const Observations observations(spec, 1);
    std::set<int64_t> exploration_actions;
    std::set<int64_t> greedy_actions;
    for (int i = 0; i < 100; ++i) {
      exploration_actions.insert(
          actor.select_epsilon_greedy(learner.online(), observations, {0})[0]);
      greedy_actions.insert(actor.select_greedy(learner.online(), observations)[0]);
    }
    CHECK(exploration_actions.size() == 3);
    CHECK(greedy_actions.size() == 1);
  });
}

}  // namespace dqn::test
