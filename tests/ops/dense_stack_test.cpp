#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/linear.h>

#include "kernels/simd.h"
#include "net/dense_layers.h"
#include "ops/flat.h"
#include "ops/grouped_linear.h"
#include "support/tensors.h"

namespace dqn::test {
namespace {

struct StackCase {
  std::vector<LayerShape> layers;
  int64_t batch_size = 0;
  uint64_t seed = 0;
};

// Runs Linear, DenseStack, Linear. Returns two outputs, then the gradient of each parameter.
std::vector<Tensor> run_between_stock_layers(const Backend& backend, const StackCase& stack_case) {
  Random random(stack_case.seed, "weights");
  torch::nn::Linear input_layer(3, stack_case.layers.front().input_count);
  DenseStack stack(backend, stack_case.layers);
  torch::nn::Linear output_layer(stack_case.layers.back().output_count, 2);
  std::vector<Tensor> parameters;
  for (torch::nn::Module* module :
       std::array<torch::nn::Module*, 3>{input_layer.get(), &stack, output_layer.get()}) {
    for (const Tensor& parameter : module->parameters()) {
      const double scale = parameter.dim() == 2 ? std::pow(parameter.size(1), -0.5) : 0.5;
      parameter.set_data(
          make_normal_tensor(parameter.sizes(), random).mul(scale).to(backend.dtype));
      parameters.push_back(parameter);
    }
  }
  const Tensor buffer = flatten_parameters(backend, stack);
  const Tensor input = make_normal_tensor({stack_case.batch_size, 3}, random).to(backend.dtype);
  Random noise(stack_case.seed, "noise");
  // Two forward passes before one backward pass: each must keep its own activations and noise.
  const Tensor output = output_layer(stack.forward({input_layer(input)}, &noise));
  const Tensor second_output = output_layer(stack.forward({input_layer(input.flip(1))}, &noise));
  (output + second_output.square())
      .backward(make_normal_tensor(output.sizes(), random).abs().to(backend.dtype));

  const torch::NoGradGuard no_grad;
  std::vector<Tensor> results{output, stack.forward({input_layer(input)})};
  std::vector<Tensor> gradients;
  for (const Tensor& leaf : stack.parameters()) gradients.push_back(leaf.grad());
  const Tensor flat_gradients = torch::zeros_like(buffer);
  gather_gradients(stack.parameters(), gradients, flat_gradients);
  for (const Tensor& parameter : parameters) {
    results.push_back(parameter.is_alias_of(buffer) ? view_like(flat_gradients, parameter)
                                                    : parameter.grad());
  }
  return results;
}

StackCase make_mlp_case(const std::vector<int64_t>& widths, int64_t batch_size) {
  StackCase stack_case{.batch_size = batch_size};
  for (size_t i = 1; i < widths.size(); ++i) {
    stack_case.layers.push_back({widths[i - 1], widths[i], /*relu=*/i + 1 < widths.size()});
  }
  return stack_case;
}

struct GroupedCase {
  int64_t batch_size;
  int64_t input_size;
  int64_t group_count;
  int64_t group_size;
};

// Returns both grouped operators' outputs, then the gradients of the input and the parameters.
std::vector<Tensor> run_grouped_operators(const Backend& backend, const GroupedCase& shape) {
  Random random(1, "grouped");
  const auto draw_normal = [&](at::IntArrayRef sizes) {
    return make_normal_tensor(sizes, random).to(backend.dtype);
  };
  DenseStack stack(backend, {{shape.input_size, shape.group_count * shape.group_size}});
  for (const Tensor& parameter : stack.parameters())
    parameter.set_data(draw_normal(parameter.sizes()).mul(2 / std::sqrt(shape.input_size)));
  const Tensor buffer = flatten_parameters(backend, stack);
  const auto& weights = stack.weights().back();
  const Tensor input = draw_normal({shape.batch_size, shape.input_size}).requires_grad_();
  const Tensor support = draw_normal({shape.group_size});
  std::vector<Tensor> leaves = stack.parameters();
  leaves.push_back(input);
  std::vector<Tensor> results;
  const auto append_gradients = [&](const Tensor& output) {
    const auto gradients = torch::autograd::grad({output}, leaves, {draw_normal(output.sizes())});
    const Tensor flat_gradients = torch::zeros_like(buffer);
    gather_gradients(stack.parameters(), gradients, flat_gradients);
    results.insert(results.end(), {output, gradients.back(), flat_gradients});
  };
  // The second pass reuses the first one's gradient buffer, and selects other groups.
  for (int pass = 0; pass < 2; ++pass) {
    const Tensor indices = draw_normal({shape.batch_size, shape.group_count}).argmax(1);
    append_gradients(forward_selected_group(backend, weights, input, indices, shape.group_size));
  }
  append_gradients(forward_softmax_means(backend, weights, input, support));
  const torch::NoGradGuard no_grad;
  results.push_back(forward_softmax_means(backend, weights, input, support));
  return results;
}

}  // namespace

TEST_CASE("the grouped linear operators and their gradients match stock, for any thread count") {
  for (const GroupedCase& shape : std::vector<GroupedCase>{{1, 1, 1, 2},
                                                           {8, 5, 40, 7},
                                                           {9, 17, 19, 16},
                                                           {64, 64, 3, 51},
                                                           {33, 70, 5, 17},
                                                           {21, 150, 2, 201},
                                                           {300, 33, 2, 51}}) {
    INFO(shape.batch_size, " rows, ", shape.group_count, " groups of ", shape.group_size);
    const std::vector<Tensor> expected = run_grouped_operators(kReferenceBackend, shape);
    for_each_simd_target([&](Backend backend) {
      const std::vector<Tensor> actual = run_grouped_operators(backend, shape);
      CHECK(compute_max_error(actual, expected) <= 1e-5);
      ThreadPool thread_pool(3);
      backend.thread_pool = &thread_pool;
      CHECK(compute_max_error(run_grouped_operators(backend, shape), actual) == 0);
    });
  }
}

TEST_CASE("the fused stack matches the stock modules, between stock layers, for any shape") {
  std::vector<StackCase> stack_cases{
      make_mlp_case({300, 270, 5}, 37),      make_mlp_case({2, 20, 3}, 300),
      make_mlp_case({64, 64}, 530),          make_mlp_case({530, 140}, 70),
      make_mlp_case({65, 290, 131, 70}, 34), make_mlp_case({70, 64, 67}, 17),
      make_mlp_case({129, 99, 80}, 4),       make_mlp_case({5, 200, 70, 3}, 1100),
      make_mlp_case({257, 3}, 33),           make_mlp_case({400, 300, 2}, 1030)};
  Random random(8, "shapes");
  for (uint64_t seed = 0; seed < 60; ++seed) {
    StackCase& stack_case = stack_cases.emplace_back(
        StackCase{.batch_size = 1 + random.uniform_int(seed % 3 == 0 ? 5 : 70), .seed = seed});
    int64_t input_size = 1 + random.uniform_int(40);
    for (int64_t remaining_layers = 1 + random.uniform_int(4); remaining_layers > 0;
         --remaining_layers) {
      const int64_t output_size = 1 + random.uniform_int(remaining_layers == 1 ? 20 : 70);
      stack_case.layers.push_back({.input_count = std::exchange(input_size, output_size),
                                   .output_count = output_size,
                                   .relu = random.uniform_int(4) > 0,
                                   .layer_norm = output_size > 7 && random.uniform_int(3) == 0,
                                   .noisy = random.uniform_int(3) == 0});
    }
  }
  for (const StackCase& stack_case : stack_cases) {
    CAPTURE(stack_case.seed);
    const std::vector<Tensor> expected = run_between_stock_layers(kReferenceBackend, stack_case);
    for_each_simd_target([&](const Backend& backend) {
      CHECK(compute_max_error(run_between_stock_layers(backend, stack_case), expected) <= 1e-5);
    });
  }
}

TEST_CASE("results are bit-identical for any thread count") {
  StackCase layer_norm_case = make_mlp_case({9, 150, 140, 4}, 70);
  layer_norm_case.layers[1].layer_norm = true;
  StackCase noisy_case = make_mlp_case({260, 250, 4}, 34);
  noisy_case.layers[0].noisy = true;
  for (const StackCase& stack_case :
       {make_mlp_case({8, 256, 256, 4}, 128), make_mlp_case({70, 500, 301, 3}, 20),
        make_mlp_case({5, 300, 300, 90}, 1), make_mlp_case({4, 90, 300}, 700),
        make_mlp_case({601, 70, 3}, 40), make_mlp_case({300, 50}, 128), layer_norm_case,
        noisy_case}) {
    for_each_simd_target([&](Backend backend) {
      for (const bool bf16 : {false, kernels::has_bf16()}) {
        backend.bf16 = bf16;
        const std::vector<Tensor> single_thread_results =
            run_between_stock_layers(backend, stack_case);
        for (const int thread_count : {2, 3}) {
          ThreadPool thread_pool(thread_count);
          const Backend parallel_backend{.fused = true, .bf16 = bf16, .thread_pool = &thread_pool};
          CHECK(compute_max_error(run_between_stock_layers(parallel_backend, stack_case),
                                  single_thread_results) == 0);
        }
      }
    });
  }
}

TEST_CASE("the error of bf16 products is at the level of bf16 rounding" *
          doctest::skip(!kernels::has_bf16())) {
  ThreadPool thread_pool;
  for (StackCase stack_case : {make_mlp_case({64, 64}, 32), make_mlp_case({33, 301, 45}, 19),
                               make_mlp_case({270, 131, 35}, 301)}) {
    // Without ReLU: a sign flipped by rounding would change a gradient far more than the rounding.
    for (LayerShape& layer : stack_case.layers) layer.relu = false;
    const double error = compute_max_error(
        run_between_stock_layers({.fused = true, .bf16 = true, .thread_pool = &thread_pool},
                                 stack_case),
        run_between_stock_layers(kReferenceBackend, stack_case));
    CHECK(error < 0.01);
    CHECK(error > 0.0005);
  }
}

}  // namespace dqn::test
