#include "tasks/offline/table_scores.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <numeric>

#include "env/choices.h"
#include "export/history_policy.h"
#include "net/q_function.h"
#include "ops/branches.h"
#include "tasks/offline/episodes.h"
#include "tasks/offline/log_file.h"
#include "tasks/offline/stacked_rows.h"

namespace dqn {
namespace {

constexpr int64_t kScoringBatchSize = 1024;

struct TableScores {
  std::vector<float> values;     // [rows, spec.actions], normalized Q-values
  std::vector<int64_t> actions;  // [rows, branches]
};

// Treats all rows as one episode, unless `is_sequential` and the table has episode columns.
EpisodeLayout arrange_table(const LogRows& rows, bool is_sequential) {
  if (is_sequential && has_episode_columns(rows)) return arrange_episodes(rows);
  EpisodeLayout layout{std::vector<int64_t>(rows.size()), {{0, rows.size()}}};
  std::iota(layout.order.begin(), layout.order.end(), 0);
  if (!rows.times.empty())
    std::ranges::stable_sort(layout.order, {}, [&](int64_t row) { return rows.times[row]; });
  return layout;
}

TableScores compute_scores(QFunction& policy, const Spec& spec, const LogConfig& config,
                           const LogRows& rows, bool is_sequential) try {
  const EpisodeLayout layout = arrange_table(rows, is_sequential);
  const auto played_actions = decode_actions(rows, rows.played_actions, spec);
  const std::vector<std::byte> observations = rows.encode_observations(spec, layout.order);
  const std::vector<uint8_t> masks = encode_masks(rows, spec, layout.order);
  const ActionBranches branches({}, get_branch_sizes(spec));
  const int64_t branch_count = branches.branch_count();
  TableScores scores{std::vector<float>(rows.size() * spec.actions),
                     std::vector<int64_t>(rows.size() * branch_count)};
  RecurrentState state;
  if (policy.state_size() > 0) state.state = make_host_tensor({1, policy.state_size()}).zero_();
  auto episode = layout.episodes.begin();
  // With a history, a row's input may depend on the action that is chosen for the previous row.
  const int64_t max_batch_size = config.history > 0 ? 1 : kScoringBatchSize;
  for (int64_t begin = 0; begin < rows.size(); begin += max_batch_size) {
    const int64_t batch_size = std::min(max_batch_size, rows.size() - begin);
    std::vector<RowPosition> positions;
    const Tensor carry = make_host_tensor({batch_size, 1});
    for (int64_t index = begin; index < begin + batch_size; ++index) {
      if (index == episode->first_row + episode->row_count) ++episode;
      positions.push_back({index, episode->first_row});
      data(carry)[index - begin] = index == episode->first_row ? 0 : 1;
    }
    if (state.state.defined()) state.carry_mask = carry;
    const Tensor stacks = stack_rows(spec, config.frame_stack, observations, positions);
    const Tensor values = policy.compute_normalized_values(stacks, nullptr, &state).contiguous();
    const Tensor best_actions = branches.argmax(values, gather_masks(spec, masks, positions));
    for (int64_t i = 0; i < batch_size; ++i) {
      const int64_t row = layout.order[begin + i];
      std::copy_n(data(values) + i * spec.actions, spec.actions,
                  &scores.values[row * spec.actions]);
      std::copy_n(data<int64_t>(best_actions) + i * branch_count, branch_count,
                  &scores.actions[row * branch_count]);
    }
    if (config.history == 0) continue;
    std::span<const int64_t> action(data<int64_t>(best_actions), branch_count);
    if (const int32_t code = rows.played_actions.codes[layout.order[begin]];
        code != LabelColumn::kNone)
      action = played_actions[code];
    write_history_action(spec, action,
                         {data(state.state), static_cast<size_t>(policy.state_size())});
  }
  return scores;
} catch (const TableError& error) {
  throw rows.make_error(error);
}

}  // namespace

void score_table(QFunction& policy, const LogSchema& schema, const LogConfig& config,
                 const std::function<void(const std::string&)>& write,
                 const WarningCallback& warn) {
  const Spec& spec = schema.spec;
  const bool is_sequential = config.frame_stack > 1 || policy.state_size() > 0;
  const LogRows rows(config, {config.data_columns, &schema, /*has_decisions=*/false, is_sequential,
                              /*reads_played_actions=*/config.history > 0});
  const TableScores scores = compute_scores(policy, spec, config, rows, is_sequential);
  std::ranges::for_each(rows.source.get_skip_messages(), warn);
  if (config.history > 0 && !rows.columns.by_role[LogColumns::kAction] && rows.size() > 1) {
    warn(
        "the table has no column action, so the history assumes that the policy's own actions were "
        "played; name the column with --data-columns action=NAME");
  }

  std::string text = "action";
  for (int64_t column = 0; column < spec.actions; ++column)
    text += "," + escape_csv("q_" + (spec.branch_count() > 1 ? std::to_string(column)
                                                             : format_action(spec, {&column, 1})));
  for (const int64_t column : rows.identifier_columns)
    text += "," + escape_csv(rows.columns.names[column]);
  text += '\n';
  const int64_t branch_count = spec.branch_count();
  for (int64_t row = 0; row < rows.size(); ++row) {
    text += escape_csv(
        format_action(spec, std::span(scores.actions).subspan(row * branch_count, branch_count)));
    for (const float value : std::span(scores.values).subspan(row * spec.actions, spec.actions))
      fmt::format_to(std::back_inserter(text), FMT_COMPILE(",{:.9g}"),
                     policy.value_normalization().denormalize(value));
    const size_t start = row > 0 ? rows.identifier_ends[row - 1] : 0;
    text.append(rows.identifiers, start, rows.identifier_ends[row] - start) += '\n';
    if (text.size() > 1 << 16) write(std::exchange(text, {}));
  }
  write(text);
}

}  // namespace dqn
