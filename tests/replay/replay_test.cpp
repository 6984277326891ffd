#include "replay/replay_buffer.h"

#include <deque>
#include <numeric>
#include <set>

#include "env/env_runner.h"
#include "support/tensors.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

// observation, action, reward, discount, next observation
using TransitionRow = std::array<double, 5>;

// Environment e counts up from 1000 * e. `episodes` has its (length, terminates).
EnvRunner make_counter_runner(std::vector<std::pair<int64_t, bool>> episodes) {
  int env_index = 0;
  return {in_series([&] {
            const auto [length, terminates] = episodes[env_index];
            return std::make_unique<CountingEnv>(length, terminates,
                                                 1000.0F * static_cast<float>(env_index++));
          })(std::ssize(episodes)),
          0};
}

template <class Buffer>
void fill_buffer(Buffer& buffer, EnvRunner& runner, int step_count) {
  if (runner.step_count() == 0) buffer.start(runner.observations());
  const std::vector<int64_t> actions(runner.size(), 1);
  for (int step = 0; step < step_count; ++step) buffer.add(actions, runner.step(actions));
}

std::vector<TransitionRow> read_rows(const RingBuffer& ring, const Spec& spec, int64_t n_step,
                                     double gamma) {
  std::vector<int64_t> slots(ring.size());
  for (int64_t i = 0; i < ring.size(); ++i) slots[i] = ring.slot(i);
  const Transitions batch = make_transitions(spec, ring.size());
  ring.read_transitions(slots, n_step, {gamma}, batch);
  std::vector<TransitionRow> rows;
  rows.reserve(ring.size());
  for (int64_t i = 0; i < ring.size(); ++i) {
    rows.push_back({data(batch.observation)[i], static_cast<double>(data<int64_t>(batch.action)[i]),
                    data(batch.reward)[i], data(batch.discount)[i],
                    data(batch.next_observation)[i]});
  }
  return rows;
}

// A reference buffer that stores both observations of every step.
class NaiveReplay {
 public:
  NaiveReplay(int64_t env_count, int64_t capacity) : steps_(env_count), capacity_(capacity) {}

  void add(int64_t env, float observation, int64_t action, const Step& step) {
    const auto* next_observation =
        step.has_ended(env) ? step.last.bytes(env) : step.next.bytes(env);
    steps_[env].push_back({observation, action, step.outcomes[env],
                           *reinterpret_cast<const float*>(next_observation)});
    if (std::ssize(steps_[env]) > capacity_) steps_[env].pop_front();
  }

  [[nodiscard]] std::multiset<TransitionRow> compute_rows(int64_t n_step) const {
    std::multiset<TransitionRow> all_rows;
    for (const auto& steps : steps_) {
      for (size_t first_step = 0; first_step < steps.size(); ++first_step) {
        TransitionRow row{steps[first_step].observation,
                          static_cast<double>(steps[first_step].action), 0, 1, 0};
        for (size_t i = first_step; i < std::min(steps.size(), first_step + n_step); ++i) {
          row[2] += row[3] * steps[i].outcome.reward;
          row[3] *= steps[i].outcome.terminated ? 0 : 0.5;
          row[4] = steps[i].next_observation;
          if (steps[i].outcome.terminated || steps[i].outcome.truncated) break;
        }
        all_rows.insert(row);
      }
    }
    return all_rows;
  }

 private:
  struct FullTransition {
    float observation;
    int64_t action;
    Outcome outcome;
    float next_observation;
  };
  std::vector<std::deque<FullTransition>> steps_;
  int64_t capacity_;
};

