// Tests frame stacks and sequences, which are both reconstructed from the ring buffer.

#include <deque>
#include <map>
#include <numeric>

#include "env/env_runner.h"
#include "env/frame_stack.h"
#include "replay/replay_buffer.h"
#include "support/tensors.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

using Stack = std::vector<float>;

// Environment e counts up from 10000 * e + 1, with a random episode length and end type.
BatchMaker make_random_counters(Random& rng) {
  return in_series([&rng, env_count = std::make_shared<int>()] {
    return std::make_unique<CountingEnv>(1 + rng.uniform_int(9), rng.uniform_int(2) == 0,
                                         10000.0F * static_cast<float>((*env_count)++) + 1);
  });
}

Stack read_stack(const std::byte* bytes, int64_t frame_count) {
  return {reinterpret_cast<const float*>(bytes),
          reinterpret_cast<const float*>(bytes) + frame_count};
}

// Reconstructs a CountingEnv's frame stack from its newest frame.
Stack make_expected_stack(float newest_frame, int64_t frame_count, bool zero_padded) {
  const float first_frame = newest_frame - std::fmod(newest_frame, 100.0F) + 1;
  Stack stack;
  for (int64_t age = frame_count - 1; age >= 0; --age) {
    const float frame = newest_frame - static_cast<float>(age);
    stack.push_back(frame >= first_frame ? frame : zero_padded ? 0 : first_frame);
  }
  return stack;
}

}  // namespace

TEST_CASE("an 8-step episode with 4 stacked frames gives 8 records, one terminal, and none mixed") {
  EnvRunner runner(
      stack_frames(in_series([] { return std::make_unique<CountingEnv>(8, true, 1); }), 4)(1), 0);
  RingBuffer ring(runner.spec(), {1, 20});
  ring.start(runner.observations());
  const std::array<int64_t, 1> action{};
  for (int step = 0; step < 8; ++step) ring.add(action, runner.step(action));
  CHECK(ring.size() == 8);
  ring.add(action, runner.step(action));
  const Transitions batch = make_transitions(runner.spec(), 9);
  ring.read_transitions(std::array<int64_t, 9>{0, 1, 2, 3, 4, 5, 6, 7, 8}, 1, {}, batch);
  check_close(batch.discount, {1, 1, 1, 1, 1, 1, 1, 0, 1});
  CHECK(read_stack(batch.get_frames().bytes(1), 4) == Stack{1, 1, 1, 2});
  CHECK(read_stack(batch.get_next_frames().bytes(7), 4) == Stack{6, 7, 8, 9});
  CHECK(read_stack(batch.get_frames().bytes(8), 4) == Stack{101, 101, 101, 101});
}

TEST_CASE("sampled stacks match a reference across episode ends, wraparound and a restore") {
  Random rng(6, "stacks");
  for (int trial = 0; trial < 80; ++trial) {
    const int64_t frame_count = 2 + rng.uniform_int(4);
    Options options =
        override_options({}, trial % 2 == 0 ? "replay=prioritized gamma=0.5" : "gamma=0.5");
    options.envs = 1 + rng.uniform_int(3);
    options.capacity = options.envs * (1 + rng.uniform_int(9));
    options.n_step = 1 + rng.uniform_int(4);
    options.batch_size = 200;
    EnvRunner runner(stack_frames(make_random_counters(rng), frame_count)(options.envs), 0);
    Spec spec = runner.spec();
    spec.zero_padded = trial % 3 == 0;
    struct FullTransition {
      Stack observation;
      Stack next_observation;
      Outcome outcome;
    };
    std::vector<std::deque<FullTransition>> reference(options.envs);
    auto replay = std::make_unique<ReplayBuffer>(spec, resolve_config(options).replay);
    replay->start(runner.observations());
    const auto check_stack = [&](const Observations& observations, int64_t env) {
      const Stack stack = read_stack(observations.bytes(env), frame_count);
      REQUIRE(stack == make_expected_stack(stack.back(), frame_count, false));
      return make_expected_stack(stack.back(), frame_count, spec.zero_padded);
    };
    for (int step = 0; step < 30; ++step) {
      for (int64_t env = 0; env < options.envs; ++env) {
        reference[env].push_back({check_stack(runner.observations(), env)});
      }
      const std::vector<int64_t> actions(options.envs);
      const Step& result = runner.step(actions);
      replay->add(actions, result);
      std::map<Stack, std::pair<Stack, float>> expected;
      for (int64_t env = 0; env < options.envs; ++env) {
        std::deque<FullTransition>& steps = reference[env];
        steps.back().next_observation =
            check_stack(result.has_ended(env) ? result.last : result.next, env);
        steps.back().outcome = result.outcomes[env];
        if (std::ssize(steps) * options.envs > options.capacity.value_or(0)) steps.pop_front();
        for (size_t first_step = 0; first_step < steps.size(); ++first_step) {
          float discount = 1;
          for (size_t i = first_step;
               i <
               std::min(steps.size(), first_step + resolve_config(options).replay.batch.max_n_step);
               ++i) {
            discount *= steps[i].outcome.terminated ? 0 : 0.5F;
            expected[steps[first_step].observation] = {steps[i].next_observation, discount};
            if (steps[i].outcome.terminated || steps[i].outcome.truncated) break;
          }
        }
      }
      if (rng.uniform_int(8) == 0) {
        StateSnapshot snapshot(*replay);
        replay = std::make_unique<ReplayBuffer>(spec, resolve_config(options).replay);
        snapshot.restore(*replay);
      }
      if (step % 3 != trial % 3) continue;
      decltype(expected) sampled;
      for (int round = 0; round < 3; ++round) {
        replay->sample(0);
        const Transitions& batch = replay->batch();
        for (int64_t i = 0; i < get_batch_size(options); ++i) {
          sampled[read_stack(batch.get_frames().bytes(i), frame_count)] = {
              read_stack(batch.get_next_frames().bytes(i), frame_count), data(batch.discount)[i]};
        }
      }
      REQUIRE(sampled == expected);
    }
  }
}

