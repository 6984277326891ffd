// Tests that the fused path builds an autograd graph with the same behavior as stock modules.
#include <ATen/record_function.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <set>
#include <thread>

#include "net/heads/head_module.h"
#include "ops/flat.h"
#include "support/tensors.h"
#include "support/test_doubles.h"
#include "support/torso.h"

namespace dqn::test {
namespace {

constexpr int64_t kGraphBatchSize = 12;

struct GraphTestCase {
  Options options;
  Spec spec;

  [[nodiscard]] Transitions make_batch(at::ScalarType dtype = at::kFloat) const {
    Random rng(1, "batch");
    const auto draw_normal = [&](at::IntArrayRef shape) {
      return make_normal_tensor(shape, rng).to(dtype);
    };
    const auto make_observations = [&](int64_t count) {
      return draw_normal(make_observation_tensor(spec, count).sizes());
    };
    Transitions transitions{.observation = make_observations(
                                resolve_config(options).learner.batch.get_observation_count()),
                            .action = draw_normal({kGraphBatchSize, spec.actions}).argmax(1),
                            .reward = draw_normal({kGraphBatchSize}),
                            .discount = draw_normal({kGraphBatchSize}).sigmoid(),
                            .next_observation = make_observations(kGraphBatchSize)};
    if (resolve_network(options).state_size == 0) return transitions;
    transitions.state = draw_normal({get_batch_size(options), resolve_network(options).state_size});
    transitions.carry = draw_normal({resolve_config(options).learner.batch.get_observation_count() /
                                         get_batch_size(options),
                                     get_batch_size(options)})
                            .gt(-1)
                            .to(dtype);
    transitions.next_row =
        transitions.action.new_ones({kGraphBatchSize}).cumsum(0).add(get_batch_size(options) - 1);
    return transitions;
  }
};

// Calls `body` with the default fused backend.
void for_each_torso_and_head(
    const std::function<void(const GraphTestCase&, const Backend&)>& body) {
  const std::string sequence_overrides = " memory_size=5 batch_size=3 sequence_length=4 burn_in=1";
  const std::vector<std::pair<std::string, std::vector<int64_t>>> torsos{
      {"torso=dense", {5}},
      {"dueling=true noisy=true", {5}},
      {"torso=small conv_layer_norm=true", {2, 7, 7}},
      {"torso=nature", {1, 36, 36}},
      {"torso=impala", {1, 6, 6}},
      {"recurrent=gru" + sequence_overrides, {5}},
      {"recurrent=lstm" + sequence_overrides, {5}},
      {"torso=test.pt", {3, 2}}};
  ThreadPool thread_pool;
  for (const auto& [torso, shape] : torsos) {
    for (const std::string head : {"head=scalar", "head=categorical atoms=7",
                                   "head=quantile atoms=5", "head=implicit atoms=3"}) {
      INFO(torso, " ", head);
      const Spec spec{.shape = shape, .actions = 3};
      const Options options = override_options(
          override_options(override_options({}, "hidden=18,11 batch_size=12 n_step=1"), torso),
          head);
      body({attach_test_torso(options, spec), spec}, {.fused = true, .thread_pool = &thread_pool});
    }
  }
}

Tensor run_single_update(Learner& learner, const GraphTestCase& test_case) {
  const Tensor previous_weights = learner.online().weights().clone();
  learner.optimizer().begin_step(0.01);
  learner.update(test_case.make_batch());
  return learner.online().weights().sub(previous_weights);
}

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE("the loss graph reaches every parameter, and the parameters cover every weight once") {
  for_each_torso_and_head([](const GraphTestCase& test_case, const Backend& backend) {
    Learner learner(backend, resolve_config(test_case.options).learner, test_case.spec);
    const Tensor loss = learner.compute_loss(test_case.make_batch()).mean;
    std::set<std::string> names;
    std::set<const void*> reached_leaves;
    for (std::vector nodes{loss.grad_fn().get()}; !nodes.empty();) {
      const torch::autograd::Node* node = nodes.back();
      nodes.pop_back();
      names.insert(node->name());
      if (const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node))
        reached_leaves.insert(leaf->variable.unsafeGetTensorImpl());
      for (const auto& edge : node->next_edges()) {
        if (edge.is_valid()) nodes.push_back(edge.function.get());
      }
    }
    CHECK(names.contains("SelectedActionLossBackward"));
    CHECK(names.contains("DenseStackBackward"));
    const Network& network = learner.online();
    CHECK(reached_leaves.size() == network.leaves().size());
    const Tensor coverage_counts = network.weights().new_zeros(network.weights().sizes());
    for (const Tensor& leaf : network.leaves()) {
      CHECK(reached_leaves.contains(leaf.unsafeGetTensorImpl()));
      view_like(coverage_counts, leaf).add_(1);
    }
    for (const Tensor& tensor_counts : split_by_parameter(network, coverage_counts))
      CHECK(tensor_counts.eq(1).all().item<bool>());
  });
}

TEST_CASE("autograd::grad and backward match the stock gradient, and the learner's bit for bit") {
  for_each_torso_and_head([](const GraphTestCase& test_case, const Backend& backend) {
    // Each learner draws the same noise for its first loss.
    const auto make_learner = [&] {
      return Learner(backend, resolve_config(test_case.options).learner, test_case.spec);
    };
    Learner stock_learner(kReferenceBackend, resolve_config(test_case.options).learner,
                          test_case.spec);
    const Tensor expected = compute_flat_gradient(
        stock_learner.online(),
        torch::autograd::grad({stock_learner.compute_loss(test_case.make_batch(at::kDouble)).mean},
                              stock_learner.online().leaves()));

    Learner grad_learner = make_learner();
    const Network& network = grad_learner.online();
    const Tensor actual = compute_flat_gradient(
        network, torch::autograd::grad({grad_learner.compute_loss(test_case.make_batch()).mean},
                                       network.leaves()));
    CHECK(compute_relative_error(actual, expected) < 2e-5);
    CHECK(compute_max_error(split_by_parameter(network, actual),
                            split_by_parameter(stock_learner.online(), expected)) < 1e-3);

    Learner training_learner = make_learner();
    CHECK(compute_flat_gradient(training_learner, test_case.make_batch()).equal(actual));
    for (const Tensor& leaf : training_learner.online().leaves()) CHECK(!leaf.grad().defined());

    Learner backward_learner = make_learner();
    const Tensor loss = backward_learner.compute_loss(test_case.make_batch()).mean;
    loss.backward({}, /*retain_graph=*/true);
    loss.backward();
    std::vector<Tensor> accumulated_gradients;
    for (const Tensor& leaf : backward_learner.online().leaves())
      accumulated_gradients.push_back(leaf.grad());
    CHECK(
        compute_flat_gradient(backward_learner.online(), accumulated_gradients).equal(actual * 2));
  });
}

TEST_CASE("each hook fires once per update, its result is used, and backward nodes do not nest") {
  for_each_torso_and_head([](const GraphTestCase& test_case, const Backend& backend) {
    Learner learner(backend, resolve_config(test_case.options).learner, test_case.spec);
    const std::vector<Tensor>& leaves = learner.online().leaves();
    std::vector<int> call_counts(leaves.size());
    for (size_t i = 0; i < leaves.size(); ++i) {
      leaves[i].register_hook([&call_counts, i](const Tensor& gradient) {
        ++call_counts[i];
        return i == 0 ? gradient * 0 : gradient;
      });
    }
    static int depth = 0;
    static int max_depth = 0;
    const at::CallbackHandle callback_handle = at::addThreadLocalCallback(
        at::RecordFunctionCallback(
            [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> {
              max_depth = std::max(max_depth, ++depth);
              return nullptr;
            },
            [](const at::RecordFunction&, at::ObserverContext*) { --depth; })
            .scopes({at::RecordScope::BACKWARD_FUNCTION}));
    const Tensor weight_delta = run_single_update(learner, test_case);
    at::removeCallback(callback_handle);
    CHECK(std::exchange(max_depth, 0) == 1);
    CHECK(call_counts == std::vector<int>(leaves.size(), 1));
    for (size_t i = 0; i < leaves.size(); ++i)
      CHECK(view_like(weight_delta, leaves[i]).any().item<bool>() == (i > 0));
  });
}

TEST_CASE("a frozen layer is unchanged despite its momentum, and other layers update as usual") {
  for_each_torso_and_head([](const GraphTestCase& test_case, const Backend& fused_backend) {
    for (const Backend& backend : {fused_backend, Backend{}}) {
      Learner unfrozen_learner(backend, resolve_config(test_case.options).learner, test_case.spec);
      run_single_update(unfrozen_learner, test_case);
      const Tensor unfrozen_delta = run_single_update(unfrozen_learner, test_case);
      const size_t count = unfrozen_learner.online().leaves().size();
      for (const size_t frozen_index : {size_t{0}, count / 2, count - 1}) {
        CAPTURE(frozen_index);
        Learner learner(backend, resolve_config(test_case.options).learner, test_case.spec);
        run_single_update(learner, test_case);
        const Tensor& leaf = learner.online().leaves()[frozen_index].requires_grad_(false);
        const Tensor expected = unfrozen_delta.clone();
        view_like(expected, leaf).zero_();
        const Tensor target_weights =
            view_like(learner.target_estimator().target_network()->weights(), leaf);
        const Tensor previous_distance = target_weights.sub(leaf).norm();
        CHECK(run_single_update(learner, test_case).equal(expected));
        CHECK(target_weights.sub(leaf).norm().lt(previous_distance).item<bool>());
      }
    }
  });
}

TEST_CASE("a softmax head computes one action's outputs where it can, with the stock gradient") {
  const std::vector<std::pair<std::string, bool>> variants{
      {"double=true", true},
      {"double=false", true},
      {"munchausen=true munchausen_temperature=0.3", true},
      {"recurrent=gru memory_size=5 batch_size=3 sequence_length=4 burn_in=1", true},
      {"dueling=true", false},
      {"noisy=true", false}};
  ThreadPool thread_pool;
  for (const std::string head : {"head=gaussian", "head=categorical atoms=7"}) {
    for (const auto& [variant, selects_action] : variants) {
      INFO(head, " ", variant);
      const Options options = override_options({}, "hidden=18,11 batch_size=12 n_step=1 " + head);
      const GraphTestCase test_case{override_options(options, variant),
                                    {.shape = {5}, .actions = 4}};
      const auto compute_gradient = [&](const Backend& backend) {
        Learner learner(backend, resolve_config(test_case.options).learner, test_case.spec);
        // Other target weights, so that the two networks choose different actions.
        Random rng(2, "target");
        learner.target_estimator().target_network()->initialize(rng);
        const Loss loss = learner.compute_loss(test_case.make_batch(backend.dtype));
        const std::string name = loss.mean.grad_fn()->next_edge(0).function->name();
        CHECK((name == "SelectedGroupBackward") == (backend.fused && selects_action));
        return compute_flat_gradient(learner.online(), learner.compute_gradients(loss));
      };
      CHECK(compute_relative_error(compute_gradient({.fused = true, .thread_pool = &thread_pool}),
                                   compute_gradient(kReferenceBackend)) < 2e-5);
    }
  }
}

TEST_CASE("two learners update concurrently, on changing threads, with the serial results") {
  constexpr int kRoundCount = 3;
  constexpr int kUpdatesPerRound = 20;
  for (const char* head : {"head=scalar noisy=true", "head=gaussian"}) {
    CAPTURE(head);
    const GraphTestCase test_case{override_options(override_options({}, "batch_size=12"), head),
                                  {.shape = {5}, .actions = 3}};
    const LearnerConfig config = resolve_config(test_case.options).learner;
    const Transitions batch = test_case.make_batch();
    struct Member {
      Member(const LearnerConfig& config, const Spec& spec)
          : learner({.fused = true, .thread_pool = &thread_pool}, config, spec) {}
      ThreadPool thread_pool;
      Learner learner;
      Learner::UpdateOutput output;  // released by the next round's thread
    };
    const auto run_round = [&](Member& member) {
      for (int update = 0; update < kUpdatesPerRound; ++update) {
        member.learner.optimizer().begin_step(0.01);
        member.output = member.learner.update(batch);
      }
    };
    Member serial(config, test_case.spec);
    std::array members{Member(config, test_case.spec), Member(config, test_case.spec)};
    for (int round = 0; round < kRoundCount; ++round) {
      run_round(serial);
      const std::jthread worker(run_round, std::ref(members.at(round % 2)));
      run_round(members.at(1 - round % 2));
    }
    for (const Member& member : members)
      CHECK(member.learner.online().weights().equal(serial.learner.online().weights()));
  }
}

TEST_CASE("a retained gradient is not overwritten by later updates") {
  for_each_torso_and_head([](const GraphTestCase& test_case, const Backend& backend) {
    Learner learner(backend, resolve_config(test_case.options).learner, test_case.spec);
    const std::vector<Tensor> retained_gradients =
        learner.compute_gradients(learner.compute_loss(test_case.make_batch()));
    const Tensor expected = compute_flat_gradient(learner.online(), retained_gradients);
    run_single_update(learner, test_case);
    run_single_update(learner, test_case);
    CHECK(compute_flat_gradient(learner.online(), retained_gradients).equal(expected));
  });
}

TEST_CASE("unsupported operations on a fused node throw instead of giving a wrong gradient") {
  ThreadPool thread_pool;
  const auto network = make_network({.fused = true, .thread_pool = &thread_pool},
                                    resolve_network(override_options({}, "recurrent=gru")),
                                    {.shape = {2}, .actions = 2});
  const Tensor inputs = make_float_tensor({1, 2}, {1, 2});
  CHECK_THROWS_WITH(torch::autograd::grad({network->forward(inputs, nullptr).sum()},
                                          network->leaves(), {}, true, /*create_graph=*/true),
                    doctest::Contains("differentiated again"));
  const Tensor stale_output = network->forward(inputs, nullptr).sum();
  network->leaves().back().detach().add_(1);
  CHECK_THROWS_WITH(stale_output.backward(), doctest::Contains("modified in place"));
  RecurrentState recurrent_state{inputs.new_zeros({1, 64}).requires_grad_()};
  CHECK_THROWS_WITH(network->forward(inputs, nullptr, &recurrent_state),
                    doctest::Contains("no gradient for its recurrent state"));
}

TEST_CASE("the gradient with respect to the observations matches that of stock modules") {
  ThreadPool thread_pool;
  for (const Spec& spec :
       {Spec{.shape = {3}, .actions = 2, .fields = {{"speed", 2}, {"gear", 1, 3}}},
        Spec{.shape = {3, 6, 6}, .actions = 2}}) {
    const auto compute_input_gradient = [&](const Backend& backend) {
      const auto network = make_network(backend, resolve_network({}), spec);
      Random rng(1, "saliency");
      network->initialize(rng);
      const Tensor inputs = make_normal_tensor(make_observation_tensor(spec, 4).sizes(), rng)
                                .abs()
                                .round()
                                .requires_grad_();
      return torch::autograd::grad({network->forward(inputs, nullptr).sum()}, {inputs})[0];
    };
    CHECK(
        compute_relative_error(compute_input_gradient({.fused = true, .thread_pool = &thread_pool}),
                               compute_input_gradient(kReferenceBackend)) < 1e-5);
  }
}

// A minimal custom head, with one parameter and a loss written in stock operators.
struct GatedHead final : HeadModule {
  explicit GatedHead(const Backend& backend)
      : HeadModule(backend, 1), gate(register_parameter("gate", torch::ones({2}))) {}

  Tensor forward(const Tensor& features, LayersFunction layers, Random* /*noise*/) override {
    return layers(features * gate);
  }
  [[nodiscard]] Tensor compute_values(const Tensor& outputs) const override { return outputs; }
  [[nodiscard]] Tensor compute_target(const Bootstrap& bootstrap,
                                      const Tensor& next_outputs) const override {
    return apply_bellman_backup(bootstrap, select_next_action(bootstrap, next_outputs));
  }
  [[nodiscard]] Loss compute_loss(const Tensor& outputs, const Tensor& action,
                                  const Tensor& target_values, const Tensor& /*weight*/,
                                  const ScaledHyperparameters& /*thresholds*/) const override {
    const Tensor td_error = target_values - select_group(backend(), outputs, action, 1);
    return {td_error.cosh().log().mean(), td_error.detach().abs().view(-1)};
  }

  Tensor gate;
};

TEST_CASE("a custom head's parameters and loss are part of the graph and the network's state") {
  const auto compute_gradient = [](const Backend& backend) {
    const auto network = make_network(backend, resolve_network({}), {.shape = {2}, .actions = 2},
                                      std::make_shared<GatedHead>(backend));
    Random rng(1, "head");
    network->initialize(rng);
    CHECK(StateSnapshot(*network).get_blocks().contains("head.gate"));
    const Loss loss = network->head().compute_loss(
        network->forward(make_normal_tensor({3, 2}, rng), nullptr), make_int_tensor({0, 1, 1}),
        make_normal_tensor({3, 1}, rng), {}, ScaledHyperparameters({}));
    return compute_flat_gradient(*network, torch::autograd::grad({loss.mean}, network->leaves()));
  };
  ThreadPool thread_pool;
  CHECK(compute_relative_error(compute_gradient({.fused = true, .thread_pool = &thread_pool}),
                               compute_gradient(kReferenceBackend)) < 1e-5);
}

TEST_SUITE_END();

}  // namespace dqn::test