// Maps each observation to its sampling frequency and its latest importance weight.
std::map<float, std::pair<double, float>> measure_sampling(ReplayBuffer& replay, double progress) {
  constexpr int kBatchCount = 2000;
  std::map<float, std::pair<double, float>> statistics;
  const Transitions& batch = replay.batch();
  for (int round = 0; round < kBatchCount; ++round) {
    replay.sample(progress);
    for (int64_t i = 0; i < batch.get_frames().row_count(); ++i) {
      auto& [frequency, weight] = statistics[data(batch.observation)[i]];
      frequency += 1.0 / kBatchCount / static_cast<double>(batch.get_frames().row_count());
      if (batch.weight.defined()) weight = data(batch.weight)[i];
    }
  }
  return statistics;
}

}  // namespace

TEST_CASE("a truncated episode keeps its last observation, and bootstraps from it") {
  EnvRunner runner = make_counter_runner({{3, false}});
  RingBuffer ring(runner.spec(), {1, 10});
  fill_buffer(ring, runner, 4);
  CHECK(read_rows(ring, runner.spec(), 1, 0.5) ==
        std::vector<TransitionRow>{
            {0, 1, 1, 0.5, 1}, {1, 1, 2, 0.5, 2}, {2, 1, 3, 0.5, 3}, {100, 1, 1, 0.5, 101}});
}

TEST_CASE(
    "episodes of 2 and 3 steps, stepped six times, give 12 transitions and none across a reset") {
  EnvRunner runner = make_counter_runner({{2, true}, {3, true}});
  RingBuffer ring(runner.spec(), {2, 100});
  fill_buffer(ring, runner, 6);
  const std::vector<TransitionRow> rows = read_rows(ring, runner.spec(), 1, 0.5);
  CHECK(rows.size() == 12);
  CHECK(std::ranges::count(rows, 0, [](const TransitionRow& row) { return row[3]; }) == 5);
  for (const TransitionRow& row : rows) CHECK(row[4] == row[0] + 1);
}

TEST_CASE("a three-step return stops at the episode's end") {
  for (const bool terminates : {false, true}) {
    EnvRunner runner = make_counter_runner({{2, terminates}});
    RingBuffer ring(runner.spec(), {1, 10});
    fill_buffer(ring, runner, 5);
    const TransitionRow row = read_rows(ring, runner.spec(), 3, 0.9).front();
    CHECK(row[4] == 2);
    CHECK(row[2] + row[3] * 10 == doctest::Approx(terminates ? 2.8 : 10.9));
  }
}

TEST_CASE("start() truncates the active episodes") {
  EnvRunner runner = make_counter_runner({{9, true}});
  RingBuffer ring(runner.spec(), {1, 10});
  fill_buffer(ring, runner, 2);
  runner.reset(0);
  ring.start(runner.observations());
  fill_buffer(ring, runner, 1);
  CHECK(read_rows(ring, runner.spec(), 3, 0.5) ==
        std::vector<TransitionRow>{{0, 1, 2, 0.25, 2}, {1, 1, 2, 0.5, 2}, {100, 1, 1, 0.5, 101}});
}

TEST_CASE("the ring buffer matches a reference buffer across wraparound and a restore") {
  Random rng(5, "ring");
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t env_count = 1 + rng.uniform_int(4);
    const int64_t row_count = 1 + rng.uniform_int(12);
    const int64_t n_step = 1 + rng.uniform_int(5);
    std::vector<std::pair<int64_t, bool>> episodes(env_count);
    for (auto& episode : episodes) episode = {1 + rng.uniform_int(7), rng.uniform_int(2) == 0};
    EnvRunner runner = make_counter_runner(episodes);
    RingBuffer ring(runner.spec(), {env_count, row_count * env_count - rng.uniform_int(env_count)});
    NaiveReplay reference(env_count, row_count);
    ring.start(runner.observations());
    for (int step = 0; step < 40; ++step) {
      const auto* observation_data = reinterpret_cast<const float*>(runner.observations().bytes());
      const std::vector<float> previous_observations(observation_data,
                                                     observation_data + env_count);
      std::vector<int64_t> actions(env_count);
      for (int64_t& action : actions) action = rng.uniform_int(3);
      const Step& result = runner.step(actions);
      ring.add(actions, result);
      for (int64_t env = 0; env < env_count; ++env)
        reference.add(env, previous_observations[env], actions[env], result);
      if (rng.uniform_int(8) == 0) {
        StateSnapshot snapshot(ring);
        ring = RingBuffer(runner.spec(), {env_count, row_count * env_count});
        snapshot.restore(ring);
      }
      const std::vector<TransitionRow> actual = read_rows(ring, runner.spec(), n_step, 0.5);
      REQUIRE(std::multiset(actual.begin(), actual.end()) == reference.compute_rows(n_step));
    }
  }
}

