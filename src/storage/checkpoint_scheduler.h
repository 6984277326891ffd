#pragma once

#include <chrono>
#include <cstdint>

namespace dqn {

// The default checkpoint interval: max(kMinInterval, kIntervalFactor * expected save time).
class CheckpointScheduler {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  explicit CheckpointScheduler(Clock::time_point start_time = Clock::now())
      : last_save_time_(start_time) {}

  // The expected save time scales with get_bytes(), which grows with replay and is rarely called.
  template <class GetBytes>
  bool is_due(Clock::time_point now, const GetBytes& get_bytes) {
    if (now - last_save_time_ < kMinInterval || now - last_save_time_ < interval_) return false;
    interval_ = Seconds(kIntervalFactor * static_cast<double>(get_bytes()) / bytes_per_second_);
    return now - last_save_time_ >= interval_;
  }

  void record_save(Clock::time_point start_time, Clock::time_point end_time, int64_t byte_count) {
    last_save_time_ = end_time;
    total_save_time_ += end_time - start_time;
    bytes_per_second_ = static_cast<double>(byte_count) / Seconds(end_time - start_time).count();
    interval_ = {};
  }

  [[nodiscard]] double total_save_seconds() const { return total_save_time_.count(); }

 private:
  static constexpr Seconds kMinInterval{60};
  static constexpr double kIntervalFactor = 100;

  Clock::time_point last_save_time_;
  Seconds interval_{};
  Seconds total_save_time_{};
  double bytes_per_second_ = 200e6;  // assumes a slow disk until a save has been timed
};

}  // namespace dqn
