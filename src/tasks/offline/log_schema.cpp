#include "tasks/offline/log_schema.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "env/frame_stack.h"
#include "env/history.h"
#include "table/table.h"

namespace dqn {

LogSchema LogSchema::from_policy(const Spec& policy_spec, const LogConfig& config) {
  LogSchema schema{.spec = make_unstacked_spec(remove_history(policy_spec), config.frame_stack),
                   .is_from_log = config.is_offline};
  if (schema.is_migrated()) {
    schema.splits_episodes = false;
    // Drop roles given by column index, which could denote a different column in another table.
    for (const std::string& pair : split(config.data_columns, ',')) {
      const std::vector<std::string> parts = split(pair, '=');
      if (parts.size() == 2 && !parse_code(parts[1])) schema.roles.emplace_back(parts[0], parts[1]);
    }
    if (config.data_decimal != "auto")
      schema.decimal_mark = config.data_decimal == "comma" ? ',' : '.';
  } else if (!policy_spec.log_schema.empty()) {
    const auto json = nlohmann::json::parse(policy_spec.log_schema);
    json.at("roles").get_to(schema.roles);
    json.at("mask_columns").get_to(schema.mask_columns);
    json.at("unseen_codes").get_to(schema.unseen_codes);
    schema.decimal_mark = json.at("decimal_mark").get<std::string>()[0];
  }
  return schema;
}

Spec LogSchema::to_spec() const {
  const nlohmann::json json{{"roles", roles},
                            {"mask_columns", mask_columns},
                            {"unseen_codes", unseen_codes},
                            {"decimal_mark", std::string(decimal_mark != 0 ? 1 : 0, decimal_mark)}};
  Spec result = spec;
  result.log_schema = json.dump();
  return result;
}

double LogSchema::encode_cell(const Field& field, std::string_view text) const {
  const Number number = parse_quantity(text);
  const double value = decimal_mark == ',' && !std::isnan(number.comma_value) ? number.comma_value
                                                                              : number.get_value();
  const auto make_error = [&](std::string_view reason) {
    return InputError(fmt::format("the column {} has {}, which {}", quote_cell(field.name),
                                  quote_cell(text), reason));
  };
  constexpr std::string_view kUnseenReason = "the policy's log never had";
  if (field.labels.empty()) {
    if (!number.is_valid() || (has_unknown_unit(text) && !is_migrated()))
      throw make_error(field.categories > 0 ? kUnseenReason : "is not a number");
    const auto unseen_it = unseen_codes.find(field.name);
    if (unseen_it != unseen_codes.end() && std::ranges::count(unseen_it->second, value) > 0)
      throw make_error(kUnseenReason);
    return value;
  }
  const std::string key = get_label_key(text);
  auto it = std::ranges::find(field.labels, key, get_label_key);
  // Compare numerically, since 10001 and 10001.0 are the same label.
  if (it == field.labels.end() && !has_unknown_unit(text)) {
    it = std::ranges::find_if(field.labels, [&](const std::string& label) {
      return !has_unknown_unit(label) && parse_quantity(label).get_value() == value;
    });
  }
  if (it == field.labels.end()) throw make_error(kUnseenReason);
  return static_cast<double>(it - field.labels.begin());
}

std::vector<Field> expand_fields(const Spec& spec) {
  std::vector<Field> scalars;
  for (const Field& field :
       spec.fields.empty() ? std::vector{Field{"obs", spec.observation_size()}} : spec.fields) {
    for (int64_t i = 0; i < field.size; ++i) {
      scalars.push_back({.name = field.size > 1 ? fmt::format("{}_{}", field.name, i) : field.name,
                         .categories = field.categories,
                         .first = field.first,
                         .labels = field.labels});
    }
  }
  for (size_t i = 0; spec.frames == 1 && i < spec.input_names.size(); ++i)
    scalars[i].name = spec.input_names[i];
  return scalars;
}

std::string get_label_key(std::string_view label) {
  return to_lower_case(label.substr(0, label.size() - (label.ends_with('.') ? 1 : 0)));
}

std::optional<int64_t> parse_whole_number(std::string_view text) {
  const double value = parse_quantity(text).get_value();
  if (value != std::round(value) || std::abs(value) >= 1e6) return {};
  return std::llround(value);
}

std::optional<int64_t> parse_code(std::string_view label) {
  const bool is_flag = label.find_first_of("0123456789") == std::string::npos;
  if (!is_flag && label.find_first_not_of("+-.,eE0123456789") != std::string::npos) return {};
  return parse_whole_number(label);
}

}  // namespace dqn
