#include "env/choices.h"

#include <algorithm>

#include "env/batch_wrapper.h"

namespace dqn {
namespace {

// Writes, for each choice, the index in the environment's mask of the option in `combination`.
void write_choice_columns(const Spec& spec, int64_t combination, std::span<int64_t> out) {
  int64_t offset = get_env_mask_size(spec);
  for (size_t i = spec.choices.size(); i-- > 0; combination /= spec.choices[i].count) {
    offset -= spec.choices[i].count;
    out[i] = offset + combination % spec.choices[i].count;
  }
}

class NumberedActionBatch final : public BatchWrapper {
 public:
  NumberedActionBatch(std::unique_ptr<Batch> batch, int64_t combination_count)
      : BatchWrapper(std::move(batch)),
        spec_(inner().spec()),
        step_(spec_, inner().size()),
        columns_(inner().size() * spec_.branch_count()) {
    spec_.actions = combination_count;
    spec_.numbered = true;
  }

  [[nodiscard]] const Spec& spec() const override { return spec_; }

  void reset(uint64_t seed, Observations& out) override {
    inner().reset(seed, step_.next);
    for (int64_t env = 0; env < size(); ++env) copy_observation(step_.next[env], out[env]);
  }

  bool begin_step(std::span<const int64_t> actions) override {
    return inner().begin_step(to_columns(actions));
  }

  void step(std::span<const int64_t> actions, Step& out) override {
    inner().step(to_columns(actions), step_);
    for (int64_t env = 0; env < size(); ++env) {
      if (actions[env] == kIdle) continue;
      out.outcomes[env] = step_.outcomes[env];
      copy_observation(step_.next[env], out.next[env]);
      if (out.has_ended(env)) copy_observation(step_.last[env], out.last[env]);
    }
  }

  bool select_baseline_actions(std::span<int64_t> actions) override {
    to_columns(actions);
    if (!inner().select_baseline_actions(columns_)) return false;
    std::vector<int64_t> env_action(spec_.choices.size());
    for (int64_t env = 0; env < size(); ++env) {
      if (actions[env] == kIdle) continue;
      write_env_action(inner().spec(),
                       std::span(columns_).subspan(env * env_action.size(), env_action.size()),
                       env_action);
      actions[env] =
          to_batch_action(spec_, env_action).value_or(std::vector{spec_.actions}).front();
    }
    return true;
  }

 private:
  std::span<const int64_t> to_columns(std::span<const int64_t> actions) {
    const size_t choice_count = spec_.choices.size();
    for (int64_t env = 0; env < size(); ++env) {
      const auto columns = std::span(columns_).subspan(env * choice_count, choice_count);
      columns[0] = kIdle;
      if (actions[env] != kIdle) write_choice_columns(spec_, actions[env], columns);
    }
    return columns_;
  }

  void copy_observation(Observation source, Observation out) const {
    std::ranges::copy(source.bytes, out.bytes.begin());
    if (spec_.masked) write_output_mask(spec_, source.mask.data(), out.mask.data());
  }

  Spec spec_;
  Step step_;
  std::vector<int64_t> columns_;
};

}  // namespace

std::unique_ptr<Batch> flatten_small_action_space(std::unique_ptr<Batch> batch) {
  if (batch->spec().choices.empty()) return batch;
  int64_t combination_count = 1;
  for (const Choice& choice : batch->spec().choices) {
    combination_count *= choice.count;
    if (combination_count > kMaxNumberedActions) return batch;
  }
  return std::make_unique<NumberedActionBatch>(std::move(batch), combination_count);
}

std::vector<int64_t> get_branch_sizes(const Spec& spec) {
  if (spec.branch_count() == 1) return {spec.actions};
  std::vector<int64_t> sizes(spec.choices.size());
  std::ranges::transform(spec.choices, sizes.begin(), &Choice::count);
  return sizes;
}

int64_t get_env_mask_size(const Spec& spec) {
  if (spec.choices.empty()) return spec.actions;
  return std::transform_reduce(spec.choices.begin(), spec.choices.end(), int64_t{0}, std::plus(),
                               std::mem_fn(&Choice::count));
}

void write_output_mask(const Spec& spec, const uint8_t* env_mask, uint8_t* out) {
  if (!spec.numbered) {
    std::copy_n(env_mask, spec.actions, out);
    return;
  }
  // Expands the mask by one choice at a time. Iterates backwards because it works in place.
  out[0] = 1;
  int64_t prefix_count = 1;
  for (const Choice& choice : spec.choices) {
    for (int64_t prefix_index = prefix_count; prefix_index-- > 0;) {
      const bool is_legal = out[prefix_index] != 0;
      for (int64_t option = 0; option < choice.count; ++option)
        out[prefix_index * choice.count + option] = is_legal && env_mask[option] != 0 ? 1 : 0;
    }
    prefix_count *= choice.count;
    env_mask += choice.count;
  }
}

void write_env_action(const Spec& spec, std::span<const int64_t> action, std::span<int64_t> out) {
  if (spec.numbered) {
    write_choice_columns(spec, action[0], out);
  } else {
    std::ranges::copy(action, out.begin());
  }
  if (spec.choices.empty()) out[0] += spec.first_action;
  int64_t offset = 0;
  for (size_t i = 0; i < spec.choices.size(); offset += spec.choices[i++].count)
    out[i] += spec.choices[i].first - offset;
}

std::vector<int64_t> to_env_action(const Spec& spec, std::span<const int64_t> action) {
  std::vector<int64_t> env_action(get_env_action_size(spec));
  write_env_action(spec, action, env_action);
  return env_action;
}

std::optional<std::vector<int64_t>> to_batch_action(const Spec& spec,
                                                    std::span<const int64_t> env_action) {
  const std::vector choices =
      spec.choices.empty() ? std::vector{Choice{spec.actions, spec.first_action}} : spec.choices;
  if (env_action.size() != choices.size()) return std::nullopt;
  std::vector<int64_t> columns;
  int64_t combination = 0;
  int64_t offset = 0;
  for (size_t i = 0; i < env_action.size(); offset += choices[i++].count) {
    const int64_t option = env_action[i] - choices[i].first;
    if (option < 0 || option >= choices[i].count) return std::nullopt;
    columns.push_back(offset + option);
    if (spec.numbered) combination = combination * choices[i].count + option;
  }
  return spec.numbered ? std::vector{combination} : columns;
}

std::vector<int64_t> make_combination_table(const Spec& spec) {
  const size_t choice_count = spec.choices.size();
  std::vector<int64_t> table(spec.actions * choice_count);
  for (int64_t row = 0; row < spec.actions; ++row)
    write_choice_columns(spec, row, std::span(table).subspan(row * choice_count, choice_count));
  return table;
}

int64_t sample_legal_column(int64_t first_column, int64_t column_count, const uint8_t* mask,
                            Random& rng) {
  if (mask == nullptr) return first_column + rng.uniform_int(column_count);
  int64_t skip_count =
      rng.uniform_int(std::ranges::count(std::span(mask + first_column, column_count), 1));
  for (int64_t column = first_column;; ++column) {
    if (mask[column] != 0 && skip_count-- == 0) return column;
  }
}

void sample_random_action(const Spec& spec, const uint8_t* mask, Random& rng,
                          std::span<int64_t> out) {
  int64_t first_column = 0;
  for (size_t branch = 0; branch < out.size(); ++branch) {
    const int64_t column_count = out.size() == 1 ? spec.actions : spec.choices[branch].count;
    out[branch] =
        sample_legal_column(first_column, column_count, spec.masked ? mask : nullptr, rng);
    first_column += column_count;
  }
}

}  // namespace dqn
