#pragma once

#include <atomic>
#include <functional>

#include "config/config.h"
#include "core/error.h"

// Plug-ins run on the trainer's thread, since a thread switch costs more than most steps. A hung
// call cannot be cancelled safely, so the trainer gets a thread that is abandoned after a timeout.
namespace dqn {

class EnvironmentHang : public EnvironmentError {
 public:
  using EnvironmentError::EnvironmentError;
};

// Calls `function`, on a new thread if config.kind is a plug-in. Throws EnvironmentHang if a
// WatchedCall in it times out (`stop_signal`: see Timeout). That thread then never leaves the call,
// so the objects on its stack stay valid, and the caller may use them to save the run.
void run_with_watchdog(const EnvConfig& config, const std::atomic<int>* stop_signal,
                       const std::function<void()>& function);

// If true, exit handlers are unsafe: they could wait for the abandoned thread or free its memory.
bool has_abandoned_thread();

// A scope guard around one call into a plug-in. It has no effect outside run_with_watchdog.
class WatchedCall {
 public:
  WatchedCall();
  WatchedCall(const WatchedCall&) = delete;
  WatchedCall& operator=(const WatchedCall&) = delete;
  ~WatchedCall();
};

}  // namespace dqn
