#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/state.h"

namespace dqn {

// `mixed` means both float32 and uint8 fields. It is derived from Spec::fields and need not be set.
enum class ObservationType : uint8_t { float32, uint8, mixed };

inline int64_t count_elements(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// One named array of an observation. If categories > 0, its elements are integers in
// [first, first + categories), which the network embeds.
struct Field {
  std::string name;
  int64_t size = 1;
  int64_t categories = 0;
  int64_t first = 0;
  std::vector<int64_t> shape;       // overrides `size`, for an array that may be an image
  bool bytes = false;               // elements are uint8_t instead of float
  int64_t brightest = 255;          // see Spec::brightest
  std::vector<std::string> labels;  // of the categories, if they are strings

  // Fields are stored consecutively, each aligned to four bytes.
  [[nodiscard]] int64_t byte_size() const {
    const int64_t element_count = shape.empty() ? size : count_elements(shape);
    return bytes ? (element_count + 3) / 4 * 4 : 4 * element_count;
  }

  bool operator==(const Field&) const = default;
};

// One component of a multi-discrete action: an integer in [first, first + count).
struct Choice {
  int64_t count = 2;
  int64_t first = 0;

  bool operator==(const Choice&) const = default;
};

// Two equally sized ranges of `fields` fields, starting at the indices `achieved` and `desired`.
struct Goals {
  int64_t achieved = 0;
  int64_t desired = 0;
  int64_t fields = 1;
  bool tell_termination = false;  // whether GoalReward::terminated is valid

  bool operator==(const Goals&) const = default;
};

// How the option history extends an environment's observations. See history.h.
struct History {
  int64_t length = 0;          // previous observations; 0 without a history
  int64_t max_step_index = 0;  // the step index saturates at this value, and is divided by it
  bool wraps_array = false;    // the environment's observation is a single array, without fields

  bool operator==(const History&) const = default;
};

// An environment's observation space, action space and time limit.
struct Spec {
  std::vector<int64_t> shape;  // of one observation; derived from `fields` if that is set
  int64_t actions = 0;         // number of actions; derived from `choices` if that is set
  int64_t time_limit = 0;      // steps after which an episode is truncated; 0 for none
  ObservationType type = ObservationType::float32;
  bool masked = false;  // whether observations come with a mask of legal actions
  int64_t first_action = 0;
  std::vector<std::string> action_names;  // may be empty
  std::vector<Field> fields;              // empty if the observation is a single array
  int64_t brightest = 255;  // the maximum byte value, which is scaled to 1 for the network
  // If > 1, an observation is a stack of this many frames, oldest first. Frames from before the
  // episode's start are copies of its first frame, or zeros if `zero_padded`.
  int64_t frames = 1;
  bool zero_padded = false;
  // The multiplier of options in reward units and, without normalize_returns, of network outputs.
  double reward_scale = 1;
  // JSON that describes the nesting of the environment's observations. Passed through to exports.
  std::string layout;
  // For multi-discrete actions. A mask then concatenates the options of each choice.
  std::vector<Choice> choices;
  std::vector<int64_t> action_shape;  // defaults to {choices.size()}
  std::string action_dtype = "int64";
  // Set by the trainer if `actions` and masks index the combinations of `choices`. See choices.h.
  bool numbered = false;
  std::optional<Goals> goals;
  bool action_is_tuple = false;  // Gymnasium batches such an action as one array for each choice
  // JSON that describes how a log's columns were parsed. See tasks/offline/log_schema.h.
  std::string log_schema;
  History history;                       // set by the trainer
  std::vector<std::string> input_names;  // of the entries of one frame; may be empty

  [[nodiscard]] int64_t observation_size() const { return count_elements(shape); }
  [[nodiscard]] int64_t observation_bytes() const {
    if (type == ObservationType::mixed) return get_byte_offset(std::ssize(fields));
    return observation_size() * (type == ObservationType::float32 ? 4 : 1);
  }
  [[nodiscard]] int64_t get_byte_offset(int64_t field_index) const {
    return std::transform_reduce(fields.begin(), fields.begin() + field_index, int64_t{0},
                                 std::plus(), std::mem_fn(&Field::byte_size));
  }
  // A branch is a range of network outputs from which an action selects one column.
  [[nodiscard]] int64_t branch_count() const {
    return choices.empty() || numbered ? 1 : std::ssize(choices);
  }
  [[nodiscard]] int64_t mask_size() const { return masked ? actions : 0; }

  bool operator==(const Spec&) const = default;
};

// A view of the caller's buffers, into which an environment writes one observation.
struct Observation {
  std::span<std::byte> bytes;
  std::span<uint8_t> mask;  // empty unless Spec::masked; nonzero for a legal action

  template <class T = float>
  [[nodiscard]] std::span<T> values() const {
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  // The elements of the field `name`. T must be uint8_t if Field::bytes, and float otherwise.
  template <class T = float>
  [[nodiscard]] std::span<T> part(const Spec& spec, std::string_view name) const {
    std::byte* field_data = bytes.data();
    for (const Field& field : spec.fields) {
      const int64_t element_count = field.shape.empty() ? field.size : count_elements(field.shape);
      if (field.name == name && sizeof(T) == (field.bytes ? 1 : 4))
        return {reinterpret_cast<T*>(field_data), static_cast<size_t>(element_count)};
      field_data += field.byte_size();
    }
    throw std::invalid_argument("the spec has no field " + std::string(name) + " of that type");
  }
};

// The learner bootstraps from the last observation after truncation, but not after termination.
struct Outcome {
  double reward = 0;
  bool terminated = false;
  bool truncated = false;
  bool lost_life = false;  // in a game with several lives per episode
  // Set at the end of an episode if the task reports whether its goal was reached.
  std::optional<bool> success = std::nullopt;
  // The step only reset the environment (a vector environment's autoreset). It is reported as a
  // truncated one-step episode, which is excluded from statistics and training.
  bool skipped = false;
};

class Environment {
 public:
  virtual ~Environment() = default;

  [[nodiscard]] virtual Spec spec() const = 0;

  // Starts an episode. All of its randomness must derive from `seed`.
  virtual void reset(uint64_t seed, Observation out) = 0;

  // `action` starts at Spec::first_action. The caller applies Spec::time_limit.
  virtual Outcome step(int64_t /*action*/, Observation /*out*/) {
    throw std::logic_error("Environment::step is not implemented");
  }
  // Called instead of `step` if Spec::choices is set, with one value per choice.
  virtual Outcome step_choices(std::span<const int64_t> /*action*/, Observation /*out*/) {
    throw std::logic_error("Environment::step_choices is not implemented");
  }

  // The action of an existing rule in the current state: one value, or one per choice. Training
  // starts from that rule, and is compared with it. Empty if there is none.
  [[nodiscard]] virtual std::vector<int64_t> baseline_action() const { return {}; }

  // Saves or restores the current episode's state, and returns false if that is unsupported. The
  // visited variables may be locals, and are overwritten if state.restoring().
  virtual bool visit(StateVisitor& /*state*/) { return false; }

  // The current state as text for a terminal; empty if rendering is unsupported.
  [[nodiscard]] virtual std::string render() const { return {}; }
};

}  // namespace dqn
