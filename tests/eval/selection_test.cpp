#include <doctest/doctest.h>

#include "core/random.h"
#include "core/statistics.h"
#include "eval/successive_rejects.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

constexpr int64_t kEpisodeLength = 10;

// Candidate i has step i + 1. A return is its true mean, plus per-episode noise shared by all
// candidates, plus independent noise.
struct SelectionSimulator {
  double draw_return(size_t index, int64_t round, int64_t episode) {
    Random shared_rng(seed * 1'000'000 + round * 10'000 + episode, "shared");
    return true_means[index] + shared_deviation * shared_rng.normal() +
           independent_deviation * rng.normal();
  }

  // Returns the index of the winner.
  int64_t select_winner(int64_t step_budget, int64_t periodic_episodes = 4) {
    rng = Random(seed, "own");
    episode_counts.assign(true_means.size(), 0);
    std::vector<Candidate> candidates(true_means.size());
    std::vector<const Candidate*> pointers;
    for (size_t i = 0; i < candidates.size(); ++i) {
      for (int64_t episode = 0; episode < periodic_episodes; ++episode)
        candidates[i].returns.push_back(draw_return(i, 99, episode));
      candidates[i].step = static_cast<int64_t>(i) + 1;
      candidates[i].score = compute_mean(candidates[i].returns);
      pointers.push_back(&candidates[i]);
    }
    const auto run_episodes = [&](const Candidate& candidate, int64_t round,
                                  int64_t episode_count) {
      EpisodeResults results{.step_count = episode_count * kEpisodeLength};
      for (int64_t episode = 0; episode < episode_count; ++episode)
        results.returns.push_back(draw_return(candidate.step - 1, round, episode));
      episode_counts[candidate.step - 1] += episode_count;
      return results;
    };
    const SelectionResult result =
        run_successive_rejects(pointers, step_budget, kEpisodeLength, run_episodes);
    differences_from_last = result.differences_from_last;
    return result.winner->step - 1;
  }

  std::vector<double> true_means;
  double shared_deviation = 0;
  double independent_deviation = 0;
  int64_t seed = 0;
  Random rng{0, "own"};
  std::vector<int64_t> episode_counts;
  std::vector<double> differences_from_last;
};

std::unique_ptr<QFunction> make_small_policy(int64_t /*member_index*/) {
  return make_q_function(Backend{}, resolve_network(override_options({}, "hidden=")),
                         {.shape = {1}, .actions = 2});
}

// Stores `step` in the policy's value offset, so that a test can identify the retained weights.
void add_score(BestPolicyTracker& tracker, int64_t step, double score, int64_t time_limit = 0) {
  const auto policy = make_small_policy(0);
  policy->set_value_normalization({.offset = static_cast<double>(step)});
  tracker.add_candidate(
      {.step = step, .score = score, .returns = {score}, .time_limit = time_limit}, *policy);
}

std::vector<int64_t> list_steps(const BestPolicyTracker& tracker) {
  std::vector<int64_t> steps;
  for (const Candidate* candidate : tracker.list_candidates()) {
    CHECK(candidate->policy->value_normalization().offset == static_cast<double>(candidate->step));
    steps.push_back(candidate->step);
  }
  return steps;
}

}  // namespace

TEST_CASE("fresh episodes find the best candidate far more often than the periodic ones alone") {
  SelectionSimulator simulator{
      .true_means = {0, 1, 0.2, 0, -1}, .shared_deviation = 5, .independent_deviation = 1.5};
  int wins_with_budget = 0;
  int wins_without_budget = 0;
  for (simulator.seed = 0; simulator.seed < 300; ++simulator.seed) {
    wins_without_budget += simulator.select_winner(0) == 1 ? 1 : 0;
    wins_with_budget += simulator.select_winner(3000) == 1 ? 1 : 0;
    REQUIRE(std::reduce(simulator.episode_counts.begin(), simulator.episode_counts.end()) <= 300);
  }
  CHECK(wins_with_budget >= 280);
  CHECK(wins_without_budget < 210);
}

TEST_CASE("clearly worse candidates are dropped after one round, which frees their budget") {
  SelectionSimulator simulator{.true_means = {-50, 0, -50, 0.001, -50}, .independent_deviation = 1};
  int two_finalist_count = 0;
  for (simulator.seed = 0; simulator.seed < 40; ++simulator.seed) {
    simulator.select_winner(2000);
    for (const int inferior_index : {0, 2, 4})
      CHECK(simulator.episode_counts[inferior_index] == 10);
    two_finalist_count +=
        simulator.episode_counts[1] == 85 && simulator.episode_counts[3] == 85 ? 1 : 0;
  }
  CHECK(two_finalist_count >= 34);
}

