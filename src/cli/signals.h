#pragma once

#include <atomic>

namespace dqn {

// Makes SIGINT, SIGTERM, SIGHUP and (silently) SIGUSR1 request a save and stop, and ignores SIGPIPE
// and SIGXFSZ. Returns the variable that receives the first stop signal's number.
const std::atomic<int>& install_signal_handlers();

}  // namespace dqn
