#include <torch/csrc/autograd/autograd.h>

#include "core/error.h"
#include "kernels/simd.h"
#include "net/layout.h"
#include "net/network.h"
#include "net/recurrent_cell.h"
#include "ops/flat.h"
#include "support/tensors.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

struct TorsoCase {
  std::string options;
  Spec spec;
  int64_t batch_size = 0;
};

Spec make_uint8_spec(std::vector<int64_t> shape, int64_t frame_count = 1) {
  return {.shape = std::move(shape),
          .actions = 3,
          .type = ObservationType::uint8,
          .frames = frame_count};
}

// Returns the outputs, followed by the gradient of each parameter.
std::vector<Tensor> run_forward_backward(const Backend& backend, const TorsoCase& torso_case) {
  const auto network = make_network(
      backend,
      resolve_network(override_options(override_options({}, "hidden=20"), torso_case.options)),
      torso_case.spec);
  Random random(3, "torso");
  network->initialize(random);
  network->weights().add_(make_normal_tensor(network->weights().sizes(), random).mul(0.01));
  const Tensor observations = make_observation_tensor(torso_case.spec, torso_case.batch_size);
  observations.copy_(make_normal_tensor(observations.sizes(), random)
                         .sigmoid()
                         .mul(observations.is_floating_point() ? 1 : 255));
  const Tensor outputs = network->forward(observations, nullptr);
  std::vector<Tensor> results = split_by_parameter(
      *network,
      compute_flat_gradient(
          *network,
          torch::autograd::grad({outputs}, network->leaves(),
                                {make_normal_tensor(outputs.sizes(), random).to(backend.dtype)})));
  results.insert(results.begin(), outputs);
  return results;
}

const std::vector<TorsoCase> kTorsoCases{
    {"torso=auto", make_uint8_spec({10, 10}), 1},
    {"torso=auto", make_uint8_spec({10, 9, 7}), 37},
    {"torso=auto", make_uint8_spec({2, 6, 30, 5}, 2), 9},
    {"torso=auto", {.shape = {8, 11, 12}, .actions = 3}, 70},
    {"torso=auto", make_uint8_spec({4, 84, 84}, 4), 5},
    {"torso=auto", make_uint8_spec({39, 45, 3}), 19},
    {"torso=auto", make_uint8_spec({20, 19}), 18},
    {"torso=auto conv_layer_norm=true", make_uint8_spec({28, 30, 3}), 3},
    {"torso=board conv_layer_norm=true", make_uint8_spec({10, 9, 7}), 37},
    {"torso=light conv_layer_norm=true", make_uint8_spec({4, 84, 84}, 4), 9},
    {"torso=impala", make_uint8_spec({4, 13, 18}), 11},
    {"torso=impala channels=last", make_uint8_spec({3, 3, 16}), 2},
};

}  // namespace

TEST_CASE("the automatic torso is selected by the observation shape") {
  const auto count_convs = [](const Spec& spec) {
    const Layout layout(resolve_network({}), spec);
    return layout.images.empty() ? 0 : layout.images[0].convs.size();
  };
  CHECK(count_convs(make_uint8_spec({210, 160, 3})) == 3);
  CHECK(count_convs(make_uint8_spec({10, 10, 10})) == 1);
  CHECK(count_convs(make_uint8_spec({3, 3, 2})) == 0);
  CHECK(count_convs(make_uint8_spec({4, 128}, 4)) == 0);
  CHECK(count_convs({.shape = {30, 6}, .actions = 2}) == 0);
  CHECK(Layout(resolve_network({}), make_uint8_spec({6, 7, 7})).images[0].convs[0].input_channels ==
        6);
  CHECK(
      Layout(resolve_network({}), make_uint8_spec({7, 7, 12})).images[0].convs[0].input_channels ==
      12);
  CHECK(Layout(resolve_network(override_options({}, "channels=first")), make_uint8_spec({7, 7, 12}))
            .images[0]
            .convs[0]
            .input_channels == 7);
  Spec atari_spec = make_uint8_spec({4, 84, 84}, 4);
  atari_spec.actions = 6;
  CHECK(Layout(resolve_network(override_options({}, "hidden=512 layer_norm=false")), atari_spec)
            .count_parameters() == 1'687'206);
  CHECK_THROWS_AS(
      Layout(resolve_network(override_options({}, "torso=nature")), make_uint8_spec({10, 10})),
      InputError);
}

TEST_CASE("the medium torso covers every pixel, with fewer multiply-adds than the nature torso") {
  const double nature_cost =
      Layout(resolve_network({}), make_uint8_spec({36, 36})).count_multiply_adds();
  for (int64_t side = 5; side < 36; ++side) {
    CAPTURE(side);
    CHECK(Layout(resolve_network({}), make_uint8_spec({side, side})).count_multiply_adds() <
          nature_cost);
    for (int64_t width = side; width < side + 4; ++width) {
      const kernels::ConvShape conv =
          Layout(resolve_network({}), make_uint8_spec({side, width})).images[0].convs[0];
      CHECK((conv.out_height() - 1) * conv.stride + conv.kernel_size - conv.padding >= side);
      CHECK((conv.out_width() - 1) * conv.stride + conv.kernel_size - conv.padding >= width);
    }
  }
}

TEST_CASE("fused convolutions equal LibTorch's, in each torso and layout") {
  for (const TorsoCase& torso_case : kTorsoCases) {
    CAPTURE(torso_case.batch_size);
    const std::vector<Tensor> expected = run_forward_backward(kReferenceBackend, torso_case);
    for_each_simd_target([&](const Backend& backend) {
      CHECK(compute_max_error(run_forward_backward(backend, torso_case), expected) < 2e-5);
    });
  }
}

