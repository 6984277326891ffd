#include "cli/signals.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <string_view>

namespace dqn {
namespace {

std::atomic<int> first_signal = 0;
std::atomic<time_t> first_signal_time = 0;

void handle_signal(int signal_number) {
  const int saved_errno = errno;
  const time_t now = time(nullptr);
  int expected_signal = 0;
  first_signal.compare_exchange_strong(expected_signal, signal_number);
  // A parent may send SIGUSR1 for a Ctrl-C that also arrives here, so it never counts as a repeat.
  if (signal_number == SIGUSR1) return;
  if (time_t expected_time = 0; first_signal_time.compare_exchange_strong(expected_time, now)) {
    constexpr std::string_view kStopMessage = "\ndqn: saving and stopping; a second Ctrl-C kills\n";
    const std::string_view message = kStopMessage.substr(isatty(STDERR_FILENO) != 0 ? 0 : 1);
    [[maybe_unused]] const auto result = write(STDERR_FILENO, message.data(), message.size());
  } else if (signal_number == SIGINT || (signal_number == SIGTERM && now > first_signal_time + 1)) {
    // Shells forward SIGHUP and timeout(1) sends SIGTERM twice, so those repeats do not kill.
    static_cast<void>(std::signal(signal_number, SIG_DFL));
    static_cast<void>(std::raise(signal_number));
  }
  errno = saved_errno;
}

}  // namespace

const std::atomic<int>& install_signal_handlers() {
  struct sigaction action{};
  sigaction(SIGHUP, nullptr, &action);
  const bool is_sighup_ignored = action.sa_handler == SIG_IGN;
  action.sa_handler = handle_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) {
    if (signal_number != SIGHUP || !is_sighup_ignored) sigaction(signal_number, &action, nullptr);
  }
  for (const int signal_number : {SIGPIPE, SIGXFSZ})
    static_cast<void>(std::signal(signal_number, SIG_IGN));
  return first_signal;
}

}  // namespace dqn