TEST_CASE("both samplers are uniform over the stored transitions, and skip evicted ones") {
  for (const char* replay_setting : {"replay=uniform", "replay=prioritized"}) {
    EnvRunner runner = make_counter_runner({{50, true}, {50, true}});
    ReplayBuffer replay(
        runner.spec(),
        resolve_config(override_options(override_options({}, "envs=2 capacity=6 batch_size=5"),
                                        replay_setting))
            .replay);
    fill_buffer(replay, runner, 9);
    std::vector<float> observations;
    for (const auto& [observation, entry] : measure_sampling(replay, 0)) {
      observations.push_back(observation);
      CHECK(std::abs(entry.first - 1.0 / 6) < 0.015);
    }
    CHECK(observations == std::vector<float>{6, 7, 8, 1006, 1007, 1008});
  }
}

TEST_CASE("priorities 1, 1 and 2 give frequencies .25, .25, .5 and weights 1, 1, .5") {
  for (const double alpha : {1.0, 0.5}) {
    Options options =
        override_options({}, "envs=1 replay=prioritized priority_beta=0.5 capacity=8 batch_size=7");
    options.priority_alpha = alpha;
    EnvRunner runner = make_counter_runner({{50, true}});
    ReplayBuffer replay(runner.spec(), resolve_config(options).replay);
    fill_buffer(replay, runner, 3);
    replay.sample(0);
    if (const auto report_td_errors = replay.make_td_error_callback())
      report_td_errors(replay.batch().observation.eq(2).to(at::kFloat).add(1).pow(1 / alpha));
    auto statistics = measure_sampling(replay, 1);
    for (const auto [observation, frequency, weight] :
         std::vector<std::array<float, 3>>{{0, 0.25, 1}, {1, 0.25, 1}, {2, 0.5, 0.5}}) {
      CHECK(std::abs(statistics[observation].first - frequency) < 0.01);
      CHECK(statistics[observation].second == doctest::Approx(weight));
    }
    CHECK(measure_sampling(replay, 0)[2].second == doctest::Approx(std::sqrt(0.5)));

    fill_buffer(replay, runner, 1);  // a new transition gets the maximum priority so far
    CHECK(std::abs(measure_sampling(replay, 1)[3].first - 2.0 / 6) < 0.01);
  }
}

TEST_CASE("a buffer that reads another's transitions samples as if it held them") {
  for (const char* replay_setting : {"replay=uniform", "replay=prioritized"}) {
    const Options options = override_options({}, "envs=2 capacity=20 batch_size=9 n_step=3");
    const ReplayConfig config =
        resolve_config(override_options(override_options(options, "gamma=0.5"), replay_setting))
            .replay;
    EnvRunner runner = make_counter_runner({{4, true}, {7, false}});
    ReplayBuffer writer(runner.spec(), resolve_config(options).replay);
    ReplayBuffer reader(runner.spec(), config, /*by_reference=*/false, &writer);
    ReplayBuffer reference(runner.spec(), config);
    writer.set_normalization({.offset = -3, .scale = 8});
    for (ReplayBuffer* buffer : {&writer, &reader, &reference})
      buffer->start(runner.observations());
    const std::vector<int64_t> actions(2, 1);
    for (int step_index = 0; step_index < 30; ++step_index) {
      const Step& step = runner.step(actions);
      for (ReplayBuffer* buffer : {&writer, &reader, &reference}) {
        buffer->add(actions, step);
        buffer->sample(0);
        if (const auto report_td_errors = buffer->make_td_error_callback())
          report_td_errors(buffer->batch().observation);
      }
      CHECK(reader.batch().observation.equal(reference.batch().observation));
      CHECK(reader.batch().reward.equal(reference.batch().reward));
      CHECK(reader.batch().discount.equal(reference.batch().discount));
    }
    CHECK(&reader.ring() == &writer.ring());
  }
}

