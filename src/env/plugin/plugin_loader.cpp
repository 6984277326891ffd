#include "env/plugin/plugin_loader.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "core/error.h"
#include "env/plugin/plugin.h"
#include "env/plugin/watchdog.h"

namespace dqn {
namespace {

template <class T>
std::span<const T> make_span(const T* items, int64_t count) {
  return items != nullptr && count > 0 ? std::span(items, count) : std::span<const T>();
}

Spec convert_spec(const dqn_spec& plugin_spec) {
  Spec spec{.actions = plugin_spec.actions,
            .time_limit = plugin_spec.time_limit,
            .masked = plugin_spec.masked != 0,
            .first_action = plugin_spec.first_action};
  for (const char* name : make_span(plugin_spec.action_names, plugin_spec.actions))
    spec.action_names.emplace_back(name);
  for (const char* name : make_span(plugin_spec.input_names, plugin_spec.input_name_count))
    spec.input_names.emplace_back(name);
  for (const dqn_choice& choice : make_span(plugin_spec.choices, plugin_spec.choice_count))
    spec.choices.push_back({choice.count, choice.first});
  for (const dqn_part& part : make_span(plugin_spec.parts, plugin_spec.part_count)) {
    const auto shape = make_span(part.shape, part.rank);
    spec.fields.push_back({.name = part.name != nullptr ? part.name : "",
                           .categories = part.categories,
                           .first = part.first,
                           .shape = {shape.begin(), shape.end()},
                           .bytes = part.bytes != 0});
  }
  if (!spec.fields.empty()) return spec;
  const auto shape = make_span(plugin_spec.shape, plugin_spec.rank);
  spec.shape.assign(shape.begin(), shape.end());
  if (plugin_spec.bytes != 0) spec.type = ObservationType::uint8;
  return spec;
}

class PluginEnvironment final : public Environment {
 public:
  PluginEnvironment(const dqn_plugin& functions, const EnvConfig& config)
      : functions_(functions), env_(nullptr, [this](void* env) {
          const WatchedCall watched_call;
          functions_.destroy(env);
        }) {
    const std::string settings = config.kwargs;  // outlives `config` if the call hangs
    dqn_spec spec{};
    // Instances that call std::rand during construction must all get the same values.
    std::srand(static_cast<unsigned>(config.seed));
    call_plugin([&] {
      void* env = nullptr;
      const char* error = functions.create(settings.c_str(), &env, &spec);
      env_.reset(env);
      return error;
    });
    spec_ = convert_spec(spec);
    if (spec_.choices.empty() ? functions.step == nullptr : functions.step_choices == nullptr) {
      throw InputError(fmt::format("env: the plug-in {} lacks {}", config.name,
                                   spec_.choices.empty() ? "step" : "step_choices"));
    }
  }

  [[nodiscard]] Spec spec() const override { return spec_; }

  void reset(uint64_t seed, Observation out) override {
    call_plugin(functions_.reset, env_.get(), seed, out.bytes.data(), out.mask.data());
  }

  Outcome step(int64_t action, Observation out) override {
    return call_step(functions_.step, action, out);
  }

  Outcome step_choices(std::span<const int64_t> action, Observation out) override {
    return call_step(functions_.step_choices, action.data(), out);
  }

  [[nodiscard]] std::vector<int64_t> baseline_action() const override {
    const int64_t* action = nullptr;
    size_t size = 0;
    if (functions_.baseline_action != nullptr)
      call_plugin(functions_.baseline_action, env_.get(), &action, &size);
    return action != nullptr ? std::vector(action, action + size) : std::vector<int64_t>();
  }

  bool visit(StateVisitor& state) override {
    if (!state.restoring() && functions_.save != nullptr && functions_.load != nullptr) {
      const void* saved_state = nullptr;
      size_t size = 0;
      call_plugin(functions_.save, env_.get(), &saved_state, &size);
      has_state_ = saved_state != nullptr ? 1 : 0;
      if (saved_state != nullptr) state_.assign(static_cast<const char*>(saved_state), size);
    }
    state.value("has_state", has_state_);
    state.list("state", state_);
    const bool is_restorable = has_state_ != 0 && functions_.load != nullptr;
    if (state.restoring() && is_restorable)
      call_plugin(functions_.load, env_.get(), state_.data(), state_.size());
    return is_restorable;
  }

  [[nodiscard]] std::string render() const override {
    const char* text = nullptr;
    if (functions_.render != nullptr) call_plugin(functions_.render, env_.get(), &text);
    return text != nullptr ? text : "";
  }

 private:
  template <class Function, class Action>
  Outcome call_step(Function function, Action action, Observation out) {
    dqn_outcome outcome{};
    call_plugin(function, env_.get(), action, out.bytes.data(), out.mask.data(), &outcome);
    return {outcome.reward, outcome.terminated != 0, outcome.truncated != 0};
  }

  // `function` returns the plug-in's error message, or null.
  template <class Function, class... Arguments>
  static void call_plugin(Function function, Arguments... arguments) {
    const char* const error = [&] {
      const WatchedCall watched_call;
      return function(arguments...);
    }();
    if (error != nullptr) throw std::runtime_error(fmt::format("the plug-in failed: {}", error));
  }

  dqn_plugin functions_;
  std::unique_ptr<void, std::function<void(void*)>> env_;
  Spec spec_;
  uint8_t has_state_ = 0;
  std::string state_;
};

std::atomic<bool> is_plugin_loaded = false;

}  // namespace

bool has_loaded_plugin() {
  return is_plugin_loaded;
}

EnvironmentMaker load_plugin(const EnvConfig& config) {
  const std::string& path = config.name;
  const auto make_error = [&](std::string_view reason) {
    return InputError(fmt::format("env: cannot use the plug-in {}: {}", path, reason));
  };
  // Never unloaded, because the library may have started threads or registered exit handlers.
  is_plugin_loaded = true;
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    std::string reason = dlerror();
    if (reason.find("undefined symbol") != std::string::npos)
      reason += "; link the library that has it, as with -lNAME";
    throw make_error(reason);
  }
  const auto entry_point =
      reinterpret_cast<decltype(&dqn_plugin_entry)>(dlsym(library, "dqn_plugin_entry"));
  const dqn_plugin* functions = entry_point != nullptr ? entry_point() : nullptr;
  if (functions == nullptr)
    throw make_error("it has no dqn_plugin_entry; add DQN_EXPORT(YourClass)");
  if (functions->version < 1 || functions->version > DQN_PLUGIN_VERSION) {
    throw make_error(fmt::format("it has interface version {}; the supported versions are 1 to {}",
                                 functions->version, DQN_PLUGIN_VERSION));
  }
  if (functions->create == nullptr || functions->destroy == nullptr || functions->reset == nullptr)
    throw make_error("dqn_plugin.create, destroy and reset must not be NULL");
  // Each version appends members to dqn_plugin and dqn_spec, so an older table is a prefix.
  dqn_plugin table{};
  constexpr std::array<size_t, DQN_PLUGIN_VERSION> kTableSizes{
      offsetof(dqn_plugin, step_choices), offsetof(dqn_plugin, baseline_action), sizeof table};
  std::memcpy(&table, functions, kTableSizes[functions->version - 1]);
  return [=] { return std::make_unique<PluginEnvironment>(table, config); };
}

}  // namespace dqn
