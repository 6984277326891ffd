// Compares each fused operator with its stock expression in double precision.
#include "agent/optimizer.h"
#include "ops/conv.h"
#include "ops/losses.h"
#include "ops/noise.h"
#include "ops/rows.h"
#include "ops/temporary.h"
#include "support/tensors.h"
#include "support/test_doubles.h"

#include <thread>

namespace dqn::test {
namespace {

using Tensors = std::vector<Tensor>;
using Operator = std::function<Tensors(const Backend&, const Tensors&)>;

void check_against_stock(const Tensors& inputs, const Operator& op, double tolerance = 1e-5) {
  const auto copy_inputs = [&](at::ScalarType dtype) {
    Tensors converted;
    for (const Tensor& input : inputs) {
      const bool is_floating_point = input.defined() && input.is_floating_point();
      converted.push_back(is_floating_point ? input.to(dtype, false, /*copy=*/true) : input);
    }
    return converted;
  };
  const Tensors expected = op(Backend{}, copy_inputs(at::kDouble));
  for_each_simd_target([&](const Backend& backend) {
    const Tensors actual = op(backend, copy_inputs(at::kFloat));
    for (size_t output_index = 0; output_index < expected.size(); ++output_index) {
      CAPTURE(output_index);
      CHECK(compute_relative_error(actual[output_index], expected[output_index]) <= tolerance);
    }
  });
}

// Calls body(row_count, group_count, size, random) with sizes above and below each SIMD width.
void for_each_shape(const std::function<void(int64_t, int64_t, int64_t, Random&)>& body) {
  Random random(2, "shapes");
  for (const auto [row_count, group_count, size] :
       std::vector<std::array<int64_t, 3>>{{1, 1, 1},
                                           {5, 2, 1},
                                           {33, 9, 1},
                                           {3, 200, 1},
                                           {7, 3, 2},
                                           {18, 4, 16},
                                           {9, 17, 17},
                                           {4, 2, 51}}) {
    INFO(row_count, " rows, ", group_count, " groups of ", size);
    body(row_count, group_count, size, random);
  }
}

Tensor sample_group_indices(int64_t row_count, int64_t group_count, Random& random) {
  return make_normal_tensor({row_count, group_count}, random).argmax(1);
}

}  // namespace

TEST_CASE("masked_argmax and masked_softmax match stock, with and without a mask") {
  for_each_shape([](int64_t row_count, int64_t column_count, int64_t /*size*/, Random& random) {
    const Tensor values =
        make_normal_tensor({row_count, column_count}, random).mul(2).round();  // with ties
    const Tensor mask = make_normal_tensor({row_count, column_count}, random).gt(0);
    mask[0].fill_(false);
    for (const Tensor& optional_mask : {Tensor(), mask}) {
      check_against_stock(
          {values, optional_mask}, [](const Backend& backend, const Tensors& operands) {
            const SoftmaxPolicy policy = masked_softmax(backend, operands[0], operands[1], 0.7);
            return Tensors{masked_argmax(backend, operands[0], operands[1]), policy.probs,
                           policy.neg_log_pi};
          });
    }
  });
}

TEST_CASE("group operators match stock") {
  for_each_shape([](int64_t row_count, int64_t group_count, int64_t size, Random& random) {
    const Tensors inputs{make_normal_tensor({row_count, group_count * size}, random).mul(4),
                         make_normal_tensor({size}, random),
                         sample_group_indices(row_count, group_count, random),
                         make_normal_tensor({row_count, group_count}, random)};
    check_against_stock(inputs, [&](const Backend& backend, const Tensors& operands) {
      return Tensors{softmax_groups(backend, operands[0], size),
                     dot_groups(backend, operands[0], operands[1]),
                     compute_softmax_means(backend, operands[0], operands[1]),
                     compute_softmax_means(backend, operands[0].mul(64), operands[1]),
                     select_group(backend, operands[0], operands[2], size),
                     sum_weighted_groups(backend, operands[0], operands[3], size)};
    });
  });
}

TEST_CASE("row operators match stock") {
  for_each_shape([](int64_t row_count, int64_t /*groups*/, int64_t size, Random& random) {
    const Tensors inputs{make_normal_tensor({row_count, size}, random),
                         make_normal_tensor({row_count}, random),
                         make_normal_tensor({row_count}, random),
                         make_normal_tensor({size}, random), make_normal_tensor({size}, random)};
    check_against_stock(inputs, [](const Backend& backend, const Tensors& operands) {
      return Tensors{scale_rows(backend, operands[0], operands[1], operands[2]),
                     scale_rows(backend, operands[3], operands[1], operands[2]),
                     add_clamped(backend, operands[1], operands[2], -0.9, 0.3),
                     standardize(backend, operands[0], operands[3], operands[4], 1.5)};
    });
    check_against_stock(
        {make_normal_tensor({row_count, size + 1}, random).softmax(1),
         make_normal_tensor({row_count, size + 1}, random)},
        [](const Backend& backend, const Tensors& operands) {
          return Tensors{project_distribution(backend, operands[0], operands[1], -1, 1.5)};
        });
  });
}

TEST_CASE("discretize_normal matches stock, for means inside and outside the support") {
  Random random(5, "means");
  for (const int64_t atom_count : {2, 7, 16, 17, 51, 101}) {
    for (const double stddev : {0.3, 0.8, 3.0}) {
      INFO(atom_count, " atoms, stddev ", stddev);
      check_against_stock(
          {make_normal_tensor({40}, random)},
          [&](const Backend& backend, const Tensors& operands) {
            return Tensors{discretize_normal(backend, operands[0], -1, 1.5, atom_count, stddev)};
          },
          3e-5);
    }
  }
}

TEST_CASE("discretize_normal and compute_softmax_means give precomputed values, and keep NaN") {
  for_each_backend([](const Backend& backend) {
    // Each side atom has exp(-1 / (2 stddev^2)) = 1/2 of the middle atom's density.
    const double stddev = 1 / std::sqrt(2 * std::log(2));
    check_close(discretize_normal(backend, make_float_tensor({3, -9}), 1, 5, 3, stddev),
                {0.25, 0.5, 0.25, 0.64, 0.32, 0.04});
    const Tensor support = make_float_tensor({-4, 8});
    check_close(
        compute_softmax_means(backend, make_float_tensor({3, 1, 5, 5}, {1, 4}).log(), support),
        {-1, 2});
    const float nan = std::numeric_limits<float>::quiet_NaN();
    CHECK(discretize_normal(backend, make_float_tensor({nan}), 1, 5, 51, 0.8)
              .sum()
              .isnan()
              .item<bool>());
    CHECK(compute_softmax_means(backend, make_float_tensor({nan, 1}, {1, 2}), support)
              .isnan()
              .item<bool>());
  });
}

TEST_CASE("each operator differentiates with respect to any input that requires a gradient") {
  Random random(3, "records");
  const Tensor group_indices = make_int_tensor({1, 0, 1});
  const auto make_input = [&](at::IntArrayRef shape) { return make_normal_tensor(shape, random); };
  using BackendRef = const Backend&;
  using TensorsRef = const Tensors&;
  const std::vector<std::pair<Tensors, std::function<Tensor(BackendRef, TensorsRef)>>> cases{
      {{make_input({3, 4})},
       [](BackendRef backend, TensorsRef x) {
         return masked_softmax(backend, x[0], {}, 0.7).probs;
       }},
      {{make_input({3, 4})},
       [](BackendRef backend, TensorsRef x) {
         return masked_softmax(backend, x[0], {}, 0.7).neg_log_pi;
       }},
      {{make_input({3, 4})},
       [](BackendRef backend, TensorsRef x) { return softmax_groups(backend, x[0], 2); }},
      {{make_input({3, 4}), make_input({2})},
       [](BackendRef backend, TensorsRef x) { return dot_groups(backend, x[0], x[1]); }},
      {{make_input({3, 4}), make_input({2})},
       [](BackendRef backend, TensorsRef x) { return compute_softmax_means(backend, x[0], x[1]); }},
      {{make_input({3})},
       [](BackendRef backend, TensorsRef x) {
         return discretize_normal(backend, x[0], -4, 4, 5, 0.8);
       }},
      {{make_input({3, 4})},
       [&](BackendRef backend, TensorsRef x) {
         return select_group(backend, x[0], group_indices, 2);
       }},
      {{make_input({3, 4}), make_input({3, 2})},
       [](BackendRef backend, TensorsRef x) {
         return sum_weighted_groups(backend, x[0], x[1], 2);
       }},
      {{make_input({3, 4}), make_input({3, 2})},
       [](BackendRef backend, TensorsRef x) { return center_groups(backend, x[0], x[1]); }},
      {{make_input({3, 4}), make_input({3}), make_input({3})},
       [](BackendRef backend, TensorsRef x) { return scale_rows(backend, x[0], x[1], x[2]); }},
      {{make_input({3}), make_input({3})},
       [](BackendRef backend, TensorsRef x) { return add_clamped(backend, x[0], x[1], 2, 9); }},
      {{make_input({3, 4}), make_input({4}), make_input({4})},
       [](BackendRef backend, TensorsRef x) { return standardize(backend, x[0], x[1], x[2], 9); }},
      {{make_input({3, 4}), make_input({3, 4})},
       [](BackendRef backend, TensorsRef x) {
         return project_distribution(backend, x[0], x[1], -3, 3);
       }},
      {{make_input({3, 4}), make_input({3, 1}), make_input({3})},
       [&](BackendRef backend, TensorsRef x) {
         return compute_selected_action_loss(backend, kernels::LossKind::huber, 1, x[0],
                                             group_indices, x[1], x[2])
             .mean;
       }},
      {{make_input({2, 5, 5, 16})},
       [](BackendRef backend, TensorsRef x) { return max_pool(backend, x[0]); }},
      {{make_input({2, 5, 5, 16}), make_input({16, 16, 3, 3}), make_input({16})},
       [](BackendRef backend, TensorsRef x) {
         return convolve(backend, {5, 5, 16, 16, 3}, x[0], 1, x[1], x[2]);
       }},
  };
  for (size_t index = 0; index < cases.size(); ++index) {
    for (size_t input_index = 0; input_index < cases[index].first.size(); ++input_index) {
      INFO("input ", input_index, " of case ", index);
      check_against_stock(cases[index].first, [&](const Backend& backend, const Tensors& operands) {
        operands[input_index].requires_grad_();
        cases[index].second(backend, operands).square().sum().backward();
        return Tensors{operands[input_index].grad()};
      });
    }
  }
}

TEST_CASE("center_groups and its gradients match stock") {
  for_each_shape([](int64_t row_count, int64_t group_count, int64_t size, Random& random) {
    const Tensors inputs{make_normal_tensor({row_count, group_count * size}, random),
                         make_normal_tensor({row_count, size}, random),
                         make_normal_tensor({row_count, group_count * size}, random)};
    check_against_stock(inputs, [](const Backend& backend, const Tensors& operands) {
      const Tensor out =
          center_groups(backend, operands[0].requires_grad_(), operands[1].requires_grad_());
      out.backward(operands[2]);
      return Tensors{out, operands[0].grad(), operands[1].grad()};
    });
  });
}

TEST_CASE("losses, TD errors and loss gradients match stock") {
  using Kind = kernels::LossKind;
  for_each_shape([](int64_t row_count, int64_t group_count, int64_t size, Random& random) {
    for (const Kind kind : size == 1 ? std::array{Kind::huber, Kind::squared}
                                     : std::array{Kind::cross_entropy, Kind::quantile_huber}) {
      const Tensor target = make_normal_tensor({row_count, size}, random);
      for (const Tensor& weight : {Tensor(), make_normal_tensor({row_count}, random).abs()}) {
        const Tensors inputs{make_normal_tensor({row_count, group_count * size}, random),
                             sample_group_indices(row_count, group_count, random),
                             kind == Kind::cross_entropy ? target.softmax(1) : target, weight};
        for (const auto& variant : {std::pair{0.0, 0}, {0.3, 0}, {0.3, size > 3 ? 2 : 0}}) {
          const auto [mean_threshold, tail_count] = variant;
          const Tensor levels =
              tail_count > 0 ? make_normal_tensor({size}, random).sigmoid() : Tensor();
          check_against_stock(inputs, [&](const Backend& backend, const Tensors& operands) {
            const Loss loss = compute_selected_action_loss(
                backend, kind, 0.8, operands[0].requires_grad_(), operands[1], operands[2],
                operands[3], mean_threshold, levels, tail_count);
            loss.mean.mul(weight.defined() ? 3 : 1).backward();
            return Tensors{loss.mean, loss.td_errors, operands[0].grad()};
          });
        }
      }
    }
  });
}

TEST_CASE("the optimizer step matches stock for each update rule") {
  Random random(4, "steps");
  for (const char* rule :
       {"optimizer=adam", "optimizer=rmsprop clip_norm=0", "optimizer=sgd clip_norm=0.5",
        "optimizer=adam target_every=5 clip_norm=1", "optimizer=centered_rmsprop clip_norm=1"}) {
    for (const int64_t size : {1, 15, 513, 9001}) {
      INFO(rule, " on ", size);
      const Tensors inputs{make_normal_tensor({size}, random), make_normal_tensor({size}, random),
                           make_normal_tensor({4, size}, random)};
      check_against_stock(inputs, [&](const Backend& backend, const Tensors& operands) {
        // Three parameters; the second is frozen from step 2.
        const std::vector<int64_t> sizes{size / 3, size / 2, size - size / 3 - size / 2};
        Optimizer optimizer(backend, resolve_config(override_options({}, rule)).learner.optimizer,
                            operands[0], operands[0].split_with_sizes(sizes), operands[1]);
        optimizer.set_clip_norm(override_options({}, rule).clip_norm.value_or(0));
        Tensor norm;
        for (int step = 0; step < 4; ++step) {
          Tensors gradients = operands[2][step].split_with_sizes(sizes);
          if (step >= 2) gradients[1].reset();
          optimizer.begin_step(0.1);
          norm = optimizer.step(gradients);
        }
        return Tensors{operands[0], operands[1], norm};
      });
    }
  }
}

TEST_CASE("one step of each update rule matches precomputed values") {
  for_each_backend([](const Backend& backend) {
    const auto run_one_step = [&](const char* rule) {
      const Tensor weights = make_float_tensor({1, 1});
      const Tensor target = make_float_tensor({0, 2});
      Optimizer optimizer(backend, resolve_config(override_options({}, rule)).learner.optimizer,
                          weights, {weights}, target);
      optimizer.set_clip_norm(override_options({}, rule).clip_norm.value_or(0));
      optimizer.begin_step(0.1);
      optimizer.step(std::array{make_float_tensor({3, -4})});
      return std::pair(weights, target);
    };
    const auto [weights, target] = run_one_step("optimizer=sgd clip_norm=1 tau=0.5");
    check_close(weights, {0.94, 1.08});
    check_close(target, {0.47, 1.54});
    check_close(run_one_step("optimizer=adam").first, {0.9, 1.1});
    check_close(run_one_step("optimizer=rmsprop").first, {0, 2});
    const double centered_step = 0.1 / std::sqrt(0.05 - 0.05 * 0.05);
    check_close(run_one_step("optimizer=centered_rmsprop").first,
                {1 - centered_step, 1 + centered_step});
    check_close(run_one_step("target_every=1").second, {0, 2});
  });
}

TEST_CASE("the moments of a dead unit never become denormal") {
  for_each_simd_target([](const Backend& backend) {
    const Tensor weights = make_float_tensor({1});
    Optimizer optimizer(backend, make_default_config().learner.optimizer, weights, {weights},
                        make_float_tensor({1}));
    for (int step = 0; step < 30'000; ++step) {
      optimizer.begin_step(1e-3);
      optimizer.step(std::array{make_float_tensor({step == 0 ? 1e-12F : 0})});
      if (step % 50 != 0) continue;
      for (const auto& [name, bytes] : StateSnapshot(optimizer).get_blocks()) {
        if (!name.ends_with("moment")) continue;
        REQUIRE(std::fpclassify(*reinterpret_cast<const float*>(bytes.data())) != FP_SUBNORMAL);
      }
    }
  });
}

TEST_CASE("a pooled tensor is reused only when it is unreferenced") {
  // A new thread has an empty pool, which isolates this test from the others.
  std::jthread([] {
    const void* address = make_temporary({3, 5}).data_ptr();
    Tensor view = make_temporary({3, 5}).detach();
    CHECK(view.data_ptr() == address);
    CHECK(make_temporary({3, 5}).data_ptr() != address);
    view.reset();
    CHECK(make_temporary({3, 5}).requires_grad_().data_ptr() == address);
    CHECK(!make_temporary({3, 5}).requires_grad());
  });
}

TEST_CASE("sample_noise gives the signed square root of a standard normal") {
  const Tensor noise = make_host_tensor({200'000});
  Random random(6, "noise");
  sample_noise(random, {data(noise), 200'000});
  const Tensor signed_squares = noise.mul(noise.abs());
  CHECK(std::abs(to_vector(signed_squares.mean())[0]) < 0.01);
  CHECK(std::abs(to_vector(signed_squares.var())[0] - 1) < 0.015);
  CHECK(std::abs(to_vector(signed_squares.pow(4).mean())[0] - 3) < 0.1);
  CHECK(std::abs(to_vector(noise.slice(0, 1).mul(noise.slice(0, 0, -1)).mean())[0]) < 0.01);
}

}  // namespace dqn::test