TEST_CASE("a truncation ends the return only under gamma 1 with the step index as an input") {
  for (const auto& [settings, expected_discount] :
       {std::pair{"gamma=1 history=1", 0.0F}, {"gamma=1", 1.0F}, {"gamma=0.5 history=1", 0.25F}}) {
    EnvRunner runner = make_counter_runner({{2, false}});
    ReplayBuffer replay(runner.spec(), resolve_config(override_options({}, settings)).replay);
    fill_buffer(replay, runner, 3);
    CHECK(replay.ring().compute_n_step_return(0, 5, replay.return_rule()).discount ==
          expected_discount);
  }
}

TEST_CASE("a target at or above the total priority finds a nonzero leaf") {
  SumTree tree(500);
  std::vector<int64_t> leaves(100);
  std::iota(leaves.begin(), leaves.end(), 0);
  tree.set_priorities(leaves, std::vector(100, 0.1F));
  std::vector<float> targets{tree.total(), tree.total() * 1.001F};
  tree.find_leaves(targets, std::span(leaves).first(2));
  CHECK(leaves[0] == 99);
  CHECK(leaves[1] == 99);
}

TEST_CASE("the sum tree matches reference prefix sums") {
  Random rng(9, "tree");
  for (const int64_t leaf_count : {1, 15, 16, 17, 256, 257, 5000}) {
    SumTree tree(leaf_count);
    std::vector<float> reference(leaf_count);
    for (int round = 0; round < 40; ++round) {
      std::vector<int64_t> leaves(33);
      std::vector<float> priorities(33);
      for (size_t i = 0; i < leaves.size(); ++i) {
        leaves[i] = rng.uniform_int(leaf_count);
        // Small integers sum exactly in any order.
        reference[leaves[i]] = priorities[i] = static_cast<float>(i == 32 ? 1 : rng.uniform_int(4));
      }
      tree.set_priorities(leaves, priorities);
      std::vector<float> prefix_sums(leaf_count);
      std::partial_sum(reference.begin(), reference.end(), prefix_sums.begin());
      REQUIRE(tree.total() == prefix_sums.back());
      std::vector<float> targets(33);
      std::vector<int64_t> expected;
      for (float& target : targets) {
        target = static_cast<float>(rng.uniform_int(2 * std::lround(prefix_sums.back()))) / 2;
        expected.push_back(std::ranges::upper_bound(prefix_sums, target) - prefix_sums.begin());
      }
      tree.find_leaves(targets, leaves);
      REQUIRE(leaves == expected);
    }
  }
}

TEST_CASE("adjacent leaves above index 2^24 can each be found") {
  constexpr int64_t kLeafCount = 40'000'000;
  SumTree tree(kLeafCount);
  // One leaf has the priority of 2^25 leaves, which keeps the test fast.
  const std::vector<int64_t> leaves{0, kLeafCount - 3, kLeafCount - 2, kLeafCount - 1};
  tree.set_priorities(leaves, std::vector<float>{1 << 25, 1, 1, 1});
  std::vector<double> targets{0.5, (1 << 25) + 0.5, (1 << 25) + 1.5, (1 << 25) + 2.5};
  std::vector<int64_t> found_leaves(4);
  tree.find_leaves(targets, found_leaves);
  CHECK(found_leaves == leaves);
}

}  // namespace dqn::test
