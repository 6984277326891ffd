#include "eval/importance.h"

#include <algorithm>

#include "env/choices.h"

namespace dqn {
namespace {

// Rows are drawn with replacement, so that a long episode's neighbours are seldom paired.
Tensor sample_row_indices(int64_t row_count, int64_t sample_count, Random& rng) {
  std::vector<int64_t> indices(sample_count);
  for (int64_t& index : indices) index = rng.uniform_int(row_count);
  return make_index_tensor(indices);
}

// The Q-value of `action` minus that of the best other legal action, which differs in one branch.
// 0 if there is no other.
double compute_margin(const Spec& spec, const float* values, std::span<const int64_t> action) {
  double margin = INFINITY;
  int64_t column = 0;
  for (auto chosen = action.begin(); const int64_t branch_size : get_branch_sizes(spec)) {
    for (const int64_t end = column + branch_size; column < end; ++column) {
      if (column != *chosen) margin = std::min<double>(margin, values[*chosen] - values[column]);
    }
    ++chosen;
  }
  return std::isfinite(margin) ? margin / static_cast<double>(action.size()) : 0;
}

}  // namespace

std::vector<InputImportance> measure_importance(QFunction& policy, const Spec& spec,
                                                std::span<const NamedInput> inputs,
                                                const Decisions& decisions) {
  // The time goes by the number of inputs times that of rows.
  constexpr int64_t kForwardRowBudget = 1 << 17;
  constexpr int64_t kMinRows = 32;
  const int64_t row_count =
      std::min(decisions.size(), std::max(kForwardRowBudget / std::ssize(inputs), kMinRows));
  Random rng(0, "importance");
  const Decisions sample =
      decisions.select_rows(sample_row_indices(decisions.size(), row_count, rng));
  const Tensor originals = sample.observations.clone();
  const Tensor replacements =
      decisions.observations.index_select(0, sample_row_indices(decisions.size(), row_count, rng));
  const ActionBranches branches({.fused = true}, get_branch_sizes(spec));
  const auto select_actions = [&](const Tensor& values) {
    return branches.argmax(values, {}).view({row_count, -1}).clone();
  };
  const Tensor values = sample.compute_values(policy, spec);
  const Tensor actions = select_actions(values);
  const Tensor best_values = values.gather(1, actions);

  std::vector<InputImportance> importances;
  for (const NamedInput& input : inputs) {
    const auto copy_input = [&](const Tensor& source) {
      sample.observations.narrow(1, input.offset, input.size)
          .copy_(source.narrow(1, input.offset, input.size));
    };
    copy_input(replacements);
    const Tensor new_actions = select_actions(sample.compute_values(policy, spec));
    copy_input(originals);
    const auto loss = best_values.sub(values.gather(1, new_actions)).mean().item<double>();
    importances.push_back({loss * policy.value_normalization().scale,
                           new_actions.ne(actions).any(1).to(at::kDouble).mean().item<double>()});
  }
  return importances;
}

std::vector<float> list_typical_values(const NamedInput& input, const Decisions& decisions) {
  constexpr int64_t kMaxValues = 32;
  if (input.size > 1) return {};
  const Tensor sorted =
      std::get<0>(decisions.observations.select(1, input.offset).sort()).contiguous();
  std::vector<float> values(std::min(kMaxValues, decisions.size()));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = data(sorted)[(2 * i + 1) * decisions.size() / (2 * std::ssize(values))];
  return values;
}

DecisionExplanation explain_decision(QFunction& policy, const Spec& spec,
                                     std::span<const NamedInput> inputs,
                                     std::span<const std::vector<float>> typical_values,
                                     const Decisions& decision) {
  const ActionBranches branches({.fused = true}, get_branch_sizes(spec));
  const auto get_action = [&](const Tensor& actions, int64_t row) {
    const int64_t* const first = data<int64_t>(actions) + row * spec.branch_count();
    return std::vector(first, first + spec.branch_count());
  };
  const double scale = policy.value_normalization().scale;
  const Tensor values = decision.compute_values(policy, spec);
  DecisionExplanation result{.action = get_action(branches.argmax(values, {}), 0)};
  result.margin = scale * compute_margin(spec, data(values), result.action);
  for (size_t index = 0; index < inputs.size(); ++index) {
    DecisionExplanation::Input& input = result.inputs.emplace_back();
    const std::vector<float>& candidates = typical_values[index];
    if (candidates.empty()) continue;
    const Decisions variants =
        decision.select_rows(make_index_tensor(std::vector<int64_t>(candidates.size())));
    const int64_t offset = inputs[index].offset;
    for (size_t row = 0; row < candidates.size(); ++row)
      data(variants.observations)[row * spec.observation_size() + offset] = candidates[row];
    const Tensor variant_values = variants.compute_values(policy, spec);
    const Tensor actions = branches.argmax(variant_values, {});
    const auto get_distance = [&](float value) {
      return inputs[index].is_categorical ? 0
                                          : std::abs(value - data(decision.observations)[offset]);
    };
    for (int64_t row = 0; row < variants.size(); ++row) {
      const double margin =
          scale * compute_margin(spec, data(variant_values) + row * spec.actions, result.action);
      input.contribution += (result.margin - margin) / static_cast<double>(variants.size());
      if (get_action(actions, row) == result.action ||
          (input.tipping_value &&
           get_distance(*input.tipping_value) <= get_distance(candidates[row])))
        continue;
      input.tipping_value = candidates[row];
      input.tipped_action = get_action(actions, row);
    }
  }
  return result;
}

}  // namespace dqn
