#include "env/batch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <utility>

#include "env/check.h"
#include "env/choices.h"

namespace dqn {
namespace {

// Copies each block: a checkpoint reads blocks after `visit` returns, and they may be locals.
class CopyingVisitor final : public StateVisitor {
 public:
  explicit CopyingVisitor(StateVisitor& inner) : inner_(inner) {}

 private:
  void on_block(const std::string& name, ElementType element_type, std::span<const int64_t> shape,
                std::span<std::byte> bytes) override {
    const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
    inner_.keep_alive(copy);
    inner_.visit_block(name, element_type, shape, *copy);
  }

  StateVisitor& inner_;
};

// Has its own stream of episode seeds, so its episodes do not depend on when others' episodes end.
struct EnvInstance {
  std::unique_ptr<Environment> environment;
  Random seed_rng{0, "episodes"};
  int64_t episode_length = 0;
  uint64_t first_seed = 0;  // of the episode that the batch's latest reset started

  void start_episode(uint64_t seed, Observation out) {
    episode_length = 0;
    environment->reset(seed, out);
  }

  bool visit(StateVisitor& state) {
    state.visit_component("seeds", seed_rng);
    state.visit_count("age", episode_length);
    CopyingVisitor copying_visitor(state);
    return environment->visit(state.restoring() ? state : copying_visitor);
  }
};

class SerialBatch final : public Batch {
 public:
  SerialBatch(const EnvironmentMaker& make_env, int64_t size) : instances_(size) {
    for (EnvInstance& instance : instances_) instance.environment = make_env();
    spec_ = complete_spec(instances_.front().environment->spec());
    env_action_.resize(spec_.choices.size());
  }

  [[nodiscard]] const Spec& spec() const override { return spec_; }
  [[nodiscard]] int64_t size() const override { return std::ssize(instances_); }

  void reset(uint64_t seed, Observations& out) override {
    Random seed_rng(seed, "members");
    for (int64_t i = 0; i < size(); ++i) {
      EnvInstance& instance = instances_[i];
      instance.seed_rng = Random(seed_rng.next_bits(), "episodes");
      instance.first_seed = std::exchange(next_seed_, {}).value_or(instance.seed_rng.next_bits());
      instance.start_episode(instance.first_seed, out[i]);
    }
  }

  void step(std::span<const int64_t> actions, Step& out) override {
    for (int64_t i = 0; i < size(); ++i) {
      const auto action = actions.subspan(i * spec_.branch_count(), spec_.branch_count());
      if (action[0] == kIdle) continue;
      EnvInstance& instance = instances_[i];
      const Observation next = out.next[i];
      if (spec_.choices.empty()) {
        out.outcomes[i] = instance.environment->step(spec_.first_action + action[0], next);
      } else {
        write_env_action(spec_, action, env_action_);
        out.outcomes[i] = instance.environment->step_choices(env_action_, next);
      }
      out.outcomes[i].truncated |= ++instance.episode_length == spec_.time_limit;
      if (!out.has_ended(i)) continue;
      std::ranges::copy(next.bytes, out.last[i].bytes.begin());
      std::ranges::copy(next.mask, out.last[i].mask.begin());
      instance.start_episode(instance.seed_rng.next_bits(), next);
    }
  }

  bool select_baseline_actions(std::span<int64_t> actions) override {
    for (int64_t i = 0; i < size(); ++i) {
      const auto action = actions.subspan(i * spec_.branch_count(), spec_.branch_count());
      if (action[0] == kIdle) continue;
      const std::vector<int64_t> env_action = instances_[i].environment->baseline_action();
      if (env_action.empty()) return false;
      const auto columns = to_batch_action(spec_, env_action);
      if (!columns) {
        throw std::runtime_error(fmt::format(
            "baseline_action returned {}, which is not in the action space", env_action));
      }
      std::ranges::copy(*columns, action.begin());
    }
    return true;
  }

  [[nodiscard]] std::optional<uint64_t> get_episode_seed(int64_t env) const override {
    return instances_[env].first_seed;
  }
  void set_episode_seed(uint64_t seed) override { next_seed_ = seed; }

  bool visit(StateVisitor& state) override {
    bool is_complete = true;
    for (int64_t i = 0; i < size(); ++i)
      is_complete &= state.visit_component(std::to_string(i), instances_[i]);
    return is_complete;
  }

  [[nodiscard]] std::string render() const override {
    return instances_.front().environment->render();
  }

 private:
  std::vector<EnvInstance> instances_;
  Spec spec_;
  std::vector<int64_t> env_action_;
  std::optional<uint64_t> next_seed_;
};

}  // namespace

BatchMaker in_series(EnvironmentMaker make_env) {
  return [make_env = std::move(make_env)](int64_t size) {
    return flatten_small_action_space(std::make_unique<SerialBatch>(make_env, size));
  };
}

}  // namespace dqn
