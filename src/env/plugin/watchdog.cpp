#include "env/plugin/watchdog.h"

#include <unistd.h>

#include <future>
#include <thread>
#include <utility>

#include "env/timeout.h"

namespace dqn {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(50);
constexpr int64_t kNoCall = 0;
constexpr int64_t kAbandoned = -1;

struct CallState {
  std::atomic<int64_t> current_call = kNoCall;  // 1-based call number, kNoCall or kAbandoned
  int64_t call_count = 0;
};

thread_local CallState* watched_state = nullptr;
std::atomic<bool> any_thread_abandoned = false;

}  // namespace

void run_with_watchdog(const EnvConfig& config, const std::atomic<int>* stop_signal,
                       const std::function<void()>& function) {
  if (config.kind != EnvKind::plugin) return function();
  const Timeout timeout{config.timeout, stop_signal};
  const auto state = std::make_shared<CallState>();
  std::packaged_task<void()> task([state, function] {
    watched_state = state.get();
    function();
  });
  std::future<void> result = task.get_future();
  std::thread thread(std::move(task));
  // Counts poll intervals instead of reading a clock, to exclude time the process was suspended.
  std::chrono::duration<double> elapsed{};
  int64_t previous_call = kNoCall;
  while (result.wait_for(kPollInterval) != std::future_status::ready) {
    int64_t call = state->current_call;
    elapsed += kPollInterval;
    if (std::exchange(previous_call, call) != call) elapsed = {};
    if (call == kNoCall || !timeout.has_expired(elapsed)) continue;
    if (!state->current_call.compare_exchange_strong(call, kAbandoned)) continue;
    any_thread_abandoned = true;
    thread.detach();
    throw EnvironmentHang(timeout.format_message());
  }
  thread.join();
  result.get();
}

bool has_abandoned_thread() {
  return any_thread_abandoned;
}

WatchedCall::WatchedCall() {
  if (watched_state != nullptr)
    watched_state->current_call.store(++watched_state->call_count, std::memory_order_release);
}

// Blocks forever if the call has timed out, because the watchdog thread now owns the run.
WatchedCall::~WatchedCall() {
  if (watched_state != nullptr && watched_state->current_call.exchange(kNoCall) == kAbandoned)
    while (true) pause();
}

}  // namespace dqn
