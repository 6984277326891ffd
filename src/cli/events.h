#pragma once

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cli/printing.h"

// Events for a parent Python process (python/dqn/process.py): JSON lines on standard error, each
// prefixed with the ASCII record separator.
namespace dqn {

constexpr const char* kListenerPidVariable = "DQN_LISTENER_PID";

inline void send_event(const nlohmann::ordered_json& event) {
  constexpr auto kReplaceInvalid = nlohmann::ordered_json::error_handler_t::replace;
  write_stderr("\x1e" + event.dump(-1, ' ', /*ensure_ascii=*/true, kReplaceInvalid) + "\n");
}

// Paths are sent as byte arrays, since they need not be valid UTF-8.
inline std::vector<unsigned char> encode_path(const std::filesystem::path& path) {
  return {path.native().begin(), path.native().end()};
}

inline bool has_listener() {
  return std::getenv(kListenerPidVariable) != nullptr;
}

// Makes this process receive SIGTERM when the listener exits.
inline void terminate_on_listener_exit() {
  const char* listener_pid = std::getenv(kListenerPidVariable);
  if (listener_pid == nullptr) return;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (kill(std::stoi(listener_pid), 0) != 0) static_cast<void>(std::raise(SIGTERM));
}

inline void send_progress_event(const Progress& progress) {
  using Json = nlohmann::ordered_json;
  send_event({{"event", "progress"},
              {"run_directory", encode_path(progress.run_directory)},
              {"seed", progress.seed},
              {"seeds", progress.seed_count},
              {"fraction", progress.completed_fraction},
              {"steps", progress.steps},
              {"episodes", progress.episodes},
              {"recent_return", progress.recent_return ? Json(*progress.recent_return) : Json()}});
}

}  // namespace dqn
