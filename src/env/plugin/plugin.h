/* The one header that a dqn plug-in needs: a C interface, and a C++17 wrapper around it.
 *
 *   c++ -O2 -shared -fPIC mine.cpp -o libmine.so
 *   dqn train --env ./libmine.so
 */
#ifndef DQN_PLUGIN_H
#define DQN_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

/* Plug-ins of earlier versions still load. */
#define DQN_PLUGIN_VERSION 3

/* NOLINTBEGIN(readability-identifier-naming) */
#ifdef __cplusplus
extern "C" {
#endif

/* One part of an observation. Parts are stored consecutively, each aligned to four bytes. */
typedef struct dqn_part {
  const char* name;
  int64_t rank;
  const int64_t* shape;
  int32_t bytes;      /* elements are uint8_t instead of float */
  int64_t categories; /* if > 0, elements are integers starting at `first`, stored as floats */
  int64_t first;
} dqn_part;

/* One component of a multi-discrete action: an integer in [first, first + count). */
typedef struct dqn_choice {
  int64_t count;
  int64_t first;
} dqn_choice;

/* Zero-initialized by the trainer. Its pointers must stay valid for the environment's lifetime. */
typedef struct dqn_spec {
  int64_t rank;
  const int64_t* shape; /* of one observation */
  int64_t actions;
  int64_t first_action;
  int64_t time_limit;              /* steps after which an episode is truncated; 0 for none */
  int32_t bytes;                   /* observations are uint8_t, not float */
  int32_t masked;                  /* observations come with a mask of legal actions */
  const char* const* action_names; /* one per action, or NULL */
  int64_t part_count;              /* if > 0, `parts` replaces rank, shape and bytes */
  const dqn_part* parts;
  int64_t choice_count; /* if > 0, `choices` replaces actions, and step_choices replaces step */
  const dqn_choice* choices;
  int64_t input_name_count; /* 0, or the number of entries of an observation */
  const char* const* input_names;
} dqn_spec;

typedef struct dqn_outcome {
  double reward;
  int32_t terminated; /* a terminal state: the future return is 0 */
  int32_t truncated;  /* the episode ended in a non-terminal state */
} dqn_outcome;

/* Functions return NULL on success, or an error message that stays valid until the next call.
 * Different environments may run on different threads, each on one. `reset` and `step` write the
 * whole observation and, if the spec is masked, one byte per action (nonzero if legal), or with
 * choices one byte per option of each choice in order. */
typedef struct dqn_plugin {
  uint32_t version; /* DQN_PLUGIN_VERSION */
  /* `settings` is the text of the option env_kwargs. `destroy` is called on any `*env` that is not
   * NULL, also after an error. */
  const char* (*create)(const char* settings, void** env, dqn_spec* spec);
  void (*destroy)(void* env);
  const char* (*reset)(void* env, uint64_t seed, void* observation, uint8_t* mask);
  const char* (*step)(void* env, int64_t action, void* observation, uint8_t* mask,
                      dqn_outcome* outcome);
  /* The following may be NULL or leave their result NULL. Exact resume needs `save` and `load`. */
  const char* (*save)(void* env, const void** state, size_t* size);
  const char* (*load)(void* env, const void* state, size_t size);
  const char* (*render)(void* env, const char** text);
  /* `action` has one value per choice. */
  const char* (*step_choices)(void* env, const int64_t* action, void* observation, uint8_t* mask,
                              dqn_outcome* outcome);
  /* The action of an existing rule in the current state: `*size` values, one per choice. */
  const char* (*baseline_action)(void* env, const int64_t** action, size_t* size);
} dqn_plugin;

/* The entry point that the shared library must export. */
__attribute__((visibility("default"))) const dqn_plugin* dqn_plugin_entry(void);

#ifdef __cplusplus
}
/* NOLINTEND(readability-identifier-naming) */

#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace dqn::plugin {

// See dqn_part, dqn_choice and dqn_spec.
struct Part {
  std::string name;
  std::vector<int64_t> shape;
  bool bytes = false;
  int64_t categories = 0;
  int64_t first = 0;
};

struct Choice {
  int64_t count = 2;
  int64_t first = 0;
};

struct Spec {
  std::vector<int64_t> shape;
  int64_t actions = 0;
  int64_t time_limit = 0;
  bool masked = false;
  bool bytes = false;
  int64_t first_action = 0;
  std::vector<std::string> action_names;
  std::vector<Part> parts;
  std::vector<Choice> choices;
  std::vector<std::string> input_names = {};
};

