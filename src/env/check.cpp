#include "env/check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "core/error.h"
#include "env/batch_wrapper.h"
#include "env/choices.h"
#include "env/env_runner.h"
#include "env/history.h"

namespace dqn {
namespace {

constexpr int64_t kMaxActions = 65'536;
constexpr int64_t kMaxChoices = 4096;
constexpr int64_t kMaxInputs = int64_t{1} << 24;
constexpr int64_t kMaxFirstAction = 1'000'000'000;
constexpr int64_t kMaxFrames = 255;
constexpr auto kMaxCheckDuration = std::chrono::milliseconds(500);

// Steps one environment in an oversized, canary-filled buffer to detect short and long writes.
class BoundsCheckedBatch final : public BatchWrapper {
 public:
  explicit BoundsCheckedBatch(std::unique_ptr<Batch> batch)
      : BatchWrapper(std::move(batch)),
        row_count_(2 + 4096 / spec().observation_bytes()),
        step_(spec(), row_count_) {}

  void reset(uint64_t seed, Observations& out) override {
    fill_with_canary();
    inner().reset(seed, step_.next);
    check_and_copy(step_.next, out);
  }

  void step(std::span<const int64_t> actions, Step& out) override {
    fill_with_canary();
    inner().step(actions, step_);
    check_and_copy(step_.next, out.next);
    if (step_.has_ended(0)) check_and_copy(step_.last, out.last);
    out.outcomes[0] = step_.outcomes[0];
  }

 private:
  // Four canary bytes form a NaN that arithmetic never produces.
  static constexpr uint8_t kCanary = 0xFF;

  void fill_with_canary() {
    std::memset(step_.next[0].bytes.data(), kCanary, row_count_ * spec().observation_bytes());
    std::fill_n(step_.next[0].mask.data(), row_count_ * spec().mask_size(), kCanary);
  }

  void check_and_copy(Observations& source, Observations& out) {
    const auto is_unwritten = [](const void* bytes, int64_t byte_count) {
      const auto* begin = static_cast<const uint8_t*>(bytes);
      return std::count(begin, begin + byte_count, kCanary) == byte_count;
    };
    const std::string shape_text = fmt::format("its shape [{}]", fmt::join(spec().shape, ", "));
    if (!is_unwritten(step_.next.bytes(1), (row_count_ - 1) * spec().observation_bytes()))
      throw std::runtime_error("the environment wrote an observation longer than " + shape_text);
    if (!is_unwritten(step_.next.mask(1), (row_count_ - 1) * spec().mask_size())) {
      throw std::runtime_error(
          fmt::format("the environment wrote a mask longer than {} entries", spec().mask_size()));
    }
    for (const Part& part : get_parts(spec())) {
      for (int64_t i = 0; !part.is_bytes() && i < part.size; ++i) {
        if (!is_unwritten(source.bytes() + part.byte_offset + i * sizeof(float), sizeof(float)))
          continue;
        throw std::runtime_error(fmt::format("the environment left index {} of {} unwritten",
                                             part.offset + i, shape_text));
      }
    }
    std::ranges::copy(source[0].bytes, out[0].bytes.begin());
    std::ranges::copy(source[0].mask, out[0].mask.begin());
  }

