#include "backprop/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace reference {
namespace {

Network zeros_like(Network network) {
  for (Vector* tensor : list_tensors(network)) std::ranges::fill(*tensor, 0);
  return network;
}

// What the backward pass needs from one layer's forward pass.
struct LayerActivations {
  Vector input;
  Vector standardized;  // LayerNorm's output before the gain and shift
  double stddev = 1;
  Vector output;
};

double compute_mean(const Vector& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

void apply_layer_norm(const Layer& layer, LayerActivations& activations) {
  constexpr double kVarianceEpsilon = 1e-5F;
  const double mean = compute_mean(activations.output);
  Vector squares;
  for (const double value : activations.output) squares.push_back((value - mean) * (value - mean));
  activations.stddev = std::sqrt(compute_mean(squares) + kVarianceEpsilon);
  for (size_t o = 0; o < layer.output_count; ++o) {
    activations.standardized.push_back((activations.output[o] - mean) / activations.stddev);
    activations.output[o] = layer.gain[o] * activations.standardized[o] + layer.shift[o];
  }
}

// The last layer's output is the Q-values.
std::vector<LayerActivations> forward(const Network& network, const Vector& observation) {
  std::vector<LayerActivations> all_activations;
  for (const Layer& layer : network) {
    LayerActivations activations{
        .input = all_activations.empty() ? observation : all_activations.back().output,
        .output = layer.bias};
    for (size_t o = 0; o < layer.output_count; ++o) {
      for (size_t i = 0; i < layer.input_count; ++i) {
        activations.output[o] += layer.weight[o * layer.input_count + i] * activations.input[i];
      }
    }
    if (!layer.gain.empty()) apply_layer_norm(layer, activations);
    if (&layer != &network.back()) {
      for (double& value : activations.output) value = std::max(value, 0.0);
    }
    all_activations.push_back(activations);
  }
  return all_activations;
}

Vector compute_q_values(const Network& network, const Vector& observation) {
  return forward(network, observation).back().output;
}

// Turns the derivative with respect to LayerNorm's output into that with respect to its input. Each
// input also moves the mean and the deviation, which gives the two terms that are subtracted.
void backward_layer_norm(const Layer& layer, const LayerActivations& activations, Vector& delta,
                         Layer& gradient) {
  const Vector& standardized = activations.standardized;
  Vector products;
  for (size_t o = 0; o < layer.output_count; ++o) {
    gradient.gain[o] += delta[o] * standardized[o];
    gradient.shift[o] += delta[o];
    delta[o] *= layer.gain[o];
    products.push_back(delta[o] * standardized[o]);
  }
  const double mean_delta = compute_mean(delta);
  const double mean_product = compute_mean(products);
  for (size_t o = 0; o < layer.output_count; ++o) {
    delta[o] = (delta[o] - mean_delta - standardized[o] * mean_product) / activations.stddev;
  }
}

// The chain rule, from the last layer to the first. `delta` is the derivative of the loss with
// respect to the current layer's pre-activations.
void backward(const Network& network, const std::vector<LayerActivations>& activations,
              Vector delta, Network& gradient) {
  for (size_t l = network.size(); l-- > 0;) {
    const Layer& layer = network[l];
    if (!layer.gain.empty()) backward_layer_norm(layer, activations[l], delta, gradient[l]);
    const Vector& input = activations[l].input;
    Vector input_delta(layer.input_count, 0);
    for (size_t o = 0; o < layer.output_count; ++o) {
      gradient[l].bias[o] += delta[o];
      for (size_t i = 0; i < layer.input_count; ++i) {
        gradient[l].weight[o * layer.input_count + i] += delta[o] * input[i];
        // The ReLU's derivative is 0 where its output is 0.
        if (input[i] > 0) input_delta[i] += delta[o] * layer.weight[o * layer.input_count + i];
      }
    }
    delta = input_delta;
  }
}

}  // namespace

std::vector<Vector*> list_tensors(Network& network) {
  std::vector<Vector*> tensors;
  for (Layer& layer : network) {
    tensors.insert(tensors.end(), {&layer.weight, &layer.bias});
    if (!layer.gain.empty()) tensors.insert(tensors.end(), {&layer.gain, &layer.shift});
  }
  return tensors;
}

double compute_norm(Network gradient) {
  double squared_sum = 0;
  for (const Vector* tensor : list_tensors(gradient)) {
    for (const double value : *tensor) squared_sum += value * value;
  }
  return std::sqrt(squared_sum);
}

Learner::Learner(const Settings& settings, Network online, Network target)
    : online(std::move(online)),
      target(std::move(target)),
      settings_(settings),
      first_moment_(zeros_like(this->online)),
      second_moment_(first_moment_) {}

void Learner::update(const Batch& batch) {
  Network batch_gradient = compute_gradient(batch);
  clip_gradient(batch_gradient);
  apply_adam_step(batch_gradient);
  apply_polyak_update();
}

// The target comes from the target network, so the gradient treats it as a constant.
double Learner::compute_td_error(const Transition& transition) const {
  const Vector next_q = compute_q_values(target, transition.next_observation);
  // Under Double DQN the online network selects the next action, and the target network values it.
  const Vector selection_q =
      settings_.use_double_dqn ? compute_q_values(online, transition.next_observation) : next_q;
  const auto next_action = std::ranges::max_element(selection_q) - selection_q.begin();
  const double target_q = transition.reward + transition.discount * next_q[next_action];
  return compute_q_values(online, transition.observation)[transition.action] - target_q;
}

double Learner::compute_loss(const Batch& batch) const {
  const double threshold = settings_.huber_threshold;
  double sum = 0;
  for (const Transition& transition : batch) {
    const double absolute_error = std::abs(compute_td_error(transition));
    if (!settings_.use_huber) {
      sum += absolute_error * absolute_error;
    } else if (absolute_error <= threshold) {
      sum += absolute_error * absolute_error / 2;
    } else {
      sum += threshold * (absolute_error - threshold / 2);
    }
  }
  return sum / static_cast<double>(batch.size());
}

Network Learner::compute_gradient(const Batch& batch) const {
  const double threshold = settings_.huber_threshold;
  Network sum = zeros_like(online);
  for (const Transition& transition : batch) {
    const double td_error = compute_td_error(transition);
    const double loss_derivative =
        settings_.use_huber ? std::clamp(td_error, -threshold, threshold) : 2 * td_error;
    // Only the selected action enters the loss. This is the only division by the batch size.
    Vector delta(online.back().output_count, 0);
    delta[transition.action] = loss_derivative / static_cast<double>(batch.size());
    backward(online, forward(online, transition.observation), delta, sum);
  }
  return sum;
}

// Scales the gradient so that its global L2 norm is at most clip_norm.
void Learner::clip_gradient(Network& gradient) const {
  const double norm = compute_norm(gradient);
  if (norm <= settings_.clip_norm) return;
  for (Vector* tensor : list_tensors(gradient)) {
    for (double& value : *tensor) value *= settings_.clip_norm / norm;
  }
}

void Learner::apply_adam_step(Network& gradient) {
  constexpr double kBeta1 = 0.9;
  constexpr double kBeta2 = 0.999;
  constexpr double kEpsilon = 1e-8;
  ++step_count_;
  for (size_t t = 0; t < list_tensors(online).size(); ++t) {
    const Vector& tensor_gradient = *list_tensors(gradient)[t];
    Vector& weights = *list_tensors(online)[t];
    Vector& first_moment = *list_tensors(first_moment_)[t];
    Vector& second_moment = *list_tensors(second_moment_)[t];
    for (size_t i = 0; i < weights.size(); ++i) {
      first_moment[i] = kBeta1 * first_moment[i] + (1 - kBeta1) * tensor_gradient[i];
      second_moment[i] =
          kBeta2 * second_moment[i] + (1 - kBeta2) * tensor_gradient[i] * tensor_gradient[i];
      // Bias correction, since both moments are initialized to 0.
      const double corrected_first = first_moment[i] / (1 - std::pow(kBeta1, step_count_));
      const double corrected_second = second_moment[i] / (1 - std::pow(kBeta2, step_count_));
      weights[i] -=
          settings_.learning_rate * corrected_first / (std::sqrt(corrected_second) + kEpsilon);
    }
  }
}

void Learner::apply_polyak_update() {
  for (size_t t = 0; t < list_tensors(online).size(); ++t) {
    const Vector& online_weights = *list_tensors(online)[t];
    Vector& target_weights = *list_tensors(target)[t];
    for (size_t i = 0; i < target_weights.size(); ++i) {
      target_weights[i] =
          settings_.tau * online_weights[i] + (1 - settings_.tau) * target_weights[i];
    }
  }
}

}  // namespace reference
