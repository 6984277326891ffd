#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>

#include "env/batch.h"
#include "env/check.h"

// Test environments with composite observations, multi-discrete actions and goals.
namespace dqn::test {

// Has every field type, including an image whose bytes need padding. In each choice, the option
// determined by the "order" field is rewarded, and the next one is masked: selecting it throws.
class MixedSpacesEnv final : public Environment {
 public:
  explicit MixedSpacesEnv(std::vector<Choice> choices, bool has_images = true) {
    spec_ = {.time_limit = 5, .masked = true, .choices = std::move(choices)};
    spec_.fields = {{.name = "heat", .size = 2}, {.name = "order", .categories = 3, .first = -1}};
    if (!has_images) return;
    spec_.fields.push_back({.name = "camera", .shape = {7, 7, 3}, .bytes = true});
    spec_.fields.push_back({.name = "lamps", .shape = {3, 1}, .bytes = true});
    spec_.fields.push_back({.name = "depth", .shape = {2, 6, 6}});
    spec_.fields.push_back({.name = "tools", .size = 2, .categories = 40});
  }

  [[nodiscard]] Spec spec() const override { return spec_; }

  void reset(uint64_t seed, Observation out) override {
    random_ = Random(seed, "workshop");
    sample_observation(out);
  }

  Outcome step_choices(std::span<const int64_t> action, Observation out) override {
    double reward = 0;
    for (size_t i = 0; i < action.size(); ++i) {
      const auto [count, first] = spec_.choices[i];
      const int64_t option = action[i] - first;
      if (option < 0 || option >= count || option == get_illegal_option(i))
        throw std::logic_error("illegal");
      reward += option == get_rewarded_option(i) ? 1 / static_cast<double>(action.size()) : 0;
    }
    sample_observation(out);
    return {.reward = reward, .terminated = random_.uniform_int(10) == 0};
  }

  bool visit(StateVisitor& state) override {
    state.visit_component("random", random_);
    state.value("order", order_);
    return true;
  }

 private:
  [[nodiscard]] int64_t get_rewarded_option(size_t i) const {
    return (order_ + static_cast<int64_t>(i)) % spec_.choices[i].count;
  }
  [[nodiscard]] int64_t get_illegal_option(size_t i) const {
    return (get_rewarded_option(i) + 1) % spec_.choices[i].count;
  }

  void sample_observation(Observation out) {
    order_ = random_.uniform_int(3);
    for (const Field& field : spec_.fields) {
      if (field.bytes) {
        for (uint8_t& value : out.part<uint8_t>(spec_, field.name))
          value = random_.uniform_int(256);
        continue;
      }
      for (float& value : out.part(spec_, field.name)) {
        value = static_cast<float>(field.categories > 0
                                       ? static_cast<double>(random_.uniform_int(field.categories))
                                       : 50 + 10 * random_.normal());
      }
    }
    out.part(spec_, "order")[0] = static_cast<float>(order_ - 1);
    for (size_t i = 0, mask_index = 0; i < spec_.choices.size(); ++i) {
      for (int64_t option = 0; option < spec_.choices[i].count; ++option)
        out.mask[mask_index++] = option == get_illegal_option(i) ? 0 : 1;
    }
  }

  Spec spec_;
  Random random_{0, "workshop"};
  int64_t order_ = 0;
};

inline const std::vector<Choice> kSmallChoiceSpace{{3, -1}, {2, 5}, {4, 0}};
inline const std::vector<Choice> kLargeChoiceSpace{{3, -1}, {2, 5}, {19, 0}, {5, 1}};

inline BatchMaker make_mixed_spaces_factory(const std::vector<Choice>& choices,
                                            bool has_images = true) {
  return in_series([=] { return std::make_unique<MixedSpacesEnv>(choices, has_images); });
}

// Moves left or right on a line; the observation is [observation_id, position, goal]. The reward is
// 0 at the goal and -1 elsewhere, minus 0.25 for a move right. Reaching position -2 terminates.
class LineGoalEnv final : public Batch {
 public:
  struct Config {
    bool terminates_at_goal = true;
    bool reports_termination = true;
    int64_t time_limit = 7;
    // If false, IDs stay unique across resets, so that an episode depends on more than its seed.
    bool resets_observation_ids = false;
  };
  struct StepRecord {
    int64_t observation_id;
    int64_t start_position;
    int64_t end_position;
    int64_t goal;
    int64_t is_done;
  };

