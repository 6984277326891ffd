#include <doctest/doctest.h>

#include <map>
#include <set>

#include "env/env_runner.h"
#include "env/frame_stack.h"
#include "replay/replay_buffer.h"
#include "support/spaces.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

// Fills a replay buffer by random play, and computes reference returns under any goal.
struct RandomPlayFixture {
  RandomPlayFixture(LineGoalEnv::Config rules, const std::string& overrides, int64_t step_count)
      : options(override_options({}, "gamma=0.5 batch_size=64 " + overrides)),
        runner(stack_frames(
                   [&](int64_t size) {
                     auto batch = std::make_unique<LineGoalEnv>(rules, size);
                     line = batch.get();
                     return batch;
                   },
                   options.frame_stack)(options.envs),
               1),
        replay(runner.spec(), resolve_config(options).replay) {
    Random rng(2, "walk");
    replay.start(runner.observations());
    const std::vector<float> states(options.envs * resolve_network(options).state_size);
    for (std::vector<int64_t> actions(options.envs); step_count > 0; --step_count) {
      for (int64_t& action : actions) action = rng.uniform_int(2);
      replay.add(actions, runner.step(actions), states.data());
      replay.relabel(std::bind_front(&EnvRunner::compute_goal_rewards, &runner));
    }
    for (const auto& log : line->step_logs) {
      for (size_t i = 0; i < log.size(); ++i)
        steps_by_serial[log[i].observation_id] = std::span(log).subspan(i);
    }
  }

  // Returns the newest frame of `row`, after checking that all of its frames have the same goal.
  [[nodiscard]] std::array<int64_t, 3> read_frame(const Tensor& observations, int64_t row) const {
    const float* frame = data(observations) + row * 3 * options.frame_stack;
    for (int64_t i = 1; i < options.frame_stack; ++i, frame += 3) REQUIRE(frame[2] == frame[5]);
    return {std::lround(frame[0]), std::lround(frame[1]), std::lround(frame[2])};
  }

  // Checks against the reference, updates the two counters, and returns the transition's length.
  int64_t check_transition(std::array<int64_t, 3> frame, std::array<int64_t, 3> next_frame,
                           float reward, float discount) {
    const auto trajectory = steps_by_serial.at(frame[0]);
    const int64_t goal = frame[2];
    bool is_achieved = false;
    for (size_t i = 0; i < trajectory.size() && (i == 0 || trajectory[i - 1].is_done == 0); ++i)
      is_achieved |= trajectory[i].end_position == goal;
    REQUIRE((is_achieved || goal == trajectory[0].goal));
    ++(goal == trajectory[0].goal ? original_count : relabelled_count);

    double expected_reward = 0;
    double expected_discount = 1;
    for (int64_t i = 0; i < resolve_config(options).replay.batch.max_n_step; ++i) {
      expected_reward += expected_discount * LineGoalEnv::compute_reward(trajectory[i], goal);
      expected_discount *= line->is_terminal(trajectory[i], goal) ? 0 : 0.5;
      // A return may stop early where its goal is achieved, or at the newest step.
      const bool must_stop = expected_discount == 0 || trajectory[i].is_done != 0 ||
                             i + 1 == std::ssize(trajectory) ||
                             i + 1 == resolve_config(options).replay.batch.max_n_step;
      if (!must_stop && (trajectory[i].end_position != goal || discount != expected_discount))
        continue;
      REQUIRE(reward == expected_reward);
      REQUIRE(discount == expected_discount);
      if (expected_discount > 0)
        REQUIRE((next_frame[1] == trajectory[i].end_position && next_frame[2] == goal));
      return i + 1;
    }
    return 0;
  }

  Options options;
  LineGoalEnv* line = nullptr;
  EnvRunner runner;
  ReplayBuffer replay;
  std::map<int64_t, std::span<const LineGoalEnv::StepRecord>> steps_by_serial;
  double original_count = 0;
  double relabelled_count = 0;
};

const std::vector<LineGoalEnv::Config> kRuleVariants{
    {.terminates_at_goal = true, .reports_termination = true},
    {.terminates_at_goal = false, .reports_termination = true},
    {.terminates_at_goal = true, .reports_termination = false},
    {.terminates_at_goal = false, .reports_termination = false}};

}  // namespace

