#include "tasks/offline/log_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/files.h"
#include "core/statistics.h"
#include "core/text.h"
#include "env/check.h"
#include "env/choices.h"
#include "tasks/offline/leaks.h"
#include "tasks/offline/time_limits.h"

namespace dqn {
namespace {

constexpr int64_t kMaxLoggedActions = 1000;

int64_t find_first_record(const LogRows& rows, const LabelColumn& actions, size_t action) {
  return rows.records[std::ranges::find(actions.codes, action) - actions.codes.begin()];
}

// Densely spaced integer actions keep their values, so that exports return the same ones. Other
// actions are indexed in sorted order, and their labels become `action_names`.
void infer_action_space(const LogRows& rows, Spec& spec) {
  const std::vector<std::string>& labels = rows.actions.labels;
  if (std::ssize(labels) > kMaxLoggedActions) {
    throw TableError{find_first_record(rows, rows.actions, kMaxLoggedActions),
                     fmt::format("the column {} has over {} distinct values, but DQN needs a small "
                                 "discrete action space; discretize the actions",
                                 rows.columns.quote_name(LogColumns::kAction), kMaxLoggedActions)};
  }
  Range range;
  const bool is_integral = std::ranges::all_of(labels, [&](const std::string& label) {
    const auto number = parse_whole_number(label);
    range.include(static_cast<double>(number.value_or(0)));
    return number && std::isalpha(static_cast<unsigned char>(label[0])) == 0 &&
           !has_unknown_unit(label);
  });
  if (is_integral && range.width() < 8 + 2 * static_cast<double>(labels.size())) {
    spec.first_action = std::llround(range.low);
    spec.actions = std::llround(range.width()) + 1;
    return;
  }
  spec.action_names = labels;
  std::ranges::sort(spec.action_names, {}, [](const std::string& label) {
    const Number number = parse_quantity(label);
    return std::pair(number.is_valid() ? number.get_value() : -HUGE_VAL, to_lower_case(label));
  });
  spec.actions = std::ssize(labels);
}

// Sorts the mask columns by action, matching each name's suffix to an action's text or index.
void order_masks(LogRows& rows, const Spec& spec) {
  std::vector<LogColumns::InputColumn>& columns = rows.columns.masks;
  const auto match_columns = [&](const auto& get_suffix) {
    std::vector<size_t> order;
    for (int64_t action = 0; action < spec.actions; ++action) {
      const std::string suffix = to_lower_case(get_suffix(action));
      std::optional<size_t> best_index;
      for (size_t i = 0; i < columns.size(); ++i) {
        const std::string name = to_lower_case(columns[i].field.name);
        if (!name.ends_with(suffix)) continue;
        const size_t start = name.size() - suffix.size();
        const bool splits_number = start > 0 && std::isdigit(name[start - 1]) != 0;
        if (!splits_number && (!best_index || name.size() < columns[*best_index].field.name.size()))
          best_index = i;
      }
      if (!best_index) return std::vector<size_t>();
      order.push_back(*best_index);
    }
    return order;
  };
  auto order = match_columns([&](int64_t action) { return format_action(spec, {&action, 1}); });
  if (order.empty() && spec.actions == std::ssize(columns))
    order = match_columns([](int64_t action) { return std::to_string(action); });
  if (order.empty()) {
    throw rows.columns.make_error(
        "the {} mask columns do not match the {} actions; end each column's name with its action",
        columns.size(), spec.actions);
  }
  const auto apply_order = [&](auto& items) {
    const auto original = std::exchange(items, {});
    for (const size_t index : order) items.push_back(original[index]);
  };
  apply_order(columns);
  apply_order(rows.masks);
}

LogSchema infer_schema(LogRows& rows) {
  LogSchema schema{.roles = rows.columns.get_roles(),
                   .decimal_mark = rows.decimal_mark,
                   .unseen_codes = rows.unseen_codes};
  for (const auto& column : rows.columns.inputs) schema.spec.fields.push_back(column.field);
  infer_action_space(rows, schema.spec);
  schema.spec.masked = !rows.masks.empty();
  schema.spec = complete_spec(schema.spec);
  if (schema.spec.masked) order_masks(rows, schema.spec);
  for (const auto& column : rows.columns.masks) schema.mask_columns.push_back(column.field.name);
  return schema;
}

// Unordered transitions need a complete next observation, because no other row provides it.
void check_unordered(const LogRows& rows, int64_t frame_stack) {
  constexpr std::string_view kPrefix =
      "the rows are separate transitions (next observations differ from the following rows)";
  if (frame_stack > 1) throw rows.columns.make_error("{}, so frame_stack must be 1", kPrefix);
  if (const auto* column = rows.columns.find_without_next()) {
    throw rows.columns.make_error(
        "{}, but the column {} has no next value. Add one; or if a column named next is known "
        "before the action, give it the role observation in --data-columns",
        kPrefix, quote_cell(column->field.name));
  }
}

void check_actions_are_legal(const LogRows& rows, const EpisodeLayout& layout, const Log& log) {
  const int64_t branch_count = log.spec.branch_count();
  for (int64_t i = 0; !log.masks.empty() && i < std::ssize(log.actions); ++i) {
    const int64_t row = i / branch_count;
    if (std::isnan(log.rewards[row]) || log.masks[row * log.spec.actions + log.actions[i]] != 0)
      continue;
    throw TableError{rows.records[layout.order[row]],
                     "the row's action is illegal under its action mask"};
  }
}

std::string format_roles(const LogRows& rows, const Log& log) {
  const LogColumns& columns = rows.columns;
  std::string text = fmt::format(
      "{}, of which {} terminate",
      log.is_unordered ? fmt::format("{} separate transitions", rows.size())
                       : fmt::format("{} rows in {} episodes", rows.size(), log.episodes.size()),
      std::ranges::count(log.episodes, true, &Log::Episode::terminated));
  const auto append_line = [&](std::string_view role, std::vector<std::string> names) {
    constexpr size_t kMaxListed = 40;
    if (names.size() > kMaxListed) {
      names[kMaxListed - 1] = fmt::format("and {} more", names.size() - kMaxListed + 1);
      names.resize(kMaxListed);
    }
    if (!names.empty()) text += fmt::format("\n  {:<12}{}", role, fmt::join(names, ", "));
  };
  const auto quote_name = [&](int64_t column) { return quote_cell(columns.names[column]); };
  for (size_t role = 0; role < columns.by_role.size(); ++role) {
    if (const auto column = columns.by_role[role])
      append_line(LogColumns::kRoleNames[role], {quote_name(*column)});
  }
  std::vector<std::string> names;
  std::vector<std::string> next_names;
  for (const auto& input : columns.inputs) {
    const int64_t category_count = input.field.categories;
    names.push_back(quote_name(input.column) +
                    (category_count > 0 ? fmt::format(" ({} categories)", category_count) : ""));
    if (input.next_column) next_names.push_back(quote_name(*input.next_column));
  }
  append_line("observation", std::exchange(names, {}));
  append_line("next", next_names);
  for (const auto& input : columns.masks) names.push_back(quote_name(input.column));
  append_line("mask", std::exchange(names, {}));
  std::ranges::transform(columns.unused, std::back_inserter(names), quote_name);
  append_line("left out", names);
  return text;
}

// Reports outlying final rewards: a truncated episode's last row has no successor and is dropped.
void check_final_rewards(const LogRows& rows, const EpisodeLayout& layout, const Log& log,
                         const WarningCallback& warn) {
  Range reward_range;
  for (const Log::Episode& episode : log.episodes) {
    for (int64_t t = 0; t < episode.transition_count(); ++t)
      reward_range.include(log.rewards[episode.first_row + t]);
  }
  std::vector<int64_t> outliers;
  for (const Log::Episode& episode : log.episodes) {
    const int64_t last_row = episode.first_row + episode.row_count - 1;
    if (log.rewards[last_row] < reward_range.low || log.rewards[last_row] > reward_range.high)
      outliers.push_back(last_row);
  }
  if (outliers.empty() ||
      (reward_range.width() > 0 && (!rows.terminated.empty() || outliers.size() < 10)))
    return;
  const TableError error{
      rows.records[layout.order[outliers.front()]],
      fmt::format(
          "{} episodes end with a {} outside the range of the other rows, but count as truncated, "
          "so their last rows are not trained on. If they terminate there, add a column "
          "terminated, or pass --data-columns terminated=end",
          outliers.size(), rows.columns.quote_name(LogColumns::kReward))};
  if (reward_range.width() == 0) throw rows.make_error(error);
  warn(rows.source.format_error(error));
}

}  // namespace

std::vector<std::vector<int64_t>> decode_actions(const LogRows& rows, const LabelColumn& actions,
                                                 const Spec& spec) {
  std::vector<std::vector<int64_t>> decoded;
  for (const std::string& label : actions.labels) {
    const auto it = std::ranges::find(spec.action_names, get_label_key(label), get_label_key);
    std::vector<int64_t> numbers;
    for (const std::string& token : split(label, ' '))
      numbers.push_back(parse_whole_number(token).value_or(std::numeric_limits<int32_t>::min()));
    const auto action = it != spec.action_names.end()
                            ? std::vector<int64_t>{it - spec.action_names.begin()}
                            : to_batch_action(spec, numbers);
    if (!action) {
      throw TableError{
          find_first_record(rows, actions, decoded.size()),
          fmt::format("the column {} has {}, which is none of the task's actions",
                      rows.columns.quote_name(LogColumns::kAction), quote_cell(label))};
    }
    decoded.push_back(*action);
  }
  return decoded;
}

std::shared_ptr<const Log> read_log(const LogConfig& config, const LogSchema* schema,
                                    const WarningCallback& warn) {
  LogRows rows(config, {config.data_columns, schema});
  std::vector<std::string> warnings;  // printed after the list of columns
  const WarningCallback defer_warning = [&](const std::string& text) { warnings.push_back(text); };
  auto log = std::make_shared<Log>();
  try {
    check_propensities(rows);
    // With gamma = 0 nothing is bootstrapped, so every last row can be treated as terminal.
    rows.columns.is_end_terminal |= config.gamma == 0;
    EpisodeLayout layout = arrange_episodes(rows);
    if (layout.is_unordered) check_unordered(rows, config.frame_stack);
    if (schema == nullptr || schema->splits_episodes)
      split_at_unmarked_limit(rows, layout, defer_warning);
    truncate_done_at_limit(rows, layout, defer_warning);
    if (schema == nullptr) check_leaks(rows, layout, defer_warning);
    append_final_observations(rows, layout);
    log->spec = schema != nullptr ? schema->spec : infer_schema(rows).to_spec();
    log->observations = rows.encode_observations(log->spec, layout.order);
    log->masks = encode_masks(rows, log->spec, layout.order);
    log->episodes = layout.episodes;
    log->is_unordered = layout.is_unordered;
    log->is_dated = rows.columns.has_dates;
    const auto decoded = decode_actions(rows, rows.actions, log->spec);
    log->actions.reserve(layout.order.size() * log->spec.branch_count());
    log->rewards.reserve(layout.order.size());
    for (const int64_t index : layout.order) {
      const int64_t row = index < rows.size() ? index : index - rows.size();
      const std::vector<int64_t>& action = decoded[std::max(rows.actions.codes[row], 0)];
      std::ranges::copy(action, std::back_inserter(log->actions));
      log->rewards.push_back(index == row ? rows.rewards[row] : NAN);
      if (!rows.propensities.empty())
        log->propensities.push_back(static_cast<float>(rows.propensities[row]));
    }
    check_actions_are_legal(rows, layout, *log);
    check_final_rewards(rows, layout, *log, defer_warning);
  } catch (const TableError& error) {
    throw rows.make_error(error);
  }
  std::ranges::for_each(rows.source.get_skip_messages(), warn);
  warn(fmt::format("{}: {}", fmt::join(split_paths(get_display_name(config.data)), ", "),
                   format_roles(rows, *log)));
  std::ranges::for_each(warnings, warn);
  return log;
}

std::vector<uint8_t> encode_masks(const LogRows& rows, const Spec& spec,
                                  std::span<const int64_t> indexes) {
  if (rows.masks.empty()) return {};
  std::vector<uint8_t> masks(indexes.size() * spec.actions);
  std::vector<uint8_t> native_mask(rows.masks.size());
  const std::vector<int64_t> sizes = get_branch_sizes(spec);
  uint8_t* output_mask = masks.data();
  for (const int64_t index : indexes) {
    for (size_t i = 0; i < native_mask.size(); ++i) native_mask[i] = rows.masks[i][index];
    write_output_mask(spec, native_mask.data(), output_mask);
    for (const int64_t size : sizes) {
      if (std::count(output_mask, output_mask + size, 1) == 0)
        throw rows.make_error(
            {rows.records[index % rows.size()], "the action mask has no legal action"});
      output_mask += size;
    }
  }
  return masks;
}

std::string format_action(const Spec& spec, std::span<const int64_t> action) {
  if (!spec.action_names.empty() && spec.branch_count() == 1) return spec.action_names[action[0]];
  return fmt::to_string(fmt::join(to_env_action(spec, action), " "));
}

}  // namespace dqn
