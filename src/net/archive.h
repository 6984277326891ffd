#pragma once

#include <mutex>
#include <string>

namespace dqn {

// Parts of the JIT have unsynchronized global state, and seeds may run concurrently.
inline std::unique_lock<std::recursive_mutex> lock_jit() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

// Throws unless `bytes` is an intact TorchScript archive that runs no code when it is loaded.
void check_archive(const std::string& bytes);

// Removes the debug records, which contain the author's source files and their paths.
std::string strip_debug_records(const std::string& bytes);

}  // namespace dqn
