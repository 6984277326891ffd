#pragma once

#include <memory>
#include <string>
#include <vector>

#include "config/config.h"
#include "core/random.h"
#include "core/value_normalization.h"
#include "env/environment.h"
#include "ops/backend.h"
#include "ops/recurrent_state.h"

namespace dqn {

class UserTorso;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Each action's possible returns and their probabilities. Both are [batch, actions, n].
struct ReturnDistribution {
  Tensor returns;
  Tensor probs;
};

// One layer's activations in a forward pass, for the report.
struct LayerActivations {
  std::string name;
  Tensor activations;  // [batch, units]
  Tensor weight;       // [units, previous layer's units]; undefined unless dense
  bool relu = false;
  ReturnDistribution distribution;  // output layer only, if the head is distributional
};

// Maps raw observations to one value per action. Arguments and results are host tensors on any
// device, and autograd does not record.
class QFunction {
 public:
  virtual ~QFunction() = default;

  // [batch, actions], normalized. Use these for action selection: a large offset would round away
  // their differences. Noisy layers sample from `noise`, or use their means if it is null. With a
  // null recurrent state, each row starts an episode.
  virtual Tensor compute_normalized_values(const Tensor& observations, Random* noise,
                                           RecurrentState* recurrent_state = nullptr) = 0;
  // [batch, actions], in reward units.
  Tensor compute_q_values(const Tensor& observations, Random* noise,
                          RecurrentState* recurrent_state = nullptr) {
    return denormalize(compute_normalized_values(observations, noise, recurrent_state));
  }
  [[nodiscard]] const ValueNormalization& value_normalization() const {
    return value_normalization_;
  }
  void set_value_normalization(const ValueNormalization& normalization) {
    value_normalization_ = normalization;
  }
  [[nodiscard]] virtual int64_t state_size() const { return 0; }

  // The inputs, hidden activations and Q-values, in fp32 as an export computes them.
  virtual std::vector<LayerActivations> compute_activations(const Tensor& observations,
                                                            RecurrentState* /*state*/ = nullptr) {
    return {{"inputs", observations}, {"actions", compute_q_values(observations, nullptr)}};
  }
  // Every tensor that `compute_normalized_values` depends on.
  [[nodiscard]] virtual std::vector<NamedTensor> get_named_tensors() const = 0;

  [[nodiscard]] virtual const UserTorso* user_torso() const { return nullptr; }

  // `other` must have the same architecture.
  void copy_from(const QFunction& other);
  [[nodiscard]] bool is_finite() const;
  void visit(StateVisitor& state);

 protected:
  [[nodiscard]] Tensor denormalize(const Tensor& normalized_q) const;

 private:
  ValueNormalization value_normalization_;
};

// The weights of the result are not initialized.
std::unique_ptr<QFunction> make_q_function(const Backend& backend, const NetworkConfig& config,
                                           const Spec& spec);

}  // namespace dqn
