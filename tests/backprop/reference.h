#pragma once

#include <cstddef>
#include <vector>

// Reference implementation of one DQN update in plain loops and double precision, without LibTorch
// or autograd. The trainer is tested against it. The entry point is `Learner::update`.
namespace reference {

using Vector = std::vector<double>;

// output[o] = bias[o] + the sum over i of weight[o * input_count + i] * input[i]
// With LayerNorm, that is then standardized over o, multiplied by `gain` and added to `shift`.
struct Layer {
  size_t input_count = 0;
  size_t output_count = 0;
  Vector weight;
  Vector bias;
  Vector gain;  // empty without LayerNorm, as is `shift`
  Vector shift;
};

// A ReLU follows every layer but the last. Gradients and Adam's moments use the same type.
using Network = std::vector<Layer>;

struct Transition {
  Vector observation;
  size_t action = 0;
  double reward = 0;
  Vector next_observation;
  double discount = 0;  // gamma, or 0 if the episode terminated
};
using Batch = std::vector<Transition>;

struct Settings {
  bool use_huber = true;  // If false, the squared error.
  double huber_threshold = 1;
  double clip_norm = 10;
  double learning_rate = 1e-3;
  double tau = 0.005;
  bool use_double_dqn = false;
};

// The weight, bias and any gain and shift of each layer, in order.
std::vector<Vector*> list_tensors(Network& network);
double compute_norm(Network gradient);

class Learner {
 public:
  Learner(const Settings& settings, Network online, Network target);

  // Q(observation, action) minus the TD target.
  [[nodiscard]] double compute_td_error(const Transition& transition) const;
  [[nodiscard]] double compute_loss(const Batch& batch) const;
  [[nodiscard]] Network compute_gradient(const Batch& batch) const;
  void update(const Batch& batch);

  Network online;
  Network target;

 private:
  void clip_gradient(Network& gradient) const;
  void apply_adam_step(Network& gradient);
  void apply_polyak_update();

  Settings settings_;
  Network first_moment_;   // Adam's moving average of the gradient.
  Network second_moment_;  // The same for the squared gradient.
  int step_count_ = 0;
};

}  // namespace reference