TEST_CASE("the memory estimate for a million Atari transitions is under 7.1 GB") {
  const Spec spec{.shape = {4, 84, 84}, .actions = 6, .type = ObservationType::uint8, .frames = 4};
  CHECK(
      ReplayBuffer::estimate_bytes(
          spec,
          resolve_config(override_options({}, "capacity=1e6 envs=32 replay=prioritized")).replay) <
      7.1e9);
}

TEST_CASE("reward_clip and lives_terminate apply only when enabled") {
  const Spec spec{.shape = {1}, .actions = 1};
  for (const bool is_enabled : {false, true}) {
    RingBuffer ring(
        spec, {.capacity = 9, .reward_clip = is_enabled ? 1.0F : 0, .lives_terminate = is_enabled});
    Step step(spec, 1);
    ring.start(step.next);
    for (const Outcome outcome : {Outcome{5}, {.reward = -7, .lost_life = true}, {100}}) {
      step.outcomes[0] = outcome;
      ring.add(std::array<int64_t, 1>{}, step);
    }
    const RingBuffer::NStepReturn n_step_return = ring.compute_n_step_return(0, 3, {0.5});
    CHECK(n_step_return.reward == (is_enabled ? 0.5 : 26.5));
    CHECK(n_step_return.discount == (is_enabled ? 0 : 0.125));
  }
}

TEST_CASE("a sequence has its stored state, and matches individually read transitions") {
  Random rng(7, "sequences");
  int64_t checked_count = 0;
  for (int trial = 0; trial < 100; ++trial) {
    Options options = override_options({}, "recurrent=gru memory_size=1 batch_size=8 gamma=0.5");
    options.envs = 1 + rng.uniform_int(3);
    options.capacity = options.envs * (8 + rng.uniform_int(20));
    options.n_step = 1 + rng.uniform_int(4);
    options.burn_in = rng.uniform_int(4);
    options.sequence_length = 1 + rng.uniform_int(9);
    EnvRunner runner(make_random_counters(rng)(options.envs), 0);
    ReplayBuffer replay(runner.spec(), resolve_config(options).replay);
    replay.start(runner.observations());
    for (int64_t steps_left = 1 + rng.uniform_int(60); steps_left > 0; --steps_left) {
      // Uses each observation as its own recurrent state.
      const Stack states = read_stack(runner.observations().bytes(), options.envs);
      const std::vector<int64_t> actions(options.envs, rng.uniform_int(3));
      replay.add(actions, runner.step(actions), states.data());
    }
    const RingBuffer& ring = replay.ring();
    std::vector<int64_t> slots(ring.size());
    for (int64_t i = 0; i < ring.size(); ++i) slots[i] = ring.slot(i);
    const Transitions single_transitions = make_transitions(runner.spec(), ring.size());
    ring.read_transitions(slots, resolve_config(options).replay.batch.max_n_step,
                          {get_gamma(options)}, single_transitions);
    const std::span stored_observations(data(single_transitions.observation), slots.size());

    replay.sample(0);
    const Transitions& batch = replay.batch();
    const float* observations = data(batch.observation);
    const float* loss_observations = observations + 8 * options.burn_in;
    REQUIRE(std::equal(observations, observations + 8, data(batch.state)));
    for (int64_t index = 8; index < batch.get_frames().row_count(); ++index) {
      if (observations[index] == observations[index - 8])
        continue;  // padding that repeats the head
      const bool is_episode_start = std::fmod(observations[index], 100.0F) == 1;
      REQUIRE(data(batch.carry)[index] == (is_episode_start ? 0 : 1));
      REQUIRE((is_episode_start || observations[index] == observations[index - 8] + 1));
    }
    for (int64_t i = 0; i < batch.action.size(0); ++i) {
      const int64_t single_index = std::ranges::find(stored_observations, loss_observations[i]) -
                                   stored_observations.begin();
      REQUIRE(data(batch.weight)[i] == (single_index < ring.size() ? 1 : 0));
      if (single_index == ring.size()) continue;
      ++checked_count;
      REQUIRE(data<int64_t>(batch.action)[i] ==
              data<int64_t>(single_transitions.action)[single_index]);
      REQUIRE(data(batch.reward)[i] == data(single_transitions.reward)[single_index]);
      REQUIRE(data(batch.discount)[i] == data(single_transitions.discount)[single_index]);
      if (data(batch.discount)[i] == 0) continue;
      REQUIRE(loss_observations[data<int64_t>(batch.next_row)[i]] ==
              data(single_transitions.next_observation)[single_index]);
    }
  }
  CHECK(checked_count > 2000);
}

}  // namespace dqn::test
