// The C interface of a saved policy, which dqn/policy.py calls through ctypes, so that one wheel
// serves every Python version. A function that fails returns null or false and sets dqn_last_error.
#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>
#include <random>

#include "core/error.h"
#include "core/text.h"
#include "env/choices.h"
#include "env/frame_stack.h"
#include "env/history.h"
#include "env/parts.h"
#include "export/history_policy.h"
#include "ops/branches.h"
#include "replay/frames.h"
#include "run/saved_policy.h"
#include "tasks/offline/column_names.h"
#include "tasks/offline/log_schema.h"

namespace dqn {
namespace {

constexpr int64_t kMaxBatchSize = 256;  // per forward pass, which bounds its memory
constexpr double kAutoEpsilon = 0.01;   // for a run whose epsilon_end is auto

thread_local std::string last_error;

// Calls `function`, and stores the message of an exception, which must not cross the C interface.
bool try_call(const auto& function) try {
  function();
  return true;
} catch (const std::exception& error) {
  last_error = error.what();
  return false;
}

}  // namespace

class LoadedPolicy {
 public:
  explicit LoadedPolicy(const SavedPolicy& saved_policy)
      : spec_(remove_history(saved_policy.metadata().spec)),
        validator_(spec_, /*is_flat=*/true),
        branches_(backend_, get_branch_sizes(spec_)),
        policy_(add_history_state(saved_policy.load(backend_), saved_policy.metadata().spec)),
        archive_(saved_policy.archive()),
        schema_(LogSchema::from_policy(spec_,
                                       LogConfig(resolve_config(saved_policy.metadata().options)))),
        epsilon_(saved_policy.metadata().options.epsilon_end.value_or(kAutoEpsilon)) {
    auto metadata = nlohmann::ordered_json::parse(to_json(saved_policy.metadata().redact()));
    metadata["state_size"] = policy_->state_size();
    metadata_ = metadata.dump();
    spec_.masked = true;  // the caller may pass masks even if training had none
    if (spec_.type == ObservationType::mixed) spec_.type = ObservationType::float32;
  }

  [[nodiscard]] const std::string& metadata() const { return metadata_; }
  [[nodiscard]] const std::string& archive() const { return archive_; }
  [[nodiscard]] int64_t observation_bytes() const { return spec_.observation_bytes(); }
  [[nodiscard]] int64_t state_size() const { return policy_->state_size(); }

  [[nodiscard]] double encode_cell(int64_t column, std::string_view text) const {
    return schema_.encode_cell(schema_.spec.fields.at(column), trim(text));
  }

  void run(int64_t row_count, const std::byte* observations, const uint8_t* masks, float* states,
           double* q_values, int64_t* actions) {
    const std::scoped_lock lock(mutex_);
    const int64_t state_size = policy_->state_size();
    for (int64_t first_row = 0; first_row < row_count; first_row += kMaxBatchSize) {
      const int64_t batch_size = std::min(kMaxBatchSize, row_count - first_row);
      if (!frames_ || frames_->row_count() != batch_size) frames_.emplace(spec_, batch_size);
      Frames& frames = *frames_;
      std::copy_n(observations + first_row * frames.row_bytes(), batch_size * frames.row_bytes(),
                  frames.bytes(0));
      for (int64_t row = 0; row < batch_size; ++row) {
        if (const auto error = validator_.find_error({frames.bytes(row), frames.bytes(row + 1)}))
          throw InputError("the policy was given " + *error);
      }
      auto* const output_masks = data<uint8_t>(frames.masks());
      for (int64_t row = 0; masks != nullptr && row < batch_size; ++row)
        write_output_mask(spec_, masks + (first_row + row) * get_env_mask_size(spec_),
                          output_masks + row * spec_.actions);
      RecurrentState hidden;
      float* const batch_states = states + first_row * state_size;  // may be null if the size is 0
      if (state_size > 0) {
        hidden.state = make_host_tensor({batch_size, state_size});
        std::copy_n(batch_states, batch_size * state_size, data(hidden.state));
      }
      const Tensor values =
          policy_->compute_normalized_values(frames.observations(), nullptr, &hidden).contiguous();
      if (state_size > 0)
        std::copy_n(data(hidden.state.contiguous()), batch_size * state_size, batch_states);
      for (int64_t i = 0; q_values != nullptr && i < values.numel(); ++i) {
        q_values[first_row * spec_.actions + i] =
            masks == nullptr || output_masks[i] != 0
                ? policy_->value_normalization().denormalize(data(values)[i])
                : -HUGE_VAL;
      }
      if (actions == nullptr) continue;
      const Tensor best_actions =
          branches_.argmax(values, masks != nullptr ? frames.masks() : Tensor());
      const size_t branch_count = spec_.branch_count();
      const size_t action_size = get_env_action_size(spec_);
      for (int64_t row = 0; row < batch_size; ++row) {
        write_env_action(spec_, {data<int64_t>(best_actions) + row * branch_count, branch_count},
                         {actions + (first_row + row) * action_size, action_size});
      }
    }
  }

