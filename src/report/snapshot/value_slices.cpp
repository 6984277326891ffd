#include <algorithm>
#include <cmath>

#include "env/builtin/grid.h"
#include "env/choices.h"
#include "env/input_names.h"
#include "ops/branches.h"
#include "ops/temporary.h"
#include "report/snapshot/contents.h"

namespace dqn::snapshot {
namespace {

constexpr int64_t kMaxLatticeIntervals = 20;
constexpr int64_t kMaxSliceInputs = 16;
constexpr double kMaxSlicePoints = 24'000;  // over all slices
constexpr int64_t kMaxPlaneTicks = 41;
constexpr int64_t kMaxLineTicks = 1000;

// One element of an observation.
struct SliceInput {
  NamedInput input;
  double importance = 0;
  std::span<const float> values;  // in the sample, ascending

  // Codes have no values between them, so the commonest are shown.
  std::vector<float> list_common_codes(int64_t max_count) const {
    std::vector<float> codes;
    std::ranges::unique_copy(values, std::back_inserter(codes));
    std::ranges::stable_sort(codes, std::greater(), [&](float code) {
      return std::ranges::equal_range(values, code).size();
    });
    codes.resize(std::min(std::ssize(codes), max_count));
    std::ranges::sort(codes);
    return codes;
  }

  std::vector<float> compute_ticks(int64_t max_count) const {
    if (input.is_categorical) return list_common_codes(max_count);
    const bool is_integer =
        std::ranges::all_of(values, [](float value) { return value == std::round(value); });
    const double integer_count = double{values.back()} - values.front() + 1;
    const int64_t count =
        is_integer ? std::llround(std::min<double>(max_count, integer_count)) : max_count;
    std::vector<float> ticks(count);
    for (int64_t i = 0; i < count; ++i) {
      const float value = std::lerp(values.front(), values.back(),
                                    static_cast<float>(i) / static_cast<float>(count - 1));
      ticks[i] = is_integer ? std::round(value) : value;
    }
    return ticks;
  }

