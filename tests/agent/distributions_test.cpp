// Tests IQN and risk-sensitive Q-values against closed-form results.
#include <numbers>

#include "run/presets.h"
#include "support/tensors.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

// The quantile function of action 0. That of action 1 is 900 times larger.
double compute_quantile(double level) {
  return 2 * (1 - std::cos(std::numbers::pi * level));
}

std::unique_ptr<Network> make_fixed_quantile_network(const Backend& backend,
                                                     const std::string& overrides) {
  auto network = make_network(backend,
                              resolve_network(override_options(
                                  preset("grid"), "head=implicit atoms=2 hidden=1" + overrides)),
                              {.shape = {1}, .actions = 2});
  network->weights().zero_();
  for (const auto& [name, tensor] : network->get_named_tensors()) {
    const Tensor elements = tensor.detach().view(-1);
    if (name == "entry.0.linear.bias") elements.fill_(2);
    if (name == "head.embedding.0.linear.weight") elements[0].fill_(-1);
    if (name == "head.embedding.0.linear.bias") elements.fill_(1);
    if (name == "torso.0.linear.weight") elements.copy_(make_float_tensor({1, 900}));
  }
  return network;
}

}  // namespace

TEST_CASE("IQN's loss weights each error by its sampled quantile level") {
  for_each_backend([](const Backend& backend) {
    for (const char* risk : {"", " risk=0.1"}) {
      const auto network = make_fixed_quantile_network(backend, risk);
      Random noise_rng(5, "levels");
      Random reference_rng = noise_rng;
      // The levels are 1/4 and 3/4, which are fixed, and a random one in each tail beyond them.
      reference_rng.uniform();
      reference_rng.uniform();
      const double low_level = reference_rng.uniform() / 4;
      const double high_level = (3 + reference_rng.uniform()) / 4;
      const Tensor outputs = network->forward(make_float_tensor({0}, {1, 1}), &noise_rng);
      {
        const at::NoGradGuard no_grad;  // As in Double DQN's pass, whose levels must not be used.
        network->forward(make_float_tensor({0}, {1, 1}), &noise_rng);
      }
      const Loss loss = network->head().compute_loss(
          outputs, make_int_tensor({0}), make_float_tensor({-2, 7, -3, 9}, {1, 4}), {},
          ScaledHyperparameters(
              resolve_config(override_options({}, "quantile_delta=1")).learner.thresholds));
      // Each quantile is in [0, 4], so its errors to -2 and 7 are in the Huber loss's linear
      // region.
      const auto compute_inner_loss = [](double level) {
        const double z = compute_quantile(level);
        return ((1 - level) * (z + 2 - 0.5) + level * (7 - z - 0.5)) / 2;
      };
      // A tail's targets are -3 and 9, the farther of which is clamped to the next quantile.
      const double low_z = compute_quantile(low_level);
      const double low_loss = (1 - low_level) * (low_z + 3 - 0.5) +
                              low_level * std::pow(compute_quantile(0.25) - low_z, 2) / 2;
      const double high_z = compute_quantile(high_level);
      const double high_loss = high_level * (9 - high_z - 0.5) +
                               (1 - high_level) * std::pow(high_z - compute_quantile(0.75), 2) / 2;
      const double mean_loss = 2 * std::pow(2.5 - 2, 2) / 2;
      check_close(loss.mean, {compute_inner_loss(0.25) + compute_inner_loss(0.75) + low_loss +
                              high_loss + mean_loss});
    }
  });
}

TEST_CASE("with risk < 1, IQN acts on the lowest quantile levels and bootstraps from all levels") {
  for_each_backend([](const Backend& backend) {
    const Tensor observations = make_float_tensor({0}, {1, 1});
    check_close(make_fixed_quantile_network(backend, "")->compute_q_values(observations, nullptr),
                {2, 1800});
    const auto network = make_fixed_quantile_network(backend, " risk=0.4");
    const double expected_cvar = (compute_quantile(0.1) + compute_quantile(0.3)) / 2;
    check_close(network->compute_q_values(observations, nullptr),
                {expected_cvar, 900 * expected_cvar});
    const Bootstrap bootstrap{make_float_tensor({1}), make_float_tensor({0.5}),
                              make_int_tensor({0})};
    check_close(network->head().compute_target(bootstrap, network->forward(observations, nullptr)),
                {1 + compute_quantile(0.25) / 2, 1 + compute_quantile(0.75) / 2,
                 1 + compute_quantile(0.125) / 2, 1 + compute_quantile(0.875) / 2});
  });
}

TEST_CASE("risk gives the mean of the lower tail, with a fractional weight for the boundary atom") {
  for_each_backend([](const Backend& backend) {
    const auto compute_values = [&](const std::string& overrides, const Tensor& outputs) {
      return make_head(backend, resolve_network(override_options({}, overrides)).head)
          ->compute_values(outputs);
    };
    const Tensor quantiles = make_float_tensor({-8, 2, 4, 900, 1, 1, 1, 1}, {1, 8});
    check_close(compute_values("head=quantile atoms=4 risk=0.5", quantiles), {-3, 1});
    check_close(compute_values("head=quantile atoms=4 risk=0.375", quantiles), {-14.0 / 3, 1});
    check_close(compute_values("head=quantile atoms=4 risk=0.01", quantiles), {-8, 1});
    const Tensor logits = make_float_tensor({0.1, 0.3, 0.6, 0.5, 0.25, 0.25}, {1, 6}).log();
    const std::string categorical = "head=categorical atoms=3 v_min=-10 v_max=10 ";
    check_close(compute_values(categorical + "risk=0.2", logits), {-5, -10});
    check_close(compute_values(categorical + "risk=0.8", logits), {3.75, -5.625});
  });
}

}  // namespace dqn::test
