#include "config/option_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "core/text.h"

namespace dqn {
namespace {

constexpr size_t kMaxLayers = 64;

OptionRule accept_any() {
  return {};
}
OptionRule accept_range(double low, double high) {
  return {.low = low, .high = high};
}
OptionRule accept_above(double low, double high) {
  return {.low = low, .high = high, .is_low_inclusive = false};
}
OptionRule accept_choices(std::string_view choices) {
  return {.choices = split(choices, ' ')};
}
OptionRule allow_auto(OptionRule rule) {
  rule.allows_auto = true;
  return rule;
}
OptionRule allow_file(std::string suffix, OptionRule rule) {
  rule.file_suffix = std::move(suffix);
  return rule;
}
OptionRule accept_data_file() {
  return {.is_data_file = true, .is_eval_option = true};
}
OptionRule mark_data_format(OptionRule rule) {
  rule.describes_data = rule.is_eval_option = true;
  return rule;
}
OptionRule allow_in_eval(OptionRule rule) {
  rule.is_eval_option = true;
  return rule;
}

// Each overload returns whether `text` is a value that `rule` accepts.
bool parse_value(std::string_view text, const OptionRule& rule, double& value) {
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  const auto [parse_end, error] = std::from_chars(digits.data(), end, value);
  return error == std::errc{} && parse_end == end && value <= rule.high &&
         (rule.is_low_inclusive ? value >= rule.low : value > rule.low);
}

// Parses as a double, so that 1e6 is accepted. All ranges are below 2^53.
bool parse_value(std::string_view text, const OptionRule& rule, int64_t& value) {
  double real_value = 0;
  if (!parse_value(text, rule, real_value) || real_value != std::floor(real_value)) return false;
  value = static_cast<int64_t>(real_value);
  return true;
}

bool parse_value(std::string_view text, const OptionRule& /*rule*/, bool& value) {
  value = text == "true";
  return value || text == "false";
}

bool parse_value(std::string_view text, const OptionRule& rule, std::string& value) {
  value = text;
  return rule.choices.empty() || std::ranges::count(rule.choices, text) > 0 ||
         (!rule.file_suffix.empty() && text.ends_with(rule.file_suffix));
}

bool parse_value(std::string_view text, const OptionRule& rule, Options::LayerWidths& widths) {
  widths.clear();
  for (const std::string& item : split(text, ',')) {
    if (!parse_value(item, rule, widths.emplace_back())) return false;
  }
  return widths.size() <= kMaxLayers;
}

template <class T>
bool parse_value(std::string_view text, const OptionRule& rule, std::optional<T>& value) {
  value.reset();
  return (rule.allows_auto && text == kAuto) || parse_value(text, rule, value.emplace());
}

template <class T>
std::optional<std::string> format_value(const T& value) {
  return fmt::to_string(value);
}
std::optional<std::string> format_value(const Options::LayerWidths& widths) {
  return fmt::to_string(fmt::join(widths, ","));
}
template <class T>
std::optional<std::string> format_value(const std::optional<T>& value) {
  return value ? format_value(*value) : std::nullopt;
}

template <class... T>
bool has_member_type(const OptionRow& row) {
  return (std::holds_alternative<T Options::*>(row.member) || ...);
}

const Setting* find_setting(std::span<const Setting> settings, std::string_view name) {
  const auto it = std::ranges::find(settings, name, &Setting::name);
  return it == settings.end() ? nullptr : &*it;
}

InputError make_setting_error(const Setting& setting, std::string_view message) {
  return InputError(
      fmt::format("{}{}{}", setting.origin, setting.origin.empty() ? "" : ": ", message));
}

template <class First, class Second>
void resolve_exclusive_pair(std::span<const Setting> settings, std::string_view first_name,
                            First& first, std::string_view second_name, Second& second) {
  const Setting* first_setting = find_setting(settings, first_name);
  const Setting* second_setting = find_setting(settings, second_name);
  if (first_setting != nullptr && second_setting != nullptr) {
    throw make_setting_error(
        *second_setting,
        fmt::format("{} and {} exclude each other; give one of them", first_name, second_name));
  }
  if (first_setting != nullptr) second.reset();
  if (second_setting != nullptr) first.reset();
}

}  // namespace

void OptionRow::set_value(Options& options, std::string_view text) const {
  if (std::visit([&](auto field) { return parse_value(text, rule, options.*field); }, member))
    return;
  throw InputError(fmt::format("{} must be {}, not {:?}", name, describe_accepted_values(), text));
}

std::optional<std::string> OptionRow::get_value(const Options& options) const {
  const auto value = std::visit([&](auto field) { return format_value(options.*field); }, member);
  return value || !rule.allows_auto ? value : kAuto;
}

std::string OptionRow::format_help() const {
  const std::string default_value = get_value(Options()).value_or("");
  return fmt::format("{} ({}{}{})", help, describe_accepted_values(),
                     default_value.empty() ? "" : "; default ", default_value);
}

std::string& OptionRow::get_string_member(Options& options) const {
  return options.*std::get<std::string Options::*>(member);
}

void OptionRow::copy_value(const Options& source, Options& destination) const {
  std::visit([&](auto field) { destination.*field = source.*field; }, member);
}

std::string OptionRow::describe_accepted_values() const {
  if (has_member_type<bool>(*this)) return "true or false";
  if (has_member_type<std::optional<bool>>(*this)) return "true or false, or auto";
  if (has_member_type<std::string>(*this)) {
    if (!rule.file_suffix.empty())
      return fmt::format("{}, or FILE{}", format_alternatives(rule.choices), rule.file_suffix);
    return rule.choices.empty() ? "text" : format_alternatives(rule.choices);
  }
  const std::string range = rule.is_low_inclusive
                                ? fmt::format("from {:g} to {:g}", rule.low, rule.high)
                                : fmt::format("above {:g} and at most {:g}", rule.low, rule.high);
  if (has_member_type<Options::LayerWidths>(*this))
    return fmt::format("up to {} whole numbers {}, with commas between", kMaxLayers, range);
  const bool is_integer = has_member_type<int64_t, std::optional<int64_t>>(*this);
  return (is_integer ? "a whole number " : "a number ") + range +
         (rule.allows_auto ? ", or auto" : "");
}

bool OptionRow::may_change_on_resume() const {
  constexpr std::array kResumeMutableOptions{
      "steps",      "episodes",    "target_return",    "threads",
      "python",     "env_timeout", "checkpoint_every", "final_episodes",
      "report",     "device",      "eval_envs",        "env",
      "env_module", "baseline",    "metrics"};
  return rule.is_data_file || std::ranges::count(kResumeMutableOptions, name) > 0;
}

bool OptionRow::is_path() const {
  constexpr std::array kPathOptions{"env",       "env_module", "python",  "out",
                                    "init_from", "torso",      "baseline"};
  return rule.is_data_file || std::ranges::count(kPathOptions, name) > 0;
}

std::string OptionRow::get_flag() const {
  std::string flag = "--" + name;
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::span<const OptionRow> get_option_rows() {
  static const std::vector<OptionRow> table = [] {
    std::vector<OptionRow> rows;
    std::string_view section;
#define DQN_SECTION(title) section = title;
#define DQN_OPTION(type, name, initial, rule, help) \
  rows.push_back({#name, section, help, rule, &Options::name});
#define DQN_REQUIRES(names, condition, requirement)
#include "config/option_rows.inc"
#undef DQN_REQUIRES
#undef DQN_OPTION
#undef DQN_SECTION
    for (OptionRow& row : rows) {
      if (row.name.ends_with('_')) row.name.pop_back();
    }
    return rows;
  }();
  return table;
}

std::vector<const OptionRow*> get_data_file_rows() {
  std::vector<const OptionRow*> rows;
  for (const OptionRow& row : get_option_rows()) {
    if (row.rule.is_data_file) rows.push_back(&row);
  }
  return rows;
}

std::string get_data_file(const Options& options) {
  for (const OptionRow* row : get_data_file_rows()) {
    if (std::string file = row->get_value(options).value_or(""); !file.empty()) return file;
  }
  return {};
}

bool has_data_file_setting(std::span<const Setting> settings) {
  return std::ranges::any_of(get_data_file_rows(), [&](const OptionRow* row) {
    return find_setting(settings, row->name) != nullptr;
  });
}

const OptionRow& get_option_row(std::string_view name) {
  std::vector<std::string> names;
  for (const OptionRow& row : get_option_rows()) {
    if (row.name == name) return row;
    names.push_back(row.name);
  }
  throw InputError(format_unknown_name("option", name, names));
}

void apply_settings(Options& options, std::span<const Setting> settings) {
  for (const Setting& setting : settings) {
    try {
      get_option_row(setting.name).set_value(options, setting.value);
    } catch (const InputError& error) {
      throw make_setting_error(setting, error.what());
    }
  }
  resolve_exclusive_pair(settings, "steps", options.steps, "episodes", options.episodes);
  resolve_exclusive_pair(settings, "tau", options.tau, "target_every", options.target_every);
  resolve_exclusive_pair(settings, "horizon_steps", options.horizon_steps, "horizon_episodes",
                         options.horizon_episodes);
}

}  // namespace dqn
