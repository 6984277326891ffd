// Compares dqn::Learner with the reference implementation. Run with `scripts/test gradients`.
#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <map>

#include "agent/learner.h"
#include "backprop/reference.h"
#include "kernels/simd.h"
#include "ops/flat.h"
#include "run/presets.h"
#include "support/tensors.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

constexpr double kDoubleTolerance = 1e-10;
constexpr double kFloatTolerance = 1e-5;

struct ComparisonCase {
  std::string overrides;  // Applied to `preset_name`.
  int64_t input_count = 2;
  int64_t action_count = 4;
  std::string preset_name = "grid";
};

// The maximum relative error of each tensor, by name.
using TensorErrors = std::map<std::string, double>;

double get_max_error(const TensorErrors& errors) {
  return std::ranges::max_element(errors, {}, &TensorErrors::value_type::second)->second;
}

reference::Network to_reference_network(const Network& network) {
  reference::Network copy;
  for (const auto& [name, tensor] : network.get_named_tensors()) {
    if (name.ends_with("linear.weight")) {
      copy.push_back({static_cast<size_t>(tensor.size(1)), static_cast<size_t>(tensor.size(0)),
                      to_vector(tensor)});
    }
    if (name.ends_with("linear.bias")) copy.back().bias = to_vector(tensor);
    if (name.ends_with("norm.weight")) copy.back().gain = to_vector(tensor);
    if (name.ends_with("norm.bias")) copy.back().shift = to_vector(tensor);
  }
  return copy;
}

// dqn::Learner and the reference, with the same initial weights and batches.
class LearnerPair {
 public:
  LearnerPair(const Backend& backend, const ComparisonCase& test_case)
      : options_(override_options(preset(test_case.preset_name), test_case.overrides)),
        spec_{.shape = {test_case.input_count}, .actions = test_case.action_count},
        dtype_(backend.dtype),
        learner(backend, resolve_config(options_).learner, spec_),
        reference_learner(make_settings(), to_reference_network(learner.online()),
                          to_reference_network(reinitialize_target())) {
    draw_batch();
  }

  void draw_batch() {
    const int64_t batch_size = get_batch_size(options_);
    std::vector<int64_t> actions(batch_size);
    for (int64_t& action : actions) action = rng_.uniform_int(spec_.actions);
    tensors = {
        .observation = make_normal_tensor({batch_size, spec_.shape[0]}, rng_).to(dtype_),
        .action = make_int_tensor(actions),
        .reward = make_normal_tensor({batch_size}, rng_).to(dtype_),
        .discount =
            make_normal_tensor({batch_size}, rng_).gt(-1).to(at::kFloat).mul(0.95).to(dtype_),
        .next_observation = make_normal_tensor({batch_size, spec_.shape[0]}, rng_).to(dtype_)};
    batch.clear();
    for (int64_t i = 0; i < batch_size; ++i) {
      batch.push_back({to_vector(tensors.observation[i]), static_cast<size_t>(actions[i]),
                       to_vector(tensors.reward)[i], to_vector(tensors.next_observation[i]),
                       to_vector(tensors.discount)[i]});
    }
  }

  // Checks both Learner::compute_gradients and torch::autograd::grad.
  void compare_gradient(const reference::Network& expected, TensorErrors& errors) {
    const Network& online = learner.online();
    for (const Tensor& flat :
         {compute_flat_gradient(learner, tensors),
          compute_flat_gradient(online, torch::autograd::grad({learner.compute_loss(tensors).mean},
                                                              online.leaves()))}) {
      compare_tensors("gradient", online, expected, errors,
                      [&](const Tensor& tensor) { return view_like(flat, tensor); });
    }
  }

  void update_both(TensorErrors& errors, double tolerance) {
    const reference::Network gradient = reference_learner.compute_gradient(batch);
    compare_gradient(gradient, errors);
    learner.optimizer().begin_step(options_.lr);
    const auto [loss, gradient_norm] = learner.update(tensors);
    CHECK(compute_relative_error(to_vector(loss.mean), {reference_learner.compute_loss(batch)}) <=
          tolerance);
    CHECK(compute_relative_error(to_vector(gradient_norm), {compute_norm(gradient)}) <= tolerance);
    reference_learner.update(batch);
    compare_tensors("online", learner.online(), reference_learner.online, errors, std::identity());
    compare_tensors("target", *learner.target_estimator().target_network(),
                    reference_learner.target, errors, std::identity());
  }