  Json describe(const std::vector<float>& ticks) const {
    Json json{{"index", input.offset}, {"name", input.name}, {"ticks", ticks}};
    for (size_t i = 0; input.is_categorical && i < ticks.size(); ++i) {
      const auto code = static_cast<int64_t>(ticks[i]);
      json["categories"].push_back(input.labels.empty() ? std::to_string(code)
                                                        : input.labels[code]);
    }
    return json;
  }
};

// Greedy values and actions at `count` points, each `medians` after set_point(index, observation).
// Evaluates in batches, to bound memory for many inputs or actions.
template <class PointSetter>
std::pair<std::vector<float>, std::vector<int64_t>> evaluate_greedy(
    QFunction& policy, const ActionBranches& branches, const std::vector<float>& medians,
    int64_t count, const PointSetter& set_point) {
  constexpr int64_t kBatchSize = 64;
  std::vector<float> values;
  std::vector<int64_t> actions;
  for (int64_t batch_start = 0; batch_start < count; batch_start += kBatchSize) {
    const Tensor points =
        make_temporary({std::min(kBatchSize, count - batch_start), std::ssize(medians)});
    for (int64_t row = 0; row < points.size(0); ++row) {
      float* const observation = data(points) + row * medians.size();
      std::ranges::copy(medians, observation);
      set_point(batch_start + row, observation);
    }
    const Tensor q_values = policy.compute_q_values(points, nullptr);
    const Tensor best_actions = branches.argmax(q_values, {});
    const Tensor value = select_group(branches.backend(), q_values, best_actions, 1);
    actions.insert(actions.end(), data<int64_t>(best_actions),
                   data<int64_t>(best_actions) + best_actions.numel());
    values.insert(values.end(), data(value), data(value) + value.numel());
  }
  return {values, actions};
}

}  // namespace

Lattice::Lattice(const Config& config) {
  const int64_t max_index = config.env.grid_size - 1;
  const int64_t interval_count = max_index > kMaxLatticeIntervals
                                     ? kMaxLatticeIntervals
                                     : kMaxLatticeIntervals / max_index * max_index;
  for (int64_t i = 0; i <= interval_count; ++i) {
    const double position =
        static_cast<double>(i * max_index) / static_cast<double>(interval_count);
    positions_.push_back(max_index > interval_count ? std::round(position) : position);
  }
  observations_ = make_host_tensor({(interval_count + 1) * (interval_count + 1), 2});
  float* out = data(observations_);
  for (const double row : positions_) {
    for (const double column : positions_) {
      *out++ = static_cast<float>(row / static_cast<double>(max_index));
      *out++ = static_cast<float>(column / static_cast<double>(max_index));
      const double goal_distance = 2 * positions_.back() - row - column;
      Json& exact_value = exact_values_.emplace_back();
      const bool is_cell = row == std::floor(row) && column == std::floor(column);
      if (!config.env.grid_continuous && is_cell && goal_distance > 0)
        exact_value = Grid::compute_optimal_value(std::lround(goal_distance), config.replay.gamma);
    }
  }
}

Json compute_slices(QFunction& policy, const Spec& spec, const Tensor& observations,
                    std::span<const double> importances) {
  const Tensor columns = std::get<0>(observations.flatten(1).t().sort(1)).contiguous();
  const auto get_column = [&](int64_t index) {
    return std::span<const float>(data(columns) + index * columns.size(1), columns.size(1));
  };
  std::vector<float> medians(columns.size(0));
  for (int64_t i = 0; i < columns.size(0); ++i) medians[i] = get_column(i)[columns.size(1) / 2];
  std::vector<SliceInput> inputs;
  for (auto importance = importances.begin(); const NamedInput& input : list_inputs(spec)) {
    const std::span values = get_column(input.offset);
    if (input.size == 1 && values.front() < values.back())
      inputs.push_back({input, *importance, values});
    ++importance;
  }
  std::ranges::stable_sort(inputs, std::greater(), &SliceInput::importance);
  inputs.resize(std::min(std::ssize(inputs), kMaxSliceInputs));
  const ActionBranches branches({.fused = true}, get_branch_sizes(spec));
  if (inputs.empty()) return {};

  // A single input is paired with itself, which gives a line.
  const int64_t input_count = std::ssize(inputs);
  const double pair_count = static_cast<double>(input_count * (input_count - 1)) / 2;
  // Each point stores one action per branch.
  const double point_budget =
      kMaxSlicePoints / std::ceil(static_cast<double>(branches.branch_count()) / 4);
  int64_t tick_count = kMaxLineTicks;
  if (input_count > 1)
    tick_count = std::clamp<int64_t>(static_cast<int64_t>(std::sqrt(point_budget / pair_count)), 2,
                                     kMaxPlaneTicks);
  Json json{{"medians", medians}};
  for (int64_t x = 0; x < input_count; ++x) {
    const std::vector<float> x_ticks = inputs[x].compute_ticks(tick_count);
    json["inputs"].push_back(inputs[x].describe(x_ticks));
    for (int64_t y = input_count == 1 ? 0 : x + 1; y < input_count; ++y) {
      const std::vector<float> y_ticks =
          x == y ? std::vector<float>{0} : inputs[y].compute_ticks(tick_count);
      const auto set_point = [&](int64_t point, float* observation) {
        observation[inputs[y].input.offset] = y_ticks[point / x_ticks.size()];
        observation[inputs[x].input.offset] = x_ticks[point % x_ticks.size()];
      };
      const auto [values, actions] = evaluate_greedy(
          policy, branches, medians, std::ssize(y_ticks) * std::ssize(x_ticks), set_point);
      json["planes"].push_back({{"x", x}, {"y", y}, {"values", values}, {"actions", actions}});
    }
  }
  return json;
}

}  // namespace dqn::snapshot
