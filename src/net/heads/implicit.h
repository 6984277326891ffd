#pragma once

#include <algorithm>
#include <numbers>

#include "net/dense_layers.h"
#include "net/heads/head_module.h"

namespace dqn {

// IQN (Dabney, Ostrovski, Silver and Munos, 2018): the quantile of an action's return at any level,
//   z(tau) = layers(features * ReLU(W cos(pi i tau) + b)), for i from 1 to 64.
// Each pass samples one level from each of n equal strata, shared by the batch, or uses their
// midpoints if `noise` is null. Outputs are [batch, actions * n]. If risk < 1, a second set follows
// for levels in the lower tail, and is used for action selection.
//
// Fitting the mean of random levels would flatten z within each stratum and bias the tails. So
// there are n + 2 levels: the fixed midpoints of the two outer strata, the inner strata, then one
// level beyond each fixed midpoint. The first n give the mean; see kernels/losses.h.
class ImplicitHead final : public HeadModule {
 public:
  ImplicitHead(const Backend& backend, const HeadConfig& config)
      : HeadModule(backend, 1),
        stratum_count_(config.atoms.value_or(16)),
        level_count_(stratum_count_ + kTailCount),
        risk_(config.risk) {
    const at::TensorOptions options = backend.get_tensor_options();
    frequencies_ = (torch::arange(kCosineCount, options).to(at::kDouble) + 1) * std::numbers::pi;
    const Tensor strata = torch::arange(stratum_count_, options);
    const Tensor outer_midpoints = strata.slice(0, 0, stratum_count_, stratum_count_ - 1) + 0.5;
    stratum_starts_ = torch::cat({outer_midpoints, strata.slice(0, 1, -1), strata.slice(0, 0, 1),
                                  outer_midpoints.slice(0, 1)});
    stratum_widths_ = torch::ones({level_count_}, options);
    stratum_widths_.narrow(0, 0, kTailCount).zero_();
    stratum_widths_.narrow(0, stratum_count_, kTailCount).fill_(0.5);
    midpoints_ = (stratum_starts_ + stratum_widths_ / 2) / stratum_count_;
    midpoint_cosines_ = compute_cosines(midpoints_);
    probs_ = torch::zeros({level_count_}, options);
    probs_.narrow(0, 0, stratum_count_).fill_(1 / static_cast<double>(stratum_count_));
  }

  [[nodiscard]] int64_t get_rows_per_sample() const override {
    return level_count_ * get_set_count();
  }

  void register_parameters(int64_t feature_count) override {
    const LayerShape shape{
        .input_count = kCosineCount, .output_count = feature_count, .relu = true, .gain = 0.1};
    embedding_ =
        register_module("embedding", std::make_shared<DenseStack>(backend(), std::vector{shape}));
  }

  // A bias of 1 makes the initial feature scaling close to the identity.
  void initialize(Random& random) override {
    embedding_->initialize(random, 0);
    embedding_->last_layer().bias.detach().fill_(1);
  }

  Tensor forward(const Tensor& features, LayersFunction layers, Random* noise) override {
    const Tensor levels = noise != nullptr ? sample_levels(*noise) : midpoints_;
    if (torch::GradMode::is_enabled()) training_levels_ = levels;
    const Tensor scales =
        embedding_->forward({noise != nullptr ? compute_cosines(levels) : midpoint_cosines_});
    const Tensor rows = layers((features.unsqueeze(1) * scales).flatten(0, 1));
    return rows.view({-1, get_set_count(), level_count_, rows.size(1)}).transpose(2, 3).flatten(1);
  }

  // Q = the mean of z(tau)
  [[nodiscard]] Tensor compute_values(const Tensor& outputs) const override {
    return dot_groups(backend(), select_level_set(outputs, get_set_count() - 1), probs_);
  }
  [[nodiscard]] ReturnDistribution compute_distribution(const Tensor& outputs) const override {
    return make_uniform_distribution(
        view_as_groups(select_level_set(outputs, 0), level_count_).narrow(2, 0, stratum_count_));
  }
  [[nodiscard]] ValueReduction get_value_reduction() const override { return ValueReduction::mean; }
  [[nodiscard]] Tensor compute_feature_scales() const override {
    return embedding_->forward(
        {midpoint_cosines_.narrow(0, (get_set_count() - 1) * level_count_, stratum_count_)});
  }

  // target_j = r + discount * z(s', a', tau'_j)
  [[nodiscard]] Tensor compute_target(const Bootstrap& bootstrap,
                                      const Tensor& next_outputs) const override {
    return apply_bellman_backup(
        bootstrap, select_next_action(bootstrap, select_level_set(next_outputs, 0), level_count_));
  }

  // The quantile Huber loss, at the levels of the latest forward pass that autograd recorded.
  [[nodiscard]] Loss compute_loss(const Tensor& outputs, const Tensor& action,
                                  const Tensor& target_values, const Tensor& weight,
                                  const ScaledHyperparameters& hyperparameters) const override {
    return compute_selected_action_loss(backend(), kernels::LossKind::quantile_huber,
                                        hyperparameters.quantile_delta,
                                        select_level_set(outputs, 0), action, target_values, weight,
                                        hyperparameters.huber_delta, training_levels_, kTailCount);
  }
  [[nodiscard]] double get_loss_term_count() const override {
    return static_cast<double>(stratum_count_);
  }

 private:
  static constexpr int64_t kTailCount = 2;
  static constexpr int64_t kCosineCount = 64;

  int64_t get_set_count() const { return risk_ < 1 ? 2 : 1; }
  Tensor select_level_set(const Tensor& outputs, int64_t set_index) const {
    return get_set_count() == 1 ? outputs : outputs.chunk(2, 1)[set_index];
  }

  // A device uses its own generator: host values would be constants in a recorded update graph.
  Tensor sample_levels(Random& random) const {
    const bool is_cpu = midpoints_.is_cpu();
    const Tensor offsets = is_cpu ? make_host_tensor({level_count_}) : torch::rand_like(midpoints_);
    if (is_cpu) std::generate_n(data(offsets), level_count_, [&] { return random.uniform(); });
    // In fp32 at any precision, since the cosines multiply a level's rounding error by up to 200.
    const Tensor starts = stratum_starts_.to(at::kFloat);
    const Tensor positions = starts.addcmul(stratum_widths_.to(at::kFloat), offsets);
    return positions.div_(stratum_count_).to(midpoints_.dtype());
  }

  Tensor compute_cosines(const Tensor& levels) const {
    // The angles reach 200, where fp32 would round them by 1e-5.
    const Tensor all_levels = get_set_count() == 1 ? levels : torch::cat({levels, levels * risk_});
    return all_levels.to(at::kDouble).outer(frequencies_).cos_().to(levels.dtype());
  }

  int64_t stratum_count_;
  int64_t level_count_;  // levels per set
  double risk_;
  Tensor stratum_starts_;  // [level_count_], in stratum widths
  Tensor stratum_widths_;  // [level_count_]: 1, or 0 for a fixed level, 0.5 for a tail
  Tensor midpoints_;
  Tensor frequencies_;
  Tensor midpoint_cosines_;
  Tensor probs_;
  Tensor training_levels_;
  std::shared_ptr<DenseStack> embedding_;
};

}  // namespace dqn
