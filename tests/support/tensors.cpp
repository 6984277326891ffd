#include "support/tensors.h"

#include <algorithm>
#include <cmath>

#include "kernels/simd.h"
#include "ops/flat.h"

namespace dqn::test {

Tensor make_float_tensor(const std::vector<float>& values, at::IntArrayRef shape) {
  const Tensor tensor = make_host_tensor({std::ssize(values)});
  std::ranges::copy(values, data(tensor));
  return tensor.view(shape).clone();
}

Tensor make_int_tensor(const std::vector<int64_t>& values) {
  return make_float_tensor({values.begin(), values.end()}).to(at::kLong);
}

Tensor make_mask(const std::vector<float>& values, at::IntArrayRef shape) {
  return make_float_tensor(values, shape).to(at::kBool);
}

Tensor make_normal_tensor(at::IntArrayRef shape, Random& random) {
  Tensor tensor = make_host_tensor(shape);
  std::generate_n(data(tensor), tensor.numel(), [&] { return random.normal(); });
  return tensor;
}

std::vector<double> to_vector(const Tensor& tensor) {
  const Tensor double_tensor = tensor.detach().to(at::kDouble).contiguous();
  return {data<double>(double_tensor), data<double>(double_tensor) + double_tensor.numel()};
}

double compute_relative_error(const std::vector<double>& actual,
                              const std::vector<double>& expected) {
  REQUIRE(actual.size() == expected.size());
  double squared_error = 0;
  double squared_norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    squared_error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    squared_norm += expected[i] * expected[i];
  }
  REQUIRE(std::isfinite(squared_error));
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_norm);
}

double compute_relative_error(const Tensor& actual, const Tensor& expected) {
  REQUIRE(actual.sizes().vec() == expected.sizes().vec());
  return compute_relative_error(to_vector(actual), to_vector(expected));
}

double compute_max_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  double max_error = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    max_error = std::max(max_error, compute_relative_error(actual[i], expected[i]));
  }
  return max_error;
}

void check_close(const Tensor& actual, const std::vector<double>& expected) {
  const std::vector<double> values = to_vector(actual);
  REQUIRE(values.size() == expected.size());
  for (size_t i = 0; i < values.size(); ++i) {
    CAPTURE(i);
    CHECK(values[i] == doctest::Approx(expected[i]).epsilon(1e-5));
  }
}

Tensor compute_flat_gradient(const Network& network, const std::vector<Tensor>& gradients) {
  Tensor flat_gradient = network.weights().new_zeros(network.weights().sizes());
  gather_gradients(network.leaves(), gradients, flat_gradient);
  return flat_gradient;
}

Tensor compute_flat_gradient(Learner& learner, const Transitions& batch) {
  return compute_flat_gradient(learner.online(),
                               learner.compute_gradients(learner.compute_loss(batch)));
}

std::vector<Tensor> split_by_parameter(const Network& network, const Tensor& flat_gradient) {
  std::vector<Tensor> views;
  for (const auto& [name, tensor] : network.get_named_tensors()) {
    if (tensor.is_alias_of(network.weights())) views.push_back(view_like(flat_gradient, tensor));
  }
  return views;
}

void for_each_simd_target(const std::function<void(const Backend&)>& body) {
  struct SimdTargetGuard {
    ~SimdTargetGuard() { kernels::set_simd_target(kernels::list_simd_targets().front()); }
  } const target_guard;
  ThreadPool thread_pool;
  for (const std::string& target : kernels::list_simd_targets()) {
    CAPTURE(target);
    kernels::set_simd_target(target);
    REQUIRE(kernels::get_simd_target() == target);
    body({.fused = true, .thread_pool = &thread_pool});
  }
}

void for_each_backend(const std::function<void(const Backend&)>& body) {
  body(Backend{});
  for_each_simd_target(body);
}

}  // namespace dqn::test