class Parts {
 public:
  Parts(const Spec& spec, void* observation)
      : spec_(spec), data_(static_cast<uint8_t*>(observation)) {}

  float* floats(const std::string& name) const {
    return static_cast<float*>(find_part(name, false));
  }
  uint8_t* bytes(const std::string& name) const {
    return static_cast<uint8_t*>(find_part(name, true));
  }

 private:
  void* find_part(const std::string& name, bool bytes) const {
    uint8_t* part_data = data_;
    for (const Part& part : spec_.parts) {
      if (part.name == name && part.bytes == bytes) return part_data;
      int64_t size = part.bytes ? 1 : 4;
      for (const int64_t extent : part.shape) size *= extent;
      part_data += (size + 3) / 4 * 4;
    }
    throw std::invalid_argument("the spec has no part " + name + " of that type");
  }

  const Spec& spec_;
  uint8_t* data_;
};

struct Outcome {
  double reward = 0;
  bool terminated = false;
  bool truncated = false;
};

// Derive from this class and pass the subclass to DQN_EXPORT. A constructor that takes a
// std::string receives the option env_kwargs. An exception ends the run with its message.
class Environment {
 public:
  virtual ~Environment() = default;

  virtual Spec spec() const = 0;
  // All of the episode's randomness must derive from `seed`.
  virtual void reset(uint64_t seed) = 0;
  // Override `step`, or `step_choices` if Spec::choices is set.
  virtual Outcome step(int64_t /*action*/) { throw std::logic_error("step is missing"); }
  virtual Outcome step_choices(const std::vector<int64_t>& /*action*/) {
    throw std::logic_error("step_choices is missing");
  }
  // Write the whole observation. Spec::bytes selects observe_bytes, and Spec::parts observe_parts.
  virtual void observe(float* /*out*/) const { throw std::logic_error("observe is missing"); }
  virtual void observe_bytes(uint8_t* /*out*/) const {
    throw std::logic_error("observe_bytes is missing");
  }
  virtual void observe_parts(const Parts& /*out*/) const {
    throw std::logic_error("observe_parts is missing");
  }
  // Called only if Spec::masked; `legal_option` replaces `legal` if Spec::choices is set.
  virtual bool legal(int64_t /*action*/) const { return true; }
  virtual bool legal_option(int64_t /*choice*/, int64_t /*value*/) const { return true; }

  // The action of an existing rule in the current state: one value, or one per choice. Training
  // starts from that rule, and is compared with it.
  virtual std::vector<int64_t> baseline_action() const { return {}; }

  // Serialize the current episode's state, for an exact resume.
  virtual std::optional<std::string> save() const { return std::nullopt; }
  virtual void load(const std::string& /*state*/) { throw std::logic_error("load is missing"); }
  virtual std::string render() const { return {}; }
};

template <class Task>
class Adapter {
 public:
  static const dqn_plugin* table() {
    static const dqn_plugin functions{
        DQN_PLUGIN_VERSION, create,         destroy, reset, step, save, load, render,
        step_choices,       baseline_action};
    return &functions;
  }

 private:
  // No exception may cross the C interface.
  template <class Function>
  static const char* call_guarded(void* env, const Function& function) {
    Adapter& self = *static_cast<Adapter*>(env);
    try {
      function(self);
      return nullptr;
    } catch (const std::exception& error) {
      return (self.result_buffer_ = error.what()).c_str();
    } catch (...) {
      return "an exception that is not a std::exception";
    }
  }

