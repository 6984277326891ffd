#include "env/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "env/batch_wrapper.h"
#include "env/check.h"
#include "env/choices.h"
#include "env/frame_stack.h"

namespace dqn {
namespace {

// Without a time limit, an episode may outlast all those of training. The step index saturates
// here, which training reaches even in a task that never ends an episode.
constexpr int64_t kDefaultMaxStepIndex = 1000;
// An exported policy counts steps in a float.
constexpr int64_t kMaxExactFloatInteger = int64_t{1} << 24;

Spec make_history_frame_spec(const Spec& env_spec, int64_t length,
                             std::optional<int64_t> max_step_index) {
  if (env_spec.frames > 1) {
    throw InputError(fmt::format(
        "history needs single observations, but this environment stacks {} frames itself; turn "
        "its frame stack off, or set history to 0",
        env_spec.frames));
  }
  Spec spec = env_spec;
  const int64_t time_limit = std::min(env_spec.time_limit, kMaxExactFloatInteger);
  spec.history = {
      .length = length,
      .max_step_index = max_step_index.value_or(time_limit > 0 ? time_limit : kDefaultMaxStepIndex),
      .wraps_array = env_spec.fields.empty()};
  spec.fields.clear();
  for (const int64_t branch_size : get_branch_sizes(env_spec)) {
    const std::string suffix =
        env_spec.branch_count() > 1 ? fmt::format(" {}", spec.fields.size()) : "";
    spec.fields.push_back({.name = "previous action" + suffix,
                           .categories = branch_size + 1,
                           .first = kNoPreviousAction});
  }
  spec.fields.push_back({.name = "step index"});
  if (spec.goals) {
    spec.goals->achieved += std::ssize(spec.fields);
    spec.goals->desired += std::ssize(spec.fields);
  }
  spec.fields.insert(spec.fields.end(), env_spec.fields.begin(), env_spec.fields.end());
  if (spec.history.wraps_array) {
    spec.fields.push_back({.name = "observation",
                           .shape = env_spec.shape,
                           .bytes = env_spec.type == ObservationType::uint8,
                           .brightest = env_spec.brightest});
  }
  spec.shape.clear();
  spec.type = ObservationType::float32;
  spec.zero_padded = false;
  return complete_spec(spec);
}

// Produces single frames, which add_history stacks.
class HistoryFrameBatch final : public BatchWrapper {
 public:
  HistoryFrameBatch(std::unique_ptr<Batch> batch, int64_t length,
                    std::optional<int64_t> max_step_index)
      : BatchWrapper(std::move(batch)),
        spec_(make_history_frame_spec(inner().spec(), length, max_step_index)),
        inner_step_(inner().spec(), inner().size()),
        step_indices_(inner().size()) {}

  [[nodiscard]] const Spec& spec() const override { return spec_; }

  void reset(uint64_t seed, Observations& out) override {
    inner().reset(seed, inner_step_.next);
    for (int64_t env = 0; env < size(); ++env)
      write_frame(env, {}, inner_step_.next[env], out[env]);
  }

  void step(std::span<const int64_t> actions, Step& out) override {
    inner().step(actions, inner_step_);
    for (int64_t env = 0; env < size(); ++env) {
      const auto action = actions.subspan(env * spec_.branch_count(), spec_.branch_count());
      if (action[0] == kIdle) continue;
      out.outcomes[env] = inner_step_.outcomes[env];
      if (out.has_ended(env)) {
        write_frame(env, action, inner_step_.last[env], out.last[env]);
        write_frame(env, {}, inner_step_.next[env], out.next[env]);
      } else {
        write_frame(env, action, inner_step_.next[env], out.next[env]);
      }
    }
  }

  bool visit(StateVisitor& state) override {
    state.visit_indices("step_indices", step_indices_, 0, kMaxExactFloatInteger + 1);
    return inner().visit(state);
  }

 private:
  // Advances the step index of `env`. `action` led to `observation`; it is empty after a reset.
  void write_frame(int64_t env, std::span<const int64_t> action, Observation observation,
                   Observation out) {
    const int64_t max_step_index = spec_.history.max_step_index;
    step_indices_[env] = action.empty() ? 0 : std::min(step_indices_[env] + 1, max_step_index);
    float* value = out.values().data();
    for (int64_t branch = 0, first_column = 0; branch < spec_.branch_count(); ++branch) {
      *value++ =
          static_cast<float>(action.empty() ? kNoPreviousAction : action[branch] - first_column);
      first_column += spec_.fields[branch].categories - 1;
    }
    *value++ = static_cast<float>(step_indices_[env]) / static_cast<float>(max_step_index);
    std::ranges::copy(observation.bytes, reinterpret_cast<std::byte*>(value));
    std::ranges::copy(observation.mask, out.mask.begin());
  }

  Spec spec_;
  Step inner_step_;
  std::vector<int64_t> step_indices_;
};

}  // namespace

BatchMaker add_history(BatchMaker make_batch, int64_t length,
                       std::optional<int64_t> max_step_index) {
  if (length == 0) return make_batch;
  return stack_frames(
      [make_batch = std::move(make_batch), length, max_step_index](int64_t size) {
        return std::make_unique<HistoryFrameBatch>(make_batch(size), length, max_step_index);
      },
      length + 1);
}

Spec make_history_spec(const Spec& env_spec, int64_t length,
                       std::optional<int64_t> max_step_index) {
  if (length == 0) return env_spec;
  return make_stacked_spec(make_history_frame_spec(env_spec, length, max_step_index), length + 1);
}

Spec remove_history(Spec spec) {
  if (spec.history.length == 0) return spec;
  const int64_t field_count = count_history_fields(spec);
  const History history = std::exchange(spec.history, {});
  spec = make_unstacked_spec(std::move(spec), history.length + 1);
  spec.fields.erase(spec.fields.begin(), spec.fields.begin() + field_count);
  spec.shape.front() -= field_count;
  if (spec.goals) {
    spec.goals->achieved -= field_count;
    spec.goals->desired -= field_count;
  }
  if (history.wraps_array) {
    spec.shape = spec.fields.front().shape;
    spec.type = spec.fields.front().bytes ? ObservationType::uint8 : ObservationType::float32;
    spec.fields.clear();
  }
  return spec;
}

}  // namespace dqn
