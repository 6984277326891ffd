#include "core/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <utility>

namespace dqn {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kWindowDuration = std::chrono::milliseconds(4);
constexpr auto kSpinTimeout = std::chrono::microseconds(300);
constexpr int kMaxProbeInterval = 128;

// Spins until `is_ready()`; returns false after kSpinTimeout.
template <class Predicate>
bool spin_until(const Predicate& is_ready) {
  for (Clock::time_point deadline;;) {
    for (int iteration = 0; iteration < 256; ++iteration) {
      if (is_ready()) return true;
      hwy::Pause();
    }
    const auto now = Clock::now();
    if (deadline == Clock::time_point{}) deadline = now + kSpinTimeout;
    if (now > deadline) return false;
  }
}

// Exceptions are deferred until no thread still references the caller's memory.
template <class Call, class... Arguments>
std::exception_ptr capture_exception(Call invoke, Arguments... arguments) try {
  invoke(arguments...);
  return nullptr;
} catch (...) {
  return std::current_exception();
}

}  // namespace

bool ParallelismTuner::should_parallelize(double iteration_seconds) {
  if (is_probing_) {
    is_probing_ = false;
    // Parallel mode must be 5% faster, because it occupies cores that other processes could use.
    const double margin = is_parallel_ ? 1.05 : 1 / 1.05;
    if (iteration_seconds * margin < current_mode_seconds_) {
      other_mode_seconds_ = current_mode_seconds_;
      current_mode_seconds_ = iteration_seconds;
    } else {
      other_mode_seconds_ = iteration_seconds;
      is_parallel_ = !is_parallel_;
    }
    probe_interval_ = std::min(2 * probe_interval_, kMaxProbeInterval);
    windows_until_probe_ = probe_interval_;
    return is_parallel_;
  }
  current_mode_seconds_ = current_mode_seconds_ == 0
                              ? iteration_seconds
                              : 0.7 * current_mode_seconds_ + 0.3 * iteration_seconds;
  const bool is_parallel_slower = is_parallel_ && current_mode_seconds_ > other_mode_seconds_;
  if (--windows_until_probe_ <= 0 || is_parallel_slower) {
    is_probing_ = true;
    is_parallel_ = !is_parallel_;
  }
  return is_parallel_;
}

// A thread and its job slot, aligned to avoid false sharing.
class alignas(128) ThreadPool::Worker {
 public:
  Worker() : thread_([this] { run_loop(); }) {}
  ~Worker() {
    signal_state(State::stopping);
    thread_.join();
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void submit_job(const void* work, Invoker invoke, int64_t begin, int64_t end) {
    work_ = work;
    invoke_ = invoke;
    begin_ = begin;
    end_ = end;
    signal_state(State::pending);
  }

  // If the worker is sleeping or descheduled and has not started the job, the caller runs it.
  std::exception_ptr wait_for_job() {
    run_pending_job();
    while (!spin_until([&] { return state_.load(std::memory_order_acquire) != State::running; })) {
      std::this_thread::yield();
    }
    return exception_ ? std::exchange(exception_, nullptr) : nullptr;
  }

 private:
  // Futex-sized, so that atomic::wait needs no auxiliary wait table.
  enum class State : int { idle, sleeping, pending, running, stopping };

  void signal_state(State state) {
    if (state_.exchange(state) == State::sleeping) state_.notify_one();
  }

  void run_pending_job() {
    State expected = State::pending;
    if (state_.load(std::memory_order_relaxed) != State::pending ||
        !state_.compare_exchange_strong(expected, State::running)) {
      return;
    }
    exception_ = capture_exception(invoke_, work_, begin_, end_);
    state_.store(State::idle, std::memory_order_release);
  }

  void run_loop() {
    while (state_.load() != State::stopping) {
      if (spin_until([&] { return state_.load(std::memory_order_relaxed) != State::idle; })) {
        run_pending_job();
      } else if (State expected = State::idle;
                 state_.compare_exchange_strong(expected, State::sleeping)) {
        state_.wait(State::sleeping);
      }
    }
  }

  std::atomic<State> state_ = State::idle;
  const void* work_ = nullptr;
  Invoker invoke_ = nullptr;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  std::exception_ptr exception_;
  std::thread thread_;
};

ThreadPool::ThreadPool(int thread_count) {
  for (int i = 1; i < thread_count; ++i) workers_.push_back(std::make_unique<Worker>());
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::dispatch_work(int64_t count, const void* work, Invoker invoke) {
  const int64_t chunk_count = std::min(count, size());
  const auto get_boundary = [&](int64_t i) { return (count * i + chunk_count - 1) / chunk_count; };
  is_busy_ = true;
  for (int64_t chunk = 1; chunk < chunk_count; ++chunk) {
    workers_[chunk - 1]->submit_job(work, invoke, get_boundary(chunk), get_boundary(chunk + 1));
  }
  std::exception_ptr exception = capture_exception(invoke, work, 0, get_boundary(1));
  for (int64_t chunk = 1; chunk < chunk_count; ++chunk) {
    if (auto worker_exception = workers_[chunk - 1]->wait_for_job()) exception = worker_exception;
  }
  is_busy_ = false;
  if (exception) std::rethrow_exception(exception);
}

void ThreadPool::record_iterations(int64_t count) {
  if (workers_.empty() || count == 0) return;
  const auto now = Clock::now();
  if (window_start_ == Clock::time_point{}) {
    is_parallel_ = false;
    window_start_ = now;
    return;
  }
  iteration_count_ += count;
  const std::chrono::duration<double> elapsed = now - window_start_;
  if (elapsed < kWindowDuration) return;
  is_parallel_ = tuner_.should_parallelize(elapsed.count() / static_cast<double>(iteration_count_));
  window_start_ = now;
  iteration_count_ = 0;
}

}  // namespace dqn
