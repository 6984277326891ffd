#pragma once

#include "net/heads/head_module.h"

namespace dqn {

// QR-DQN (Dabney, Rowland, Bellemare and Munos, 2018): output i of an action is the quantile z_i of
// its return at the level tau_i = (i + 1/2) / atoms.
class QuantileHead final : public HeadModule {
 public:
  QuantileHead(const Backend& backend, const HeadConfig& config)
      : HeadModule(backend, config.atoms.value_or(kDefaultAtomCount)),
        probs_(torch::full({atom_count()}, 1 / static_cast<double>(atom_count()),
                           backend.get_tensor_options())) {
    if (config.risk < 1)
      probs_ = condition_on_lower_tail({}, probs_.unsqueeze(0), atom_count(), config.risk)[0];
  }

  // Q = mean_i z_i, restricted to the lower tail if risk < 1.
  [[nodiscard]] Tensor compute_values(const Tensor& outputs) const override {
    return dot_groups(backend(), outputs, probs_);
  }
  [[nodiscard]] ValueReduction get_value_reduction() const override { return ValueReduction::mean; }

  [[nodiscard]] ReturnDistribution compute_distribution(const Tensor& outputs) const override {
    return make_uniform_distribution(view_as_groups(outputs, atom_count()));
  }

  // sum_i mean_j |tau_i - [u < 0]| Huber(u) / delta, where u = target_j - z_i.
  [[nodiscard]] Loss compute_loss(const Tensor& outputs, const Tensor& action,
                                  const Tensor& target_values, const Tensor& weight,
                                  const ScaledHyperparameters& hyperparameters) const override {
    return compute_selected_action_loss(backend(), kernels::LossKind::quantile_huber,
                                        hyperparameters.quantile_delta, outputs, action,
                                        target_values, weight, hyperparameters.huber_delta);
  }
  [[nodiscard]] double get_loss_term_count() const override {
    return static_cast<double>(atom_count());
  }

 private:
  Tensor probs_;
};

}  // namespace dqn
