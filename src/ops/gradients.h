#pragma once

#include <memory>
#include <vector>

#include "ops/backend.h"

namespace dqn {

// torch::autograd::grad for repeated calls with the same parameters. Defined in autograd.cpp.
class GradientEngine {
 public:
  GradientEngine(const Backend& backend, std::vector<Tensor> parameters);
  ~GradientEngine();

  // Gradients of loss_scale * loss, undefined for frozen or unused parameters. grad() is not set.
  std::vector<Tensor> compute_gradients(const Tensor& loss, const Tensor& loss_scale);

 private:
  struct Graph;
  std::vector<Tensor> parameters_;
  std::unique_ptr<Graph> graph_;
};

}  // namespace dqn