TEST_CASE("paired differences detect a small consistent loss under large shared noise") {
  SelectionSimulator simulator{.true_means = {1, 0}, .shared_deviation = 1000};
  CHECK(simulator.select_winner(100) == 0);
  CHECK(simulator.differences_from_last.size() == 4 + 5);
  CHECK(compute_mean(simulator.differences_from_last) == doctest::Approx(1));
}

TEST_CASE("the latest of equal candidates wins after one round; a single one runs no episodes") {
  SelectionSimulator simulator{.true_means = {0.1, 0.1, 0.1, 0.1}};
  CHECK(simulator.select_winner(1200) == 3);
  CHECK(simulator.episode_counts == std::vector<int64_t>(4, 10));
  simulator.true_means = {3};
  CHECK(simulator.select_winner(1200) == 0);
  CHECK(simulator.episode_counts[0] == 0);
}

TEST_CASE(
    "scores over unequal numbers of the same seeds are compared on the seeds that they share") {
  const Candidate lucky{.score = 9, .returns = {9}};
  const Candidate better{.score = 4, .returns = {10, 2, 0}};
  CHECK(compute_paired_scores(std::array{&lucky, &better}) == std::vector<double>{3, 4});
}

TEST_CASE("among equally good noisy candidates, the latest wins more often than its share") {
  SelectionSimulator simulator{.true_means = {0, 0, 0, 0, 0}, .independent_deviation = 1};
  int latest_count = 0;
  for (simulator.seed = 0; simulator.seed < 200; ++simulator.seed)
    latest_count += simulator.select_winner(2000) == 4 ? 1 : 0;
  CHECK(latest_count > 70);  // 40 without a preference
}

TEST_CASE("the tracker holds the latest policy and the best earlier ones, also in a checkpoint") {
  BestPolicyTracker tracker(make_small_policy, BestPolicyTracker::kMaxCandidates);
  BestPolicyTracker single_tracker(make_small_policy, 1);
  CHECK(tracker.get_best() == nullptr);
  for (int64_t step = 0; const double score : {5, 177, 181, 20, 170, 181, 30, 10, -151}) {
    add_score(tracker, ++step, score);
    add_score(single_tracker, step, score);
  }
  CHECK(list_steps(tracker) == std::vector<int64_t>{2, 3, 5, 6, 9});
  CHECK(tracker.get_best()->step == 6);
  CHECK(list_steps(single_tracker) == std::vector<int64_t>{6});

  BestPolicyTracker restored(make_small_policy, BestPolicyTracker::kMaxCandidates);
  StateSnapshot(tracker).restore(restored);
  CHECK(list_steps(restored) == list_steps(tracker));
}

TEST_CASE("scores under a different time limit are discarded") {
  BestPolicyTracker tracker(make_small_policy, BestPolicyTracker::kMaxCandidates);
  add_score(tracker, 1, -500, 500);
  add_score(tracker, 2, -900, 10'000);
  CHECK(list_steps(tracker) == std::vector<int64_t>{2});
}

TEST_CASE("after a resume, only a later policy can replace the selected winner") {
  const auto add_scores = [](BestPolicyTracker& tracker) {
    add_score(tracker, 1, 9);  // An overestimate due to noise.
    add_score(tracker, 2, 7);
    add_score(tracker, 3, 1);
  };
  BestPolicyTracker finished(make_small_policy, BestPolicyTracker::kMaxCandidates);
  BestPolicyTracker resumed(make_small_policy, BestPolicyTracker::kMaxCandidates);
  add_scores(finished);
  finished.set_winner(*finished.list_candidates()[1]);
  add_scores(resumed);
  resumed.recover_candidate(finished.to_json(), [](const Candidate& candidate) {
    candidate.policy->set_value_normalization({.offset = 2});
  });
  CHECK(list_steps(resumed) == std::vector<int64_t>{1, 2, 3});
  add_score(resumed, 4, 6);
  CHECK(resumed.get_best()->step == 2);
  add_score(resumed, 5, 8);
  CHECK(resumed.get_best()->step == 5);
}

TEST_CASE("the confidence interval of a mean uses Student's t distribution") {
  const Estimate five_sample_interval =
      SampleMean(std::vector<double>{1, 2, 3, 4, 5}).compute_interval();
  CHECK(five_sample_interval.high - 3 == doctest::Approx(2.776 * std::sqrt(0.5)).epsilon(0.005));
  CHECK(SampleMean(std::vector<double>{1, 3}).compute_interval().low ==
        doctest::Approx(2 - 12.7062));
}

}  // namespace dqn::test
