#include "eval/explanation.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "env/choices.h"
#include "eval/importance.h"
#include "eval/policy_tree.h"

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxTreeInputs = 8;
constexpr int64_t kHeldOutStride = 4;  // every fourth decision measures the tree's agreement

// Has the digits of the float, and not those of its conversion to double.
Json shorten_float(float value) {
  return Json::parse(fmt::format("{}", value), nullptr, /*allow_exceptions=*/false);
}

Json format_input_value(const NamedInput& input, float value) {
  return input.labels.empty() ? shorten_float(value)
                              : Json(input.labels[static_cast<size_t>(value)]);
}

// The action as the environment or the log has it: a name, an integer or a list of them.
Json format_native_action(const Spec& spec, std::span<const int64_t> action) {
  if (!spec.action_names.empty()) return spec.action_names[action[0]];
  const std::vector<int64_t> values = to_env_action(spec, action);
  return spec.choices.empty() ? Json(values[0]) : Json(values);
}

Json describe_tree_node(const PolicyTree& tree, const Spec& spec,
                        std::span<const NamedInput> inputs, int64_t index) {
  const PolicyTree::Node& node = tree.nodes()[index];
  Json json{{"share", static_cast<double>(node.rows.size()) /
                          static_cast<double>(tree.nodes()[0].rows.size())}};
  if (!node.split) {
    json["action"] = format_native_action(spec, tree.select_action(node.advantages));
    return json;
  }
  const NamedInput& input = inputs[node.split->input_index];
  json["input"] = input.name;
  if (node.split->codes.empty()) json["at_most"] = shorten_float(node.split->threshold);
  for (const float code : node.split->codes)
    json["one_of"].push_back(format_input_value(input, code));
  json["then"] = describe_tree_node(tree, spec, inputs, node.first_child);
  json["else"] = describe_tree_node(tree, spec, inputs, node.first_child + 1);
  return json;
}

// `input_indices` are those that the tree may test.
Json fit_and_measure_tree(QFunction& policy, const Spec& spec, const Decisions& decisions,
                          const std::vector<NamedInput>& inputs,
                          std::span<const int64_t> input_indices,
                          const ExplanationEpisodes* episodes) {
  const Tensor is_held_out = at::arange(decisions.size()).remainder(kHeldOutStride).eq(1);
  const Decisions held_out = decisions.select_rows(is_held_out.nonzero().flatten());
  const Decisions fitted = decisions.select_rows(is_held_out.logical_not().nonzero().flatten());
  const Tensor values = fitted.compute_values(policy, spec);
  auto tree =
      std::make_unique<PolicyTree>(spec, inputs, input_indices, fitted.observations, values);
  // The tree's mistakes lead to states that the policy seldom visits, so it is fitted again with
  // those (DAgger; Ross and others, 2011). The tree cannot supply a recurrent policy's state.
  if (DecisionSample sample(spec, 0); episodes != nullptr && policy.state_size() == 0 &&
                                      !episodes->play(*tree, &sample).episodes.empty()) {
    const Decisions visited = sample.get_decisions();
    tree = std::make_unique<PolicyTree>(spec, inputs, input_indices,
                                        at::cat({fitted.observations, visited.observations}),
                                        at::cat({values, visited.compute_values(policy, spec)}));
  }
  const ActionBranches branches({.fused = true}, get_branch_sizes(spec));
  const auto select_actions = [&](QFunction& function) {
    return branches.argmax(held_out.compute_values(function, spec), {})
        .view({held_out.size(), -1})
        .clone();
  };
  Json json{{"leaves", tree->count_leaves()},
            {"agreement", select_actions(*tree)
                              .eq(select_actions(policy))
                              .all(1)
                              .to(at::kDouble)
                              .mean()
                              .item<double>()}};
  const EvaluationResult played =
      episodes != nullptr ? episodes->play(*tree, nullptr) : EvaluationResult();
  if (!played.episodes.empty()) {
    const auto [policy_return, difference, count] = played.compare_with(episodes->result.episodes);
    json.update(
        {{"return", policy_return + difference.value},
         {"policy_return", policy_return},
         {"difference_interval", count > 1 ? Json{difference.low, difference.high} : Json()},
         {"episodes", count}});
  }
  json["root"] = describe_tree_node(*tree, spec, inputs, 0);
  return json;
}

}  // namespace

Json explain_policy(QFunction& policy, const Spec& spec, const Decisions& decisions,
                    const ExplanationEpisodes* episodes) {
  const std::vector<NamedInput> inputs = list_inputs(spec);
  const std::vector<InputImportance> importances =
      measure_importance(policy, spec, inputs, decisions);
  Json json{{"decisions", decisions.size()}};
  std::vector<int64_t> tree_inputs;
  // An ordered object is a vector, whose operator[] would take quadratic time over many inputs.
  Json::object_t value_losses;
  Json::object_t change_rates;
  Json::array_t typical_values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    value_losses.emplace_back(inputs[i].name, importances[i].value_loss);
    change_rates.emplace_back(inputs[i].name, importances[i].change_rate);
    Json& values = typical_values.emplace_back(Json::array());
    for (const float value : list_typical_values(inputs[i], decisions))
      values.push_back(shorten_float(value));
    if (inputs[i].size == 1) tree_inputs.push_back(static_cast<int64_t>(i));
  }
  json["importance"] = std::move(value_losses);
  json["change_rate"] = std::move(change_rates);
  json["typical_values"] = std::move(typical_values);
  json["decision"] = json["tree"] = nullptr;
  if (tree_inputs.empty()) return json;

  const int64_t first_row = 0;
  json["decision"] = explain_observation(policy, spec, json,
                                         decisions.select_rows(make_index_tensor({&first_row, 1})));
  std::ranges::stable_sort(tree_inputs, std::greater(),
                           [&](int64_t i) { return importances[i].value_loss; });
  tree_inputs.resize(std::min(tree_inputs.size(), kMaxTreeInputs));
  if (decisions.size() > 1)
    json["tree"] = fit_and_measure_tree(policy, spec, decisions, inputs, tree_inputs, episodes);
  return json;
}

Json explain_observation(QFunction& policy, const Spec& spec, const Json& explanation,
                         const Decisions& decision) {
  const std::vector<NamedInput> inputs = list_inputs(spec);
  auto typical_values = explanation.at("typical_values").get<std::vector<std::vector<float>>>();
  typical_values.resize(inputs.size());
  const DecisionExplanation result =
      explain_decision(policy, spec, inputs, typical_values, decision);
  Json::array_t entries;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].size > 1) continue;
    const auto& [contribution, tipping_value, tipped_action] = result.inputs[i];
    Json& entry = entries.emplace_back(Json{
        {"name", inputs[i].name},
        {"value", format_input_value(inputs[i], data(decision.observations)[inputs[i].offset])},
        {"contribution", contribution}});
    if (!tipping_value) continue;
    entry["tipping_value"] = format_input_value(inputs[i], *tipping_value);
    entry["tipped_action"] = format_native_action(spec, tipped_action);
  }
  std::ranges::stable_sort(entries, std::greater(),
                           [](const Json& entry) { return entry["contribution"].get<double>(); });
  return {{"action", format_native_action(spec, result.action)},
          {"margin", result.margin},
          {"inputs", entries}};
}

std::vector<double> list_importances(const Json& explanation) {
  std::vector<double> importances;
  if (explanation.is_null()) return importances;
  for (const Json& value : explanation["importance"]) importances.push_back(value);
  return importances;
}

std::string dump_explanation(const Json& explanation) {
  return explanation.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace dqn