TEST_CASE("convolutions are bit-identical for any thread count, and close to fp32 in bf16") {
  ThreadPool single_thread_pool;
  ThreadPool three_thread_pool(3);
  for (const TorsoCase& torso_case : kTorsoCases) {
    CAPTURE(torso_case.batch_size);
    const std::vector<Tensor> fp32_results =
        run_forward_backward({true, false, &single_thread_pool}, torso_case);
    CHECK(compute_max_error(run_forward_backward({true, false, &three_thread_pool}, torso_case),
                            fp32_results) == 0);
    if (!kernels::has_bf16()) continue;
    const std::vector<Tensor> bf16_results =
        run_forward_backward({true, true, &single_thread_pool}, torso_case);
    CHECK(compute_max_error(run_forward_backward({true, true, &three_thread_pool}, torso_case),
                            bf16_results) == 0);
    CHECK(compute_relative_error(bf16_results[0], fp32_results[0]) < 0.03);
    // Rounding flips some ReLUs, so the gradient error exceeds the rounding error.
    CHECK(compute_max_error(bf16_results, fp32_results) < 0.25);
  }
}

TEST_CASE("a recurrent cell is bit-identical for any thread count") {
  const auto run_with_threads = [](int thread_count) {
    ThreadPool thread_pool(thread_count);
    Random random(5, "cells");
    RecurrentCell cell({true, false, &thread_pool}, {40, 120});
    flatten_parameters({.fused = true}, cell);
    cell.initialize(random);
    const Tensor gates = make_normal_tensor({700, 120}, random).requires_grad_();
    RecurrentState recurrent_state{make_normal_tensor({100, 40}, random), torch::ones({7, 100})};
    const Tensor outputs = cell.forward(gates, recurrent_state);
    outputs.backward(make_normal_tensor(outputs.sizes(), random));
    return std::vector{outputs, gates.grad(), cell.parameters()[0].grad()};
  };
  CHECK(compute_max_error(run_with_threads(3), run_with_threads(1)) == 0);
}

TEST_CASE("the recurrent cells equal LibTorch's, with episodes that begin inside a sequence") {
  constexpr int64_t kStepCount = 6;
  for (const auto [gate_count, hidden_size, batch_size] :
       {std::array<int64_t, 3>{3, 21, 5}, {4, 21, 5}, {3, 64, 35}, {4, 1, 1}, {4, 30, 290}}) {
    Random random(4, "cells");
    const Tensor gates =
        make_normal_tensor({kStepCount, batch_size, gate_count * hidden_size}, random);
    const Tensor initial_state =
        make_normal_tensor({batch_size, (gate_count - 2) * hidden_size}, random);
    const Tensor carry_mask =
        make_normal_tensor({kStepCount, batch_size}, random).gt(-0.7).to(at::kFloat);
    const Tensor weight = make_normal_tensor({gate_count * hidden_size, hidden_size}, random) /
                          std::sqrt(hidden_size);
    const Tensor bias = make_normal_tensor({gate_count * hidden_size}, random);
    const Tensor outputs_grad = make_normal_tensor({kStepCount * batch_size, hidden_size}, random);

    const auto make_leaf = [](const Tensor& tensor) {
      return tensor.to(at::kDouble).requires_grad_();
    };
    const std::array leaves{make_leaf(gates), make_leaf(weight), make_leaf(bias)};
    const Tensor identity = torch::eye(gate_count * hidden_size, at::kDouble);
    const Tensor zeros = torch::zeros_like(leaves[2]);
    std::vector<Tensor> outputs;
    Tensor state = initial_state.to(at::kDouble);
    for (int64_t step = 0; step < kStepCount; ++step) {
      state = state * carry_mask[step].unsqueeze(1);
      if (gate_count == 3) {
        state = torch::gru_cell(leaves[0][step], state, identity, leaves[1], zeros, leaves[2]);
      } else {
        const auto [output, cell_state] = torch::lstm_cell(leaves[0][step], state.chunk(2, 1),
                                                           identity, leaves[1], zeros, leaves[2]);
        state = torch::cat({output, cell_state}, 1);
      }
      outputs.push_back(state.narrow(1, 0, hidden_size));
    }
    const Tensor expected = torch::cat(outputs);
    expected.backward(outputs_grad.to(at::kDouble));

    for_each_backend([&](const Backend& backend) {
      RecurrentCell cell(backend, {hidden_size, gate_count * hidden_size});
      const std::vector<Tensor> parameters = cell.parameters();
      parameters[0].set_data(weight);
      parameters[1].set_data(bias);
      const Tensor flat_grad = torch::zeros_like(flatten_parameters(backend, cell));
      const Tensor input = gates.flatten(0, 1).clone().requires_grad_();
      RecurrentState recurrent_state{initial_state, carry_mask};
      const Tensor actual = cell.forward(input, recurrent_state);
      actual.backward(outputs_grad);
      for (const Tensor& parameter : cell.parameters())
        view_like(flat_grad, parameter).copy_(parameter.grad());
      CHECK(compute_max_error(
                {actual, recurrent_state.state, input.grad(), view_like(flat_grad, parameters[0]),
                 view_like(flat_grad, parameters[1])},
                {expected, state, leaves[0].grad().flatten(0, 1), leaves[1].grad(),
                 leaves[2].grad()}) < 1e-5);
    });
  }
}

}  // namespace dqn::test
