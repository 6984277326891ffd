#include <doctest/doctest.h>

#include <array>

#include "core/random.h"
#include "core/schedule.h"
#include "core/statistics.h"

namespace dqn::test {

TEST_CASE("a random stream depends on its seed and its name") {
  CHECK(Random(1, "a").next_bits() == Random(1, "a").next_bits());
  CHECK(Random(1, "a").next_bits() != Random(2, "a").next_bits());
  CHECK(Random(1, "a").next_bits() != Random(1, "b").next_bits());
  CHECK(Random(1, "ab").next_bits() != Random(1, "ba").next_bits());
}

TEST_CASE("uniform_int and normal have the expected moments") {
  constexpr int kSampleCount = 100'000;
  Random random(7, "moments");
  std::array<int, 5> counts{};
  std::vector<double> normals;
  std::vector<double> squares;
  for (int i = 0; i < kSampleCount; ++i) {
    ++counts.at(random.uniform_int(5));
    normals.push_back(random.normal());
    squares.push_back(normals.back() * normals.back());
  }
  for (const int count : counts) CHECK(std::abs(count - kSampleCount / 5) < 500);
  CHECK(std::abs(compute_mean(normals)) < 0.015);
  CHECK(std::abs(compute_mean(squares) - 1) < 0.02);
}

TEST_CASE("linear, exponential and zero-duration schedules give the expected values") {
  const Schedule linear{.start = 1, .end = 0.05, .duration = 0.5};
  CHECK(linear.evaluate(0.25) == doctest::Approx(0.525));
  CHECK(linear.evaluate(0.9) == 0.05);
  const Schedule exponential{.start = 1, .end = 0.05, .duration = 0.25, .is_exponential = true};
  CHECK(exponential.evaluate(200.0 / 400) == doctest::Approx(0.05 + 0.95 * std::exp(-2)));
  CHECK(Schedule{.start = 1, .end = 0.1, .duration = 0}.evaluate(0) == 0.1);
}

TEST_CASE("the interquartile mean ignores the outer quarters") {
  CHECK(compute_interquartile_mean({1000, 2, 4, -1000}) == 3);
  CHECK(compute_interquartile_mean({7}) == 7);
  // With five values, the second and the fourth each have weight 0.75.
  CHECK(compute_interquartile_mean({0, 1, 2, 7, 100}) == doctest::Approx((0.75 + 2 + 5.25) / 2.5));
}

TEST_CASE("the 95% bootstrap interval has about 95% coverage") {
  Random random(11, "coverage");
  int covered_count = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<double> sample(20);
    for (double& value : sample) value = 3 + random.normal();
    const Estimate estimate = bootstrap_interquartile_mean(sample);
    covered_count += estimate.low <= 3 && 3 <= estimate.high ? 1 : 0;
  }
  CHECK(covered_count >= 178);
  CHECK(covered_count <= 198);
}

}  // namespace dqn::test
