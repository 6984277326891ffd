#pragma once

#include <c10/util/FunctionRef.h>

#include "core/statistics.h"
#include "net/q_function.h"
#include "net/scaled_hyperparameters.h"
#include "ops/losses.h"

namespace dqn {

// The TD backup of a batch: return = reward + discount * (return of the next action or policy).
struct Bootstrap {
  Tensor reward;             // [batch]
  Tensor discount;           // [batch]
  Tensor action;             // [batch] or [batch, branches]; undefined if `policy` is defined
  Tensor policy;             // [batch, actions], probabilities
  bool is_branched = false;  // see ops/branches.h
};

// Interprets the network's outputs, [batch, actions * atoms], and defines their targets and loss.
// Heads are torch::nn::Modules (see head_module.h); this interface avoids that slow header.
class Head {
 public:
  virtual ~Head() = default;

  // Number of outputs per action.
  [[nodiscard]] virtual int64_t atom_count() const = 0;

  // Computes the outputs by applying `layers`, the network's dense layers, to any input. `features`
  // excludes the first layer's categorical lookups. Deterministic if `noise` is null.
  using LayersFunction = c10::function_ref<Tensor(const Tensor& features)>;
  virtual Tensor forward(const Tensor& features, LayersFunction layers, Random* /*noise*/) {
    return layers(features);
  }
  // Rows that `forward` passes to `layers` per sample. If above 1, `features` comes from a hidden
  // layer, so that most of the network runs once.
  [[nodiscard]] virtual int64_t get_rows_per_sample() const { return 1; }
  // For a head with parameters: called once each, in this order.
  virtual void register_parameters(int64_t /*feature_count*/) {}
  virtual void initialize(Random& /*random*/) {}

  // [batch, actions]: Q-values for action selection, or lower-tail means (CVaR) if risk < 1.
  [[nodiscard]] virtual Tensor compute_values(const Tensor& outputs) const = 0;
  // [batch, atoms]: the TD target for the outputs of the action taken.
  [[nodiscard]] virtual Tensor compute_target(const Bootstrap& bootstrap,
                                              const Tensor& next_outputs) const = 0;
  // The target for known scalar `returns`, [batch].
  [[nodiscard]] virtual Tensor compute_return_target(const Tensor& returns) const {
    return returns.view({-1, 1});
  }
  // `weight` is [batch], or undefined.
  [[nodiscard]] virtual Loss compute_loss(const Tensor& outputs, const Tensor& action,
                                          const Tensor& target_values, const Tensor& weight,
                                          const ScaledHyperparameters& hyperparameters) const = 0;
  // Number of terms summed in one transition's loss; the gradient scales with it.
  [[nodiscard]] virtual double get_loss_term_count() const { return 1; }

  // Converts an action's outputs x to another value normalization: matrix[atoms, atoms] x +
  // shift[atoms]. The default suits outputs that are returns.
  struct AffineTransform {
    Tensor matrix;
    Tensor shift;
  };
  [[nodiscard]] virtual AffineTransform compute_rescaling(const ValueNormalization& from,
                                                          const ValueNormalization& to) const;

  // The range of normalized returns that the head can represent, if bounded.
  [[nodiscard]] virtual std::optional<Range> get_support() const { return std::nullopt; }

  // The tensors are undefined unless the head learns the return distribution.
  [[nodiscard]] virtual ReturnDistribution compute_distribution(const Tensor& /*outputs*/) const {
    return {};
  }

  // The reduction that `compute_values` applies. The C export rejects `other`.
  enum class ValueReduction : uint8_t { other, mean, softmax_over_support };
  [[nodiscard]] virtual ValueReduction get_value_reduction() const { return ValueReduction::other; }
  // [rows, features]. If defined, values are averaged over passes with features scaled by each row.
  [[nodiscard]] virtual Tensor compute_feature_scales() const { return {}; }
  // [atoms], if `compute_values` is its mean under the softmax of each action's outputs and
  // `forward` is not overridden; otherwise undefined. See Network::has_separable_output.
  [[nodiscard]] virtual Tensor get_softmax_support() const { return {}; }
};

std::shared_ptr<Head> make_head(const Backend& backend, const HeadConfig& config);

}  // namespace dqn
