#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

namespace dqn {

// Selects serial or parallel mode by measured time, and probes the slower one with exponential
// backoff. Serial wins for small jobs, high inter-core latency, or contention for the cores.
class ParallelismTuner {
 public:
  // Takes the last window's mean iteration time, and returns the mode for the next window.
  bool should_parallelize(double iteration_seconds);

 private:
  bool is_parallel_ = false;
  bool is_probing_ = false;
  double other_mode_seconds_ = 0;
  double current_mode_seconds_ = 0;
  int windows_until_probe_ = 1;
  int probe_interval_ = 1;
};

// A spinning pool for microsecond jobs, for which sleeping between jobs is too slow. A thread
// always gets the same chunk of a range, for cache locality. Results must not depend on the
// partition, so that the pool can change it at any time.
class ThreadPool {
 public:
  explicit ThreadPool(int thread_count = 1);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // The number of threads that `parallel_for` currently uses; 1 in a nested call.
  [[nodiscard]] int64_t size() const {
    return is_parallel_ && !is_busy_ ? std::ssize(workers_) + 1 : 1;
  }

  // Runs work(begin, end) on disjoint chunks of [0, count), the first on this thread, and waits.
  template <class Work>
  void parallel_for(int64_t count, const Work& work) {
    if (size() == 1 || count < 2) {
      work(int64_t{0}, count);
      return;
    }
    dispatch_work(count, &work, [](const void* erased_work, int64_t begin, int64_t end) {
      (*static_cast<const Work*>(erased_work))(begin, end);
    });
  }

  // As parallel_for, but a job that is not `is_large` runs entirely on this thread.
  template <class Work>
  void parallel_for_if(bool is_large, int64_t count, const Work& work) {
    is_large ? parallel_for(count, work) : work(int64_t{0}, count);
  }

  // Reports `count` iterations of similar work, such as updates. After the first call, the pool
  // runs in parallel only while that is measured to be faster.
  void record_iterations(int64_t count);

 private:
  using Invoker = void (*)(const void* work, int64_t begin, int64_t end);
  class Worker;

  void dispatch_work(int64_t count, const void* work, Invoker invoke);

  std::vector<std::unique_ptr<Worker>> workers_;
  bool is_parallel_ = true;
  bool is_busy_ = false;
  ParallelismTuner tuner_;
  std::chrono::steady_clock::time_point window_start_;
  int64_t iteration_count_ = 0;
};

}  // namespace dqn
