#include "agent/learner.h"

#include "run/presets.h"
#include "support/tensors.h"
#include "support/test_doubles.h"
#include "support/variants.h"

namespace dqn::test {
namespace {

const Spec kSpec{.shape = {5}, .actions = 3, .masked = true};

Transitions make_random_batch(const at::TensorOptions& tensor_options) {
  constexpr int64_t kRowCount = 21;
  Random rng(1, "batch");
  const auto draw_normal = [&](at::IntArrayRef shape) {
    return make_normal_tensor(shape, rng).to(tensor_options);
  };
  const Tensor action_scores = make_normal_tensor({kRowCount, 3}, rng);
  return {.observation = draw_normal({kRowCount, 5}),
          .mask = action_scores.gt(-0.5).logical_or(action_scores.eq(action_scores.amax(1, true))),
          .action = action_scores.argmax(1),
          .reward = draw_normal({kRowCount}),
          .discount = draw_normal({kRowCount}).sigmoid(),
          .next_observation = draw_normal({kRowCount, 5}),
          .next_mask = draw_normal({kRowCount, 3}).gt(-0.5),
          .weight = draw_normal({kRowCount}).sigmoid()};
}

Options make_variant_options(const std::string& variant) {
  return override_options(
      override_options(preset("grid"), "hidden=24,19 munchausen_temperature=0.3"), variant);
}

}  // namespace

TEST_CASE("every variant has the same loss and gradient on the fused and the stock path") {
  for (const std::string& variant : make_variants(20, 1)) {
    CAPTURE(variant);
    Learner stock_learner(kReferenceBackend, resolve_config(make_variant_options(variant)).learner,
                          kSpec);
    const Loss expected = stock_learner.compute_loss(make_random_batch(at::kDouble));
    const Tensor gradient =
        compute_flat_gradient(stock_learner.online(), stock_learner.compute_gradients(expected));
    for_each_simd_target([&](const Backend& backend) {
      Learner fused_learner(backend, resolve_config(make_variant_options(variant)).learner, kSpec);
      const Loss loss = fused_learner.compute_loss(make_random_batch(at::kFloat));
      CHECK(loss.mean.grad_fn() != nullptr);
      CHECK(compute_relative_error(loss.mean, expected.mean) < 1e-5);
      CHECK(compute_relative_error(loss.td_errors, expected.td_errors) < 1e-5);
      CHECK(compute_relative_error(compute_flat_gradient(fused_learner.online(),
                                                         fused_learner.compute_gradients(loss)),
                                   gradient) < 1e-5);
    });
  }
}

TEST_CASE("a recurrent network has the same gradient on both paths, in every variant") {
  for (const std::string& variant : make_variants(6, 3)) {
    CAPTURE(variant);
    const Options options = override_options(
        make_variant_options(variant),
        "recurrent=lstm memory_size=5 batch_size=3 burn_in=1 sequence_length=7 n_step=2");
    const auto make_sequence_batch = [](const at::TensorOptions& tensor_options) {
      Transitions batch = make_random_batch(tensor_options);
      Random rng(2, "sequences");
      batch.observation = make_normal_tensor({30, 5}, rng).to(tensor_options);
      batch.mask = make_normal_tensor({30, 3}, rng).gt(-1);
      batch.mask.narrow(0, 3, 21).copy_(make_random_batch(tensor_options).mask);
      batch.state = make_normal_tensor({3, 10}, rng).to(tensor_options);
      batch.carry = make_normal_tensor({10, 3}, rng).gt(-1).to(tensor_options);
      batch.next_row = batch.action.new_ones({21}).cumsum(0).add(5);
      return batch;
    };
    Learner stock_learner(kReferenceBackend, resolve_config(options).learner, kSpec);
    const Tensor gradient = compute_flat_gradient(stock_learner, make_sequence_batch(at::kDouble));
    for_each_simd_target([&](const Backend& backend) {
      Learner fused_learner(backend, resolve_config(options).learner, kSpec);
      CHECK(compute_relative_error(
                compute_flat_gradient(fused_learner, make_sequence_batch(at::kFloat)), gradient) <
            2e-5);
    });
  }
}

TEST_CASE("the tutorial's network starts with He-normal weights, zero biases and an equal target") {
  const Learner learner(Backend{}, resolve_config(preset("grid")).learner,
                        {.shape = {2}, .actions = 4});
  const std::vector<NamedTensor> tensors = learner.online().get_named_tensors();
  int64_t parameter_count = 0;
  for (const auto& [name, tensor] : tensors) {
    parameter_count += tensor.numel();
    if (name.ends_with("bias")) CHECK(to_vector(tensor.abs().sum())[0] == 0);
  }
  CHECK(parameter_count == 4612);
  CHECK(std::abs(to_vector(tensors[2].tensor.var())[0] * 64 / 2 - 1) < 0.08);
  CHECK(learner.target_estimator().target_network()->weights().equal(learner.online().weights()));
}

}  // namespace dqn::test
