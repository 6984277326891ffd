#include "core/thread_pool.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

namespace dqn::test {

TEST_CASE("nested parallel_for visits each index once, including after the workers sleep") {
  for (const int thread_count : {1, 2, 5}) {
    ThreadPool thread_pool(thread_count);
    for (int64_t count = 0; count < 300; ++count) {
      if (count % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      std::vector<int> visit_counts(count);
      thread_pool.parallel_for(count, [&](int64_t begin, int64_t end) {
        thread_pool.parallel_for(end - begin, [&](int64_t inner_begin, int64_t inner_end) {
          for (int64_t i = begin + inner_begin; i < begin + inner_end; ++i) ++visit_counts[i];
        });
      });
      CHECK(std::ranges::count(visit_counts, 1) == count);
    }
  }
}

TEST_CASE("an exception in any chunk propagates to the caller, and the pool stays usable") {
  ThreadPool thread_pool(2);
  for (const int64_t failing_index : {0, 1}) {
    CHECK_THROWS_AS(thread_pool.parallel_for(2,
                                             [&](int64_t begin, int64_t) {
                                               if (begin == failing_index)
                                                 throw std::length_error("part");
                                             }),
                    std::length_error);
    CHECK(thread_pool.size() == 2);
  }
}

TEST_CASE("ParallelismTuner selects the faster mode, and rarely probes the slower one") {
  ParallelismTuner tuner;
  bool is_parallel = false;
  const auto count_parallel_windows = [&](double serial_seconds, double parallel_seconds) {
    int count = 0;
    for (int window = 0; window < 2000; ++window) {
      is_parallel = tuner.should_parallelize(is_parallel ? parallel_seconds : serial_seconds);
      count += is_parallel ? 1 : 0;
    }
    return count;
  };
  CHECK(count_parallel_windows(10, 6) > 1950);
  CHECK(count_parallel_windows(10, 50) < 30);  // contention from another process
  CHECK(count_parallel_windows(10, 6) > 1800);
  CHECK(count_parallel_windows(10, 10.5) < 40);
}

}  // namespace dqn::test