  LineGoalEnv(Config config, int64_t size) : config_(config), env_states_(size), step_logs(size) {
    spec_ = complete_spec({.actions = 2,
                           .fields = {{"serial"}, {"achieved"}, {"desired"}},
                           .goals = Goals{1, 2, 1, config.reports_termination}});
  }

  static double compute_reward(const StepRecord& step, int64_t goal) {
    return (step.end_position == goal ? 0 : -1) -
           (step.end_position > step.start_position ? 0.25 : 0);
  }
  [[nodiscard]] bool is_terminal(const StepRecord& step, int64_t goal) const {
    return step.end_position == -2 || (config_.terminates_at_goal && step.end_position == goal);
  }

  [[nodiscard]] const Spec& spec() const override { return spec_; }
  [[nodiscard]] int64_t size() const override { return std::ssize(env_states_); }

  void reset(uint64_t seed, Observations& out) override {
    random_ = Random(seed, "line");
    if (config_.resets_observation_ids) last_observation_id_ = 0;
    for (int64_t env = 0; env < size(); ++env) reset_episode(env_states_[env], out[env]);
  }

  void step(std::span<const int64_t> actions, Step& out) override {
    for (int64_t env = 0; env < size(); ++env) {
      if (actions[env] == kIdle) continue;
      EnvState& env_state = env_states_[env];
      StepRecord& step =
          step_logs[env].emplace_back(env_state.observation_id, env_state.position,
                                      env_state.position + 2 * actions[env] - 1, env_state.goal);
      env_state.position = step.end_position;
      out.outcomes[env] = {compute_reward(step, step.goal), is_terminal(step, step.goal),
                           ++env_state.step_count == config_.time_limit};
      step.is_done = out.has_ended(env) ? 1 : 0;
      write_observation(env_state, out.has_ended(env) ? out.last[env] : out.next[env]);
      if (out.has_ended(env)) reset_episode(env_state, out.next[env]);
    }
  }

  void compute_goal_rewards(int64_t env, std::span<const GoalQuery> queries,
                            std::span<GoalReward> out) override {
    const auto get_past_step = [&](int64_t steps_ago) {
      return step_logs[env].at(step_logs[env].size() - 1 - steps_ago);
    };
    std::ranges::transform(queries, out.begin(), [&](const GoalQuery& query) {
      const StepRecord step = get_past_step(query.step_age);
      const int64_t goal = query.goal_age == GoalQuery::kOriginalGoal
                               ? step.goal
                               : get_past_step(query.goal_age).end_position;
      const bool is_goal_reached = step.end_position == goal;
      return GoalReward{is_goal_reached ? 0.0 : -1.0,
                        is_goal_reached && config_.terminates_at_goal ? 1 : 0};
    });
  }

  bool visit(StateVisitor& state) override {
    state.visit_component("random", random_);
    state.value("serial", last_observation_id_);
    state.array("walkers", std::as_writable_bytes(std::span(env_states_)));
    for (int64_t env = 0; env < size(); ++env) {
      std::vector<StepRecord>& log = step_logs[env];
      const std::string name = "log" + std::to_string(env);
      log.resize(state.visit_length(name, std::ssize(log), sizeof(StepRecord)));
      const std::array shape{std::ssize(log), static_cast<int64_t>(sizeof(StepRecord))};
      state.visit_block(name, ElementType::u8, shape, std::as_writable_bytes(std::span(log)));
    }
    return true;
  }

 private:
  struct EnvState {
    int64_t observation_id, position, goal, step_count;
  };

  void reset_episode(EnvState& env_state, Observation out) {
    env_state = {0, 0, 1 + random_.uniform_int(3), 0};
    write_observation(env_state, out);
  }
  void write_observation(EnvState& env_state, Observation out) {
    env_state.observation_id = ++last_observation_id_;
    std::ranges::copy(std::array{env_state.observation_id, env_state.position, env_state.goal},
                      out.values().begin());
  }

  Config config_;
  Spec spec_;
  Random random_{0, "line"};
  int64_t last_observation_id_ = 0;
  std::vector<EnvState> env_states_;

 public:
  std::vector<std::vector<StepRecord>> step_logs;  // one per environment
};

inline BatchMaker make_line_goal_factory(LineGoalEnv::Config config = {}) {
  return [=](int64_t size) { return std::make_unique<LineGoalEnv>(config, size); };
}

}  // namespace dqn::test
