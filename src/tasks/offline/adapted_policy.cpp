#include "tasks/offline/adapted_policy.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/text.h"
#include "env/frame_stack.h"
#include "env/parts.h"
#include "net/observations.h"
#include "net/q_function.h"
#include "table/table.h"
#include "tasks/offline/column_names.h"
#include "tasks/offline/log_file.h"

namespace dqn {
namespace {

class AdaptedPolicy final : public QFunction {
 public:
  AdaptedPolicy(Spec env_spec, std::unique_ptr<QFunction> policy,
                std::span<const int64_t> input_indexes, std::span<const int64_t> action_indexes)
      : env_spec_(std::move(env_spec)),
        policy_(std::move(policy)),
        input_indexes_(make_index_tensor(input_indexes)),
        action_indexes_(make_index_tensor(action_indexes)) {
    set_value_normalization(policy_->value_normalization());
  }

  Tensor compute_normalized_values(const Tensor& observations, Random* noise,
                                   RecurrentState* state) override {
    constexpr double kMaskedValue = -1e30;
    const Tensor values = policy_->compute_normalized_values(
        convert_to_float(observations, env_spec_).flatten(1).index_select(1, input_indexes_), noise,
        state);
    return values.new_full({values.size(0), env_spec_.actions}, kMaskedValue)
        .index_copy_(1, action_indexes_, values);
  }
  std::vector<NamedTensor> get_named_tensors() const override {
    return policy_->get_named_tensors();
  }

 private:
  Spec env_spec_;
  std::unique_ptr<QFunction> policy_;
  Tensor input_indexes_;   // policy input -> index in the environment's observation
  Tensor action_indexes_;  // policy action -> environment action
};

// Maps each log column to its index in one environment frame: by name, else by position. Returns
// an empty vector if neither the names nor the counts match.
std::vector<int64_t> match_inputs(const Spec& env_spec, const Spec& log_spec) {
  std::map<std::string, int64_t> indexes_by_name;
  const std::vector<Field> env_fields = expand_fields(env_spec);
  for (int64_t index = 0; index < std::ssize(env_fields); ++index)
    indexes_by_name[normalize_name(env_fields[index].name)] = index;
  std::vector<int64_t> indexes;
  for (const Field& field : log_spec.fields) {
    auto it = indexes_by_name.find(normalize_name(field.name));
    if (it == indexes_by_name.end() && field.name.starts_with("obs."))
      it = indexes_by_name.find(normalize_name(field.name.substr(4)));
    indexes.push_back(it != indexes_by_name.end() ? it->second : -1);
  }
  if (std::ranges::count(indexes, -1) == 0) return indexes;
  if (indexes.size() != env_fields.size()) return {};

  // Names that differ only in a numeric suffix, such as x2, x0 and x1, are ordered by that suffix.
  std::set<std::string> stems;
  std::vector<std::pair<std::optional<int64_t>, int64_t>> suffixes;  // (numeric suffix, column)
  for (const Field& field : log_spec.fields) {
    const size_t stem_size = field.name.find_last_not_of("0123456789") + 1;
    stems.insert(field.name.substr(0, stem_size));
    suffixes.emplace_back(parse_code(field.name.substr(stem_size)), std::ssize(suffixes));
  }
  if (stems.size() == 1) std::ranges::sort(suffixes);
  for (int64_t index = 0; index < std::ssize(indexes); ++index) {
    const int64_t column = suffixes[index].second;
    if (stems.size() > 1 && indexes[column] >= 0 && indexes[column] != index) {
      throw InputError(fmt::format(
          "the log's column {} maps to observation index {} by name, but to index {} by position; "
          "name all the columns as --record does",
          quote_cell(log_spec.fields[column].name), indexes[column], index));
    }
    indexes[column] = index;
  }
  return indexes;
}

}  // namespace

std::unique_ptr<QFunction> adapt_policy(const Spec& env_spec, std::unique_ptr<QFunction> policy,
                                        const Spec& log_spec, int64_t frame_count) {
  for (const Field& field : log_spec.fields) {
    if (field.labels.empty()) continue;
    throw InputError(fmt::format(
        "the log's column {} has text labels, whose codes in the environment are unknown; train on "
        "a log with numeric codes",
        quote_cell(field.name)));
  }
  std::vector<int64_t> indexes = match_inputs(make_unstacked_spec(env_spec, frame_count),
                                              make_unstacked_spec(log_spec, frame_count));
  for (size_t i = 0, count = indexes.size() * (frame_count - 1); i < count; ++i)
    indexes.push_back(indexes[i] + env_spec.observation_size() / frame_count);
  if (indexes.empty() || env_spec.branch_count() > 1) {
    throw InputError(fmt::format("the environment has {}, but the policy's log had {}",
                                 describe_spaces(env_spec), describe_spaces(log_spec)));
  }
  std::map<std::string, int64_t> env_actions;
  Spec unnamed_spec = env_spec;
  unnamed_spec.action_names.clear();
  for (int64_t env_action = 0; env_action < env_spec.actions; ++env_action) {
    for (const Spec* spec : {&env_spec, &std::as_const(unnamed_spec)})
      env_actions[to_lower_case(format_action(*spec, {&env_action, 1}))] = env_action;
  }
  std::vector<int64_t> action_indexes;
  for (int64_t action = 0; action < log_spec.actions; ++action) {
    const std::string name = format_action(log_spec, {&action, 1});
    const auto it = env_actions.find(to_lower_case(name));
    if (it == env_actions.end()) {
      throw InputError(fmt::format(
          "the log's action {} matches no name or index of the environment's actions; define "
          "get_action_meanings in the environment, or train on a log with action indexes",
          quote_cell(name)));
    }
    action_indexes.push_back(it->second);
  }
  return std::make_unique<AdaptedPolicy>(env_spec, std::move(policy), indexes, action_indexes);
}

}  // namespace dqn