  void explore(int64_t row_count, const uint8_t* masks, int64_t* actions) {
    const std::scoped_lock lock(mutex_);
    std::vector<uint8_t> output_mask(spec_.actions, 1);
    std::vector<int64_t> action(spec_.branch_count());
    const size_t action_size = get_env_action_size(spec_);
    for (int64_t row = 0; row < row_count; ++row) {
      if (rng_.uniform() >= epsilon_) continue;
      if (masks != nullptr)
        write_output_mask(spec_, masks + row * get_env_mask_size(spec_), output_mask.data());
      sample_random_action(spec_, output_mask.data(), rng_, action);
      write_env_action(spec_, action, {actions + row * action_size, action_size});
    }
  }

 private:
  std::mutex mutex_;
  ThreadPool thread_pool_;
  Backend backend_{.fused = true, .thread_pool = &thread_pool_};
  Spec spec_;
  ObservationValidator validator_;
  ActionBranches branches_;
  std::unique_ptr<QFunction> policy_;
  std::string archive_;
  LogSchema schema_;
  double epsilon_;
  Random rng_{std::random_device()(), "exploration"};
  std::string metadata_;
  std::optional<Frames> frames_;
};

extern "C" {

const char* dqn_last_error() {
  return last_error.c_str();
}

LoadedPolicy* dqn_policy_open(const char* run, bool trust) {
  LoadedPolicy* policy = nullptr;
  try_call([&] { policy = new LoadedPolicy(open_trusted_policy(run, trust)); });
  return policy;
}

// `archive` is a result of dqn_policy_get_archive. Its torso runs without a trust check, since the
// caller is pickle, which can already run arbitrary code.
LoadedPolicy* dqn_policy_open_archive(const char* name, const char* archive, int64_t size) {
  LoadedPolicy* policy = nullptr;
  try_call([&] {
    SavedPolicy saved_policy(name, std::string(archive, size));
    if (has_user_torso(saved_policy.metadata().options)) saved_policy.load_user_torso();
    policy = new LoadedPolicy(saved_policy);
  });
  return policy;
}

// The contents of the policy file at the time that it was opened.
const char* dqn_policy_get_archive(LoadedPolicy* policy, int64_t* size) {
  *size = std::ssize(policy->archive());
  return policy->archive().data();
}

void dqn_policy_close(LoadedPolicy* policy) {
  delete policy;
}

// The metadata of policy.pt, with `state_size` added.
const char* dqn_policy_metadata(LoadedPolicy* policy) {
  return policy->metadata().c_str();
}

// The key by which a table's column is matched to a log's. Valid until this thread's next call.
const char* dqn_get_column_key(const char* name) {
  thread_local std::string key;
  key = to_lower_case(parse_field_name(std::string(trim(name))).name);
  return key.c_str();
}

// For a policy trained on a log: converts `row_count` cells of observed column `column` to inputs.
bool dqn_policy_encode_cells(LoadedPolicy* policy, int64_t column, int64_t row_count,
                             const char* const* cells, double* values) {
  return try_call([&] {
    for (int64_t i = 0; i < row_count; ++i) values[i] = policy->encode_cell(column, cells[i]);
  });
}

// Pushes `frames` onto `stacks`. Zeroes the `states` of the rows that `episode_starts` marks.
void dqn_policy_push_frames(LoadedPolicy* policy, int64_t row_count, int64_t frame_bytes,
                            const std::byte* frames, const bool* episode_starts, std::byte* stacks,
                            float* states) {
  const int64_t stack_bytes = policy->observation_bytes();
  for (int64_t row = 0; row < row_count; ++row) {
    append_frame(std::span(stacks + row * stack_bytes, stack_bytes),
                 std::span(frames + row * frame_bytes, frame_bytes), episode_starts[row]);
    if (episode_starts[row])
      std::fill_n(states + row * policy->state_size(), policy->state_size(), 0.0F);
  }
}

// Each array has `row_count` rows, laid out as in the exports. `states` is updated in place.
// `masks`, `q_values` and `actions` may be null. Under a history, the caller then writes the
// actions that it plays into `states`; see export/history_policy.h.
bool dqn_policy_run(LoadedPolicy* policy, int64_t row_count, const std::byte* observations,
                    const uint8_t* masks, float* states, double* q_values, int64_t* actions) {
  return try_call([&] { policy->run(row_count, observations, masks, states, q_values, actions); });
}

// Replaces each of `actions` by a uniformly random legal one, with the run's final epsilon.
void dqn_policy_explore(LoadedPolicy* policy, int64_t row_count, const uint8_t* masks,
                        int64_t* actions) {
  policy->explore(row_count, masks, actions);
}
}

}  // namespace dqn
