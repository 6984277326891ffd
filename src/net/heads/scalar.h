#pragma once

#include "net/heads/head_module.h"

namespace dqn {

// DQN (Mnih et al., 2015): each output is a Q-value.
class ScalarHead final : public HeadModule {
 public:
  ScalarHead(const Backend& backend, const HeadConfig& config)
      : HeadModule(backend, 1), uses_huber_loss_(config.uses_huber_loss) {}

  [[nodiscard]] Tensor compute_values(const Tensor& outputs) const override { return outputs; }
  [[nodiscard]] ValueReduction get_value_reduction() const override { return ValueReduction::mean; }

  // With td_error = target - Q(s, a), the Huber loss is td_error^2 / 2 up to delta, and
  // delta (|td_error| - delta / 2) beyond it. The squared loss is td_error^2.
  [[nodiscard]] Loss compute_loss(const Tensor& outputs, const Tensor& action,
                                  const Tensor& target_values, const Tensor& weight,
                                  const ScaledHyperparameters& hyperparameters) const override {
    const auto kind = uses_huber_loss_ ? kernels::LossKind::huber : kernels::LossKind::squared;
    return compute_selected_action_loss(backend(), kind, hyperparameters.huber_delta, outputs,
                                        action, target_values, weight);
  }

 private:
  bool uses_huber_loss_;
};

}  // namespace dqn
