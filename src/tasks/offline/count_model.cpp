#include "tasks/offline/count_model.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

namespace dqn {
namespace {

// An action is rare if its count is below this and at most half of the state's largest count.
constexpr double kMinSampleCount = 10;
constexpr double kZScore = 4;  // in standard errors
constexpr int kMaxSweeps = 500;

// Sufficient statistics of one (state, action) pair.
struct ActionSamples {
  struct SuccessorSums {
    double count = 0;
    double reward_sum = 0;
    double squared_reward_sum = 0;
  };
  std::map<int64_t, SuccessorSums> successors;  // keyed by next state; -1 after termination
  double count = 0;
  double q_value = 0;
  double uncertainty = 0;  // 0 unless the action is rare
};
using StateSamples = std::map<int64_t, ActionSamples>;

class CountModel {
 public:
  explicit CountModel(const Field& field) : states(field.categories), values(field.categories) {}

  // One value-iteration sweep, with rare actions at their lower bound. Returns the largest change.
  double run_sweep(double gamma) {
    std::vector<std::pair<double, double>> deviations;  // (sum of squares, degrees of freedom)
    double pooled_square_sum = 0;
    double pooled_dof = 1;
    for (StateSamples& state : states) {
      auto& [square_sum, dof] = deviations.emplace_back();
      for (auto& [action, samples] : state) {
        square_sum += update_q_value(samples, gamma);
        dof += samples.count - 1;
      }
      pooled_square_sum += square_sum;
      pooled_dof += dof;
    }
    // A state without logged actions gets the minimum value of the other states.
    double min_value = HUGE_VAL;
    double max_change = 0;
    for (size_t index = 0; index < states.size(); ++index) {
      if (states[index].empty()) continue;
      const auto [square_sum, dof] = deviations[index];
      const double variance = (square_sum + pooled_square_sum / pooled_dof) / (dof + 1);
      const double value = compute_state_value(states[index], variance);
      max_change = std::max(max_change, std::abs(value - std::exchange(values[index], value)));
      min_value = std::min(min_value, value);
    }
    for (size_t index = 0; index < states.size(); ++index) {
      if (states[index].empty()) values[index] = min_value;
    }
    return max_change;
  }

  std::vector<StateSamples> states;
  std::vector<double> values;

 private:
  // Returns the sum of the targets' squared deviations.
  double update_q_value(ActionSamples& samples, double gamma) const {
    double sum = 0;
    double square_sum = 0;
    for (const auto& [next_state, successor] : samples.successors) {
      const double next_value = next_state < 0 ? 0 : gamma * values[next_state];
      sum += successor.reward_sum + successor.count * next_value;
      square_sum += successor.squared_reward_sum +
                    next_value * (2 * successor.reward_sum + successor.count * next_value);
    }
    samples.q_value = sum / samples.count;
    return std::max(square_sum - sum * samples.q_value, 0.0);
  }

  static double compute_state_value(StateSamples& state, double variance) {
    double max_count = 0;
    for (const auto& [action, samples] : state) max_count = std::max(max_count, samples.count);
    double value = -HUGE_VAL;
    for (auto& [action, samples] : state) {
      const bool is_rare = samples.count < kMinSampleCount && 2 * samples.count <= max_count;
      samples.uncertainty = is_rare ? kZScore * std::sqrt(variance / samples.count) : 0;
      value = std::max(value, samples.q_value - samples.uncertainty);
    }
    return value;
  }
};

}  // namespace

std::vector<ActionRating> rate_actions(const LogSubset& subset, double gamma) {
  const Log& log = *subset.log;
  if (log.spec.observation_size() != 1 || log.spec.fields.at(0).categories == 0) return {};
  const auto get_state = [&](int64_t row) {
    float code = 0;
    std::memcpy(&code, log.observation(row), sizeof code);
    return std::llround(code) - log.spec.fields[0].first;
  };
  const auto for_each_transition = [&](const auto& callback) {
    for (const Log::Episode& episode : subset.episodes) {
      for (int64_t t = 0, row = episode.first_row; t < episode.transition_count(); ++t, ++row)
        callback(row, t + 1 < episode.row_count ? get_state(row + 1) : -1);
    }
  };

  CountModel model(log.spec.fields[0]);
  for_each_transition([&](int64_t row, int64_t next_state) {
    ActionSamples& samples = model.states[get_state(row)][log.actions[row]];
    ActionSamples::SuccessorSums& successor = samples.successors[next_state];
    ++samples.count;
    ++successor.count;
    successor.reward_sum += log.rewards[row];
    successor.squared_reward_sum += log.rewards[row] * log.rewards[row];
  });
  const double tolerance = 1e-4 * model.run_sweep(gamma);
  for (int sweep = 1; sweep < kMaxSweeps; ++sweep) {
    if (model.run_sweep(gamma) <= tolerance) break;
  }

  std::vector<ActionRating> ratings;
  for_each_transition([&](int64_t row, int64_t /*next_state*/) {
    const ActionSamples& samples = model.states[get_state(row)][log.actions[row]];
    const double value = model.values[get_state(row)];
    using enum ActionRating;
    ratings.push_back(samples.q_value - samples.uncertainty >= value   ? kBest
                      : samples.q_value + samples.uncertainty <= value ? kInferior
                                                                       : kInconclusive);
  });
  return ratings;
}

}  // namespace dqn