  [[nodiscard]] reference::Settings make_settings() const {
    const ScaledHyperparameters scaled(resolve_config(options_).learner.thresholds);
    return {options_.loss == "huber", scaled.huber_delta,       scaled.clip_norm, options_.lr,
            options_.tau.value_or(0), uses_double_dqn(options_)};
  }

 private:
  // Distinct target weights expose a mix-up of the online and target networks.
  const Network& reinitialize_target() {
    learner.target_estimator().target_network()->initialize(rng_);
    return *learner.target_estimator().target_network();
  }

  template <class Projection>
  static void compare_tensors(std::string_view kind, const Network& network,
                              reference::Network expected, TensorErrors& errors,
                              const Projection& project) {
    const std::vector<NamedTensor> actual = network.get_named_tensors();
    // The parameters come first, and then the observation normalization, which is the identity.
    for (size_t i = 0; i < list_tensors(expected).size(); ++i) {
      double& max_error = errors[fmt::format("{} {}", kind, actual[i].name)];
      max_error = std::max(max_error, compute_relative_error(to_vector(project(actual[i].tensor)),
                                                             *list_tensors(expected)[i]));
    }
  }

  Options options_;
  Spec spec_;
  at::ScalarType dtype_;
  Random rng_{1, "comparison"};

 public:
  Learner learner;
  reference::Learner reference_learner;
  Transitions tensors;
  reference::Batch batch;
};

TensorErrors compare_ten_updates(const Backend& backend, const ComparisonCase& test_case,
                                 TensorErrors errors = {}) {
  CAPTURE(test_case.overrides);
  const double tolerance = backend.dtype == at::kDouble ? kDoubleTolerance : kFloatTolerance;
  LearnerPair pair(backend, test_case);
  for (int update_index = 0; update_index < 10; ++update_index) {
    pair.update_both(errors, tolerance);
    pair.draw_batch();
  }
  CHECK(get_max_error(errors) <= tolerance);
  return errors;
}

const ComparisonCase kUnclipped{"clip_norm=100"};
const ComparisonCase kClipped{"clip_norm=0.05"};

}  // namespace

TEST_SUITE_BEGIN("gradients");

TEST_CASE("the test cases cover both sides of the Huber threshold, with and without clipping") {
  LearnerPair pair(kReferenceBackend, kUnclipped);
  for (int update_index = 0; update_index < 10; ++update_index, pair.draw_batch()) {
    const auto quadratic_count = std::ranges::count_if(pair.batch, [&](const auto& transition) {
      return std::abs(pair.reference_learner.compute_td_error(transition)) < 1;
    });
    CHECK(quadratic_count >= 3);
    CHECK(quadratic_count <= 29);
    const double norm = compute_norm(pair.reference_learner.compute_gradient(pair.batch));
    CHECK(norm > 0.05);
    CHECK(norm < 100);
    pair.reference_learner.update(pair.batch);
  }
}

TEST_CASE("autograd matches the reference backpropagation over ten updates") {
  std::vector<std::pair<std::string, TensorErrors>> columns;
  const auto add_column = [&](const std::string& title, const Backend& backend) {
    TensorErrors errors;
    for (const ComparisonCase& test_case :
         {kUnclipped, kClipped, ComparisonCase{"loss=squared batch_size=64"}}) {
      errors = compare_ten_updates(backend, test_case, errors);
    }
    columns.emplace_back(title, errors);
  };
  add_column("double", kReferenceBackend);
  add_column("float", Backend{});
  for_each_simd_target(
      [&](const Backend& backend) { add_column(kernels::get_simd_target(), backend); });

  fmt::print(
      "Largest |autograd - by hand| / |by hand| over ten updates of the tutorial's network.\n"
      "Stock LibTorch in double and float, then the fused operators on each instruction "
      "set.\n{:32}",
      "");
  for (const auto& [title, errors] : columns) fmt::print("{:>10}", title);
  for (const auto& [name, unused] : columns.front().second) {
    fmt::print("\n{:32}", name);
    for (const auto& [title, errors] : columns) fmt::print("{:10.1e}", errors.at(name));
  }
  fmt::print("\n");
}