TEST_CASE("a relabelled transition matches the environment's result under its goal") {
  for (const LineGoalEnv::Config& rules : kRuleVariants) {
    for (const char* overrides :
         {"n_step=1", "n_step=3 envs=3 capacity=90", "n_step=4 replay=prioritized capacity=50",
          "n_step=2 frame_stack=3 envs=2 capacity=80"}) {
      INFO(overrides, " ", rules.terminates_at_goal, " ", rules.reports_termination);
      RandomPlayFixture fixture(rules, overrides, 301);
      std::set<int64_t> lengths;
      for (int round = 0; round < 20; ++round) {
        fixture.replay.sample(0);
        const Transitions& batch = fixture.replay.batch();
        for (int64_t i = 0; i < 64; ++i) {
          lengths.insert(fixture.check_transition(fixture.read_frame(batch.observation, i),
                                                  fixture.read_frame(batch.next_observation, i),
                                                  data(batch.reward)[i], data(batch.discount)[i]));
        }
      }
      CHECK(*lengths.rbegin() == resolve_config(fixture.options).replay.batch.max_n_step);
      // Some relabelled goals equal the original goal, so the fraction is below the constant.
      const double relabelled_fraction =
          fixture.relabelled_count / (fixture.relabelled_count + fixture.original_count);
      CHECK((relabelled_fraction > 0.3 &&
             relabelled_fraction < HindsightRelabeler::kRelabelledFraction));
    }
  }
}

TEST_CASE("each relabelled step of a sequence matches the environment's result under its goal") {
  for (const LineGoalEnv::Config& rules : kRuleVariants) {
    RandomPlayFixture fixture(
        rules, "recurrent=gru sequence_length=9 burn_in=2 n_step=3 envs=2 capacity=200", 301);
    for (int round = 0; round < 10; ++round) {
      fixture.replay.sample(0);
      const Transitions& batch = fixture.replay.batch();
      const int64_t burn_in_offset = 2 * get_batch_size(fixture.options);
      for (int64_t i = 0; i < batch.reward.numel(); ++i) {
        if (data(batch.weight)[i] == 0) continue;
        fixture.check_transition(
            fixture.read_frame(batch.observation, burn_in_offset + i),
            fixture.read_frame(batch.observation,
                               burn_in_offset + data<int64_t>(batch.next_row)[i]),
            data(batch.reward)[i], data(batch.discount)[i]);
      }
    }
    CHECK(fixture.relabelled_count > fixture.original_count / 4);
  }
}

TEST_CASE("a transition's importance weight depends on its slot and not on its goal") {
  RandomPlayFixture fixture({}, "replay=prioritized priority_alpha=1 priority_beta=1 capacity=30",
                            100);
  const Transitions& batch = fixture.replay.batch();
  const auto get_td_error = [&](int64_t row) {
    return 1 + fixture.read_frame(batch.observation, row)[0] % 4;
  };
  for (int round = 0; round < 30; ++round) {
    fixture.replay.sample(0);
    const Tensor td_errors = make_host_tensor({64});
    for (int64_t i = 0; i < 64; ++i) data(td_errors)[i] = static_cast<float>(get_td_error(i));
    fixture.replay.make_td_error_callback()(td_errors);
  }
  for (int64_t i = 0; i < 64; ++i)
    CHECK(data(batch.weight)[i] == doctest::Approx(1.0 / static_cast<double>(get_td_error(i))));
}

TEST_CASE("an episode that never ends is relabelled in segments") {
  EnvRunner runner(make_line_goal_factory({.terminates_at_goal = false, .time_limit = 0})(1), 0);
  ReplayBuffer replay(runner.spec(),
                      resolve_config(override_options({}, "capacity=40 n_step=1")).replay);
  replay.start(runner.observations());
  const std::array<int64_t, 1> move_right{1};
  for (int step = 0; step < 105; ++step) {
    replay.add(move_right, runner.step(move_right));
    replay.relabel(std::bind_front(&EnvRunner::compute_goal_rewards, &runner));
  }
  replay.sample(0);
  int future_goal_count = 0;
  for (int64_t i = 0; i < 64; ++i) {
    const float* frame = data(replay.batch().observation) + 3 * i;
    if (frame[2] <= 3) continue;
    CHECK((frame[2] > frame[1] && frame[2] <= frame[1] + 20));
    ++future_goal_count;
  }
  CHECK(future_goal_count > 30);
}

}  // namespace dqn::test