  static const char* create(const char* settings, void** env, dqn_spec* out) {
    return call_guarded(*env = new Adapter, [&](Adapter& self) {
      if constexpr (std::is_constructible_v<Task, std::string>) {
        self.task_ = std::make_unique<Task>(std::string(settings));
      } else {
        if (*settings != 0)
          throw std::invalid_argument("env_kwargs needs a constructor that takes a std::string");
        self.task_ = std::make_unique<Task>();
      }
      const Spec& spec = self.spec_ = self.task_->spec();
      for (const std::string& name : spec.action_names) self.action_names_.push_back(name.c_str());
      if (!self.action_names_.empty() &&
          static_cast<int64_t>(self.action_names_.size()) != spec.actions) {
        throw std::invalid_argument("action_names must have one name per action");
      }
      for (const std::string& name : spec.input_names) self.input_names_.push_back(name.c_str());
      for (const Part& part : spec.parts) {
        self.parts_.push_back({part.name.c_str(), static_cast<int64_t>(part.shape.size()),
                               part.shape.data(), part.bytes, part.categories, part.first});
      }
      for (const Choice& choice : spec.choices)
        self.choices_.push_back({choice.count, choice.first});
      *out = {static_cast<int64_t>(spec.shape.size()),
              spec.shape.data(),
              spec.actions,
              spec.first_action,
              spec.time_limit,
              spec.bytes,
              spec.masked,
              self.action_names_.empty() ? nullptr : self.action_names_.data(),
              static_cast<int64_t>(self.parts_.size()),
              self.parts_.data(),
              static_cast<int64_t>(self.choices_.size()),
              self.choices_.data(),
              static_cast<int64_t>(self.input_names_.size()),
              self.input_names_.data()};
    });
  }

  static void destroy(void* env) { delete static_cast<Adapter*>(env); }

  static const char* reset(void* env, uint64_t seed, void* observation, uint8_t* mask) {
    return call_guarded(env, [&](Adapter& self) {
      self.task_->reset(seed);
      self.write_observation(observation, mask);
    });
  }

  static const char* step(void* env, int64_t action, void* observation, uint8_t* mask,
                          dqn_outcome* out) {
    return call_guarded(env, [&](Adapter& self) {
      self.write_outcome(self.task_->step(action), out);
      self.write_observation(observation, mask);
    });
  }

  static const char* step_choices(void* env, const int64_t* action, void* observation,
                                  uint8_t* mask, dqn_outcome* out) {
    return call_guarded(env, [&](Adapter& self) {
      self.action_.assign(action, action + self.choices_.size());
      self.write_outcome(self.task_->step_choices(self.action_), out);
      self.write_observation(observation, mask);
    });
  }

  static const char* baseline_action(void* env, const int64_t** action, size_t* size) {
    return call_guarded(env, [&](Adapter& self) {
      self.action_ = self.task_->baseline_action();
      *action = self.action_.data();
      *size = self.action_.size();
    });
  }

  static const char* save(void* env, const void** state, size_t* size) {
    return call_guarded(env, [&](Adapter& self) {
      if (const std::optional<std::string> saved_state = self.task_->save()) {
        *state = (self.result_buffer_ = *saved_state).data();
        *size = self.result_buffer_.size();
      }
    });
  }

  static const char* load(void* env, const void* state, size_t size) {
    return call_guarded(
        env, [&](Adapter& self) { self.task_->load({static_cast<const char*>(state), size}); });
  }

  static const char* render(void* env, const char** text) {
    return call_guarded(
        env, [&](Adapter& self) { *text = (self.result_buffer_ = self.task_->render()).c_str(); });
  }

  static void write_outcome(const Outcome& outcome, dqn_outcome* out) {
    *out = {outcome.reward, outcome.terminated, outcome.truncated};
  }

  void write_observation(void* observation, uint8_t* mask) const {
    if (!parts_.empty()) {
      task_->observe_parts({spec_, observation});
    } else if (spec_.bytes) {
      task_->observe_bytes(static_cast<uint8_t*>(observation));
    } else {
      task_->observe(static_cast<float*>(observation));
    }
    if (!spec_.masked) return;
    for (int64_t i = 0; choices_.empty() && i < spec_.actions; ++i)
      mask[i] = task_->legal(spec_.first_action + i);
    for (size_t choice = 0; choice < choices_.size(); ++choice) {
      for (int64_t i = 0; i < choices_[choice].count; ++i)
        *mask++ = task_->legal_option(static_cast<int64_t>(choice), choices_[choice].first + i);
    }
  }

  std::unique_ptr<Environment> task_;
  Spec spec_;
  std::vector<const char*> action_names_;
  std::vector<const char*> input_names_;
  std::vector<dqn_part> parts_;
  std::vector<dqn_choice> choices_;
  std::vector<int64_t> action_;
  std::string result_buffer_;  // owns the string that the last call returned
};

}  // namespace dqn::plugin

#define DQN_EXPORT(Task)                            \
  extern "C" const dqn_plugin* dqn_plugin_entry() { \
    return ::dqn::plugin::Adapter<Task>::table();   \
  }

#endif /* __cplusplus */
#endif /* DQN_PLUGIN_H */
