#include "cli/explanation_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

namespace dqn {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxRankedInputs = 20;
constexpr size_t kMaxDecisionInputs = 5;

std::string format_json_value(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string format_ranking(const Json& explanation) {
  std::vector<std::tuple<double, double, std::string>> rows;
  auto change_rate = explanation.at("change_rate").begin();
  for (const auto& [name, importance] : explanation.at("importance").items())
    rows.emplace_back(importance.get<double>(), (change_rate++)->get<double>(), name);
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return std::get<0>(row); });
  std::string text = fmt::format(
      "Each input in turn takes its value from another of {} decisions.\n"
      "  Q-value lost  Decisions changed  Input\n",
      explanation.at("decisions").dump());
  for (const auto& [importance, rate, name] : rows | std::views::take(kMaxRankedInputs))
    text += fmt::format("  {:>12.3g}  {:>16.1f}%  {}\n", importance, 100 * rate, name);
  if (rows.size() > kMaxRankedInputs)
    text += fmt::format("  and {} more, which --json lists\n", rows.size() - kMaxRankedInputs);
  return text;
}

std::string format_decision(const Json& decision) {
  std::string text = fmt::format(
      "\nOne decision: action {}, whose Q-value leads by {:.3g}.\n  Part of the lead  Input\n",
      format_json_value(decision.at("action")), decision.at("margin").get<double>());
  const auto inputs = decision.at("inputs").get<std::vector<Json>>();
  for (const Json& input : inputs | std::views::take(kMaxDecisionInputs)) {
    text += fmt::format("  {:>+16.3g}  {} = {}", input.at("contribution").get<double>(),
                        format_json_value(input.at("name")), format_json_value(input.at("value")));
    if (input.contains("tipping_value")) {
      text +=
          fmt::format("; at {} the action would be {}", format_json_value(input["tipping_value"]),
                      format_json_value(input.at("tipped_action")));
    }
    text += '\n';
  }
  return text;
}

std::string format_tree_node(const Json& node, const std::string& indent) {
  if (node.contains("action")) {
    return fmt::format("{}action {}  ({:.0f}% of the decisions)\n", indent,
                       format_json_value(node["action"]), 100 * node.at("share").get<double>());
  }
  std::vector<std::string> codes;
  for (const Json& code : node.value("one_of", Json::array()))
    codes.push_back(format_json_value(code));
  const std::string test = codes.empty() ? "<= " + format_json_value(node.at("at_most"))
                                         : fmt::format("in {{{}}}", fmt::join(codes, ", "));
  return fmt::format("{0}if {1} {2}\n{3}{0}else\n{4}", indent, format_json_value(node.at("input")),
                     test, format_tree_node(node.at("then"), indent + "  "),
                     format_tree_node(node.at("else"), indent + "  "));
}

std::string format_tree(const Json& tree) {
  std::string text = fmt::format("\nThis tree agrees with {:.1f}% of the policy's decisions.",
                                 100 * tree.at("agreement").get<double>());
  if (tree.contains("return")) {
    text += fmt::format(" On the same {} episodes it earns {:.5g}, and the policy {:.5g}.",
                        tree.at("episodes").dump(), tree["return"].get<double>(),
                        tree.at("policy_return").get<double>());
  }
  return text + "\n" + format_tree_node(tree.at("root"), "  ");
}

}  // namespace

std::string format_explanation(const Json& explanation) {
  std::string text = format_ranking(explanation);
  if (const Json& decision = explanation.at("decision"); !decision.is_null())
    text += format_decision(decision);
  if (const Json& tree = explanation.at("tree"); !tree.is_null()) text += format_tree(tree);
  return text;
}

}  // namespace dqn
