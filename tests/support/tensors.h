#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <vector>

#include "agent/learner.h"
#include "core/random.h"
#include "ops/backend.h"

// LibTorch's logging header replaces doctest's macro by one that aborts.
#undef CHECK
#define CHECK(...) DOCTEST_CHECK(__VA_ARGS__)

namespace dqn::test {

// A float tensor of `values` with `shape`; one-dimensional by default.
Tensor make_float_tensor(const std::vector<float>& values, at::IntArrayRef shape = {-1});
Tensor make_int_tensor(const std::vector<int64_t>& values);
Tensor make_mask(const std::vector<float>& values, at::IntArrayRef shape);
Tensor make_normal_tensor(at::IntArrayRef shape, Random& random);
std::vector<double> to_vector(const Tensor& tensor);

// norm(actual - expected) / norm(expected).
double compute_relative_error(const std::vector<double>& actual,
                              const std::vector<double>& expected);
double compute_relative_error(const Tensor& actual, const Tensor& expected);

double compute_max_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected);
void check_close(const Tensor& actual, const std::vector<double>& expected);

// The stock operators in double precision: the reference for all comparisons.
inline const Backend kReferenceBackend{.dtype = at::kDouble};

// Gathers the leaves' `gradients` in the layout of network.weights(), which is the same on the
// fused and the stock path.
Tensor compute_flat_gradient(const Network& network, const std::vector<Tensor>& gradients);
// The same for the learner's gradient of the loss on `batch`.
Tensor compute_flat_gradient(Learner& learner, const Transitions& batch);
// Returns a view of `flat_gradient` for each of the network's named parameters.
std::vector<Tensor> split_by_parameter(const Network& network, const Tensor& flat_gradient);

// Runs `body` with the fused backend for each SIMD target that this CPU supports.
void for_each_simd_target(const std::function<void(const Backend&)>& body);
// Runs `body` with the stock backend, then as for_each_simd_target.
void for_each_backend(const std::function<void(const Backend&)>& body);

}  // namespace dqn::test