TEST_CASE("autograd matches the reference on the default network, with LayerNorm and Double DQN") {
  for (const char* overrides : {"", "huber_delta=1 clip_norm=0.05"}) {
    const ComparisonCase test_case{overrides, 8, 4, "default"};
    CHECK(
        compare_ten_updates(kReferenceBackend, test_case).contains("gradient torso.1.norm.weight"));
    for_each_backend([&](const Backend& backend) { compare_ten_updates(backend, test_case); });
  }
  // The comparison detects a target without Double DQN.
  LearnerPair pair(kReferenceBackend, {"", 8, 4, "default"});
  reference::Settings settings = pair.make_settings();
  REQUIRE(std::exchange(settings.use_double_dqn, false));
  const reference::Learner plain(settings, pair.reference_learner.online,
                                 pair.reference_learner.target);
  TensorErrors errors;
  pair.compare_gradient(plain.compute_gradient(pair.batch), errors);
  CHECK(get_max_error(errors) > kFloatTolerance);
}

TEST_CASE("autograd matches the reference at odd layer sizes and any depth") {
  for (const ComparisonCase& test_case :
       {ComparisonCase{"hidden=17 batch_size=1", 1, 2},
        ComparisonCase{"hidden=33,5,19 batch_size=7 huber_delta=0.5", 3, 11},
        ComparisonCase{"hidden=41,47 batch_size=49 clip_norm=0.1", 35, 3},
        ComparisonCase{"hidden= batch_size=17", 5, 2}}) {
    compare_ten_updates(kReferenceBackend, test_case);
    for_each_backend([&](const Backend& backend) { compare_ten_updates(backend, test_case); });
  }
}

TEST_CASE("autograd and the reference match finite differences") {
  for (const char* loss :
       {"loss=huber hidden=12,9", "loss=squared hidden=12,9", "hidden=12,9 layer_norm=true"}) {
    LearnerPair pair(kReferenceBackend, {loss});
    reference::Network numerical_gradient = pair.reference_learner.online;
    for (size_t t = 0; t < list_tensors(numerical_gradient).size(); ++t) {
      reference::Vector& weights = *list_tensors(pair.reference_learner.online)[t];
      for (size_t i = 0; i < weights.size(); ++i) {
        constexpr double kPerturbation = 1e-6;
        const double original_weight = std::exchange(weights[i], weights[i] + kPerturbation);
        const double perturbed_loss = pair.reference_learner.compute_loss(pair.batch);
        weights[i] = original_weight - kPerturbation;
        (*list_tensors(numerical_gradient)[t])[i] =
            (perturbed_loss - pair.reference_learner.compute_loss(pair.batch)) /
            (2 * kPerturbation);
        weights[i] = original_weight;
      }
    }
    reference::Network analytic_gradient = pair.reference_learner.compute_gradient(pair.batch);
    for (size_t t = 0; t < list_tensors(numerical_gradient).size(); ++t) {
      CHECK(compute_relative_error(*list_tensors(analytic_gradient)[t],
                                   *list_tensors(numerical_gradient)[t]) < 1e-7);
    }
    const auto compute_gradient_error = [&](LearnerPair& other) {
      TensorErrors errors;
      other.compare_gradient(numerical_gradient, errors);
      return get_max_error(errors);
    };
    CHECK(compute_gradient_error(pair) < 1e-7);
    for_each_simd_target([&](const Backend& backend) {
      LearnerPair fused_pair(backend, {loss});
      CHECK(compute_gradient_error(fused_pair) < kFloatTolerance);
    });
  }
}

TEST_CASE("an injected error fails the comparison") {
  LearnerPair pair(kReferenceBackend, kUnclipped);
  reference::Network gradient = pair.reference_learner.compute_gradient(pair.batch);
  SUBCASE("dividing by the batch size twice") {
    for (reference::Vector* tensor : list_tensors(gradient)) {
      for (double& value : *tensor) value /= static_cast<double>(pair.batch.size());
    }
  }
  SUBCASE("bootstrapping from the online network") {
    gradient = reference::Learner(pair.make_settings(), pair.reference_learner.online,
                                  pair.reference_learner.online)
                   .compute_gradient(pair.batch);
  }
  SUBCASE("one tensor with a relative error of 1e-4") {
    for (double& value : gradient.back().bias) value *= 1.0001;
  }
  TensorErrors errors;
  pair.compare_gradient(gradient, errors);
  CHECK(get_max_error(errors) > kFloatTolerance);
}

TEST_SUITE_END();

}  // namespace dqn::test