  int64_t row_count_;
  Step step_;
};

template <class... Args>
void require_valid(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (condition) return;
  throw InputError("invalid environment: " + fmt::format(format, std::forward<Args>(args)...));
}

void check_bounds(std::string_view name, int64_t value, int64_t min, int64_t max) {
  require_valid(value >= min && value <= max, "{} must be in [{}, {}], got {}", name, min, max,
                value);
}

// Uses double so that the product cannot overflow.
double count_elements_as_double(const std::vector<int64_t>& shape) {
  double size = 1;
  for (const int64_t extent : shape) size *= static_cast<double>(std::max<int64_t>(extent, 0));
  return size;
}

void check_choices(const Spec& spec) {
  check_bounds("the number of choices", std::ssize(spec.choices), 1, kMaxChoices);
  double combination_count = 1;
  for (const Choice& choice : spec.choices) {
    check_bounds("Choice.count", choice.count, 1, kMaxActions);
    check_bounds("Choice.first", choice.first, -kMaxFirstAction, kMaxFirstAction);
    combination_count *= static_cast<double>(choice.count);
  }
  require_valid(
      count_elements_as_double(spec.action_shape) == static_cast<double>(spec.choices.size()),
      "Spec.action_shape {} must have {} elements", spec.action_shape, spec.choices.size());
  require_valid(spec.action_names.empty(),
                "Spec.action_names must be empty if Spec.choices is set");
  require_valid(!spec.numbered || combination_count == static_cast<double>(spec.actions),
                "Spec.actions is {}, but Spec.choices has {} combinations", spec.actions,
                combination_count);
}

void check_goals(const Spec& spec, const Goals& goals) {
  const int64_t field_count = std::ssize(spec.fields) / spec.frames;
  const auto count_goal_bytes = [&](int64_t first_field) {
    require_valid(first_field >= 0 && goals.fields > 0 && goals.fields <= field_count - first_field,
                  "a goal of {} fields at index {} is outside [0, {})", goals.fields, first_field,
                  field_count);
    return spec.get_byte_offset(first_field + goals.fields) - spec.get_byte_offset(first_field);
  };
  require_valid(count_goal_bytes(goals.achieved) == count_goal_bytes(goals.desired),
                "achieved_goal ({} bytes) and desired_goal ({} bytes) must have the same size",
                count_goal_bytes(goals.achieved), count_goal_bytes(goals.desired));
}

}  // namespace

Spec complete_spec(Spec spec) {
  int64_t total_size = 0;
  for (Field& field : spec.fields) {
    const double element_count = field.shape.empty() ? static_cast<double>(field.size)
                                                     : count_elements_as_double(field.shape);
    require_valid(element_count >= 1 && element_count <= kMaxInputs,
                  "{} must have 1 to {} elements, got {}", field.name, kMaxInputs, element_count);
    total_size += field.size = static_cast<int64_t>(element_count);
    if (field.bytes) spec.type = ObservationType::mixed;
  }
  if (spec.shape.empty() && total_size > 0) spec.shape = {total_size};
  if (!spec.choices.empty()) {
    if (spec.action_shape.empty()) spec.action_shape = {std::ssize(spec.choices)};
    check_choices(spec);
    if (!spec.numbered) spec.actions = get_env_mask_size(spec);
  }
  check_spec(spec);
  return spec;
}

void check_spec(const Spec& spec) {
  const double size = count_elements_as_double(spec.shape);
  require_valid(!spec.shape.empty() && size >= 1 && size <= kMaxInputs,
                "observation shape {} must have 1 to {} elements", spec.shape, kMaxInputs);
  check_bounds("the number of actions", spec.actions, 1, kMaxActions);
  check_bounds("Spec.first_action", spec.first_action, -kMaxFirstAction, kMaxFirstAction);
  check_bounds("the number of stacked frames", spec.frames, 1, kMaxFrames);
  require_valid(spec.shape.size() == 1 ? spec.shape[0] % spec.frames == 0
                                       : spec.frames == 1 || spec.frames == spec.shape[0],
                "{} frames do not match the first dimension of shape {}", spec.frames, spec.shape);
  check_bounds("Spec.brightest", spec.brightest, 1, 255);
  require_valid(spec.reward_scale > 1e-30 && spec.reward_scale < 1e30,
                "Spec.reward_scale must be in (1e-30, 1e30), got {}", spec.reward_scale);
  require_valid(spec.time_limit >= 0, "Spec.time_limit must be >= 0, got {}", spec.time_limit);
  require_valid(spec.action_names.empty() || std::ssize(spec.action_names) == spec.actions,
                "Spec.action_names has {} names for {} actions", spec.action_names.size(),
                spec.actions);
  require_valid(!spec.numbered || !spec.choices.empty(), "Spec.numbered requires Spec.choices");
  if (spec.goals) check_goals(spec, *spec.goals);
  const int64_t entry_count = spec.observation_size() / spec.frames - count_history_fields(spec);
  require_valid(spec.input_names.empty() || std::ssize(spec.input_names) == entry_count,
                "input_names has {} names, but the observation has {} entries",
                spec.input_names.size(), entry_count);
  if (spec.fields.empty()) return;
  require_valid(std::ssize(spec.fields) % spec.frames == 0,
                "{} fields cannot be divided among {} frames", spec.fields.size(), spec.frames);
  double total_size = 0;
  double input_count = 0;
  for (const Field& field : spec.fields) {
    check_bounds(field.name + ".size", field.size, 1, kMaxInputs);
    check_bounds(field.name + ".categories", field.categories, 0, field.bytes ? 0 : kMaxInputs);
    if (field.bytes) check_bounds(field.name + ".brightest", field.brightest, 1, 255);
    // float represents integers exactly only up to kMaxInputs = 2^24.
    const int64_t max_first = kMaxInputs - field.categories;
    check_bounds(field.name + ".first", field.first, -max_first, max_first);
    total_size += static_cast<double>(field.size);
    input_count += static_cast<double>(field.size * std::max<int64_t>(field.categories, 1));
  }
  require_valid(total_size == size && spec.shape.size() == 1 && spec.type != ObservationType::uint8,
                "Spec.fields require the flat shape [{}] and no uint8 type, got {}", total_size,
                spec.shape);
  require_valid(input_count <= kMaxInputs,
                "observations expand to {:.0f} one-hot inputs; the limit is {}", input_count,
                kMaxInputs);
}

CheckedEnvironment check_environment(const BatchMaker& make_batch, bool checks_baseline) try {
  std::unique_ptr<Batch> batch = make_batch(1);
  check_spec(batch->spec());
  EnvRunner runner(std::make_unique<BoundsCheckedBatch>(std::move(batch)), 0);
  Random rng(0, "check");
  std::vector<int64_t> action(runner.spec().branch_count());
  const auto deadline = std::chrono::steady_clock::now() + kMaxCheckDuration;
  const bool has_baseline = checks_baseline && runner.batch()->select_baseline_actions(action);
  do {
    if (has_baseline) runner.select_baseline_actions(action);
    sample_random_action(runner.spec(), runner.observations().mask(), rng, action);
    runner.step(action);
  } while (runner.step_count() < kMaxCheckSteps && std::chrono::steady_clock::now() < deadline);
  return {runner.spec(), has_baseline};
} catch (const InputError&) {
  throw;
} catch (const std::exception& error) {
  throw InputError(fmt::format("in the check before training: {}", error.what()));
}

}  // namespace dqn
