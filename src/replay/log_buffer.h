#pragma once

#include "replay/log.h"
#include "replay/replay_buffer.h"

namespace dqn {

// A uniform replay buffer that holds the transitions of a log.
class LogBuffer {
 public:
  // `spec` is the run's, with any frame stack.
  LogBuffer(const LogSubset& subset, const Spec& spec, const ReplayConfig& config);

  static double estimate_bytes(const LogSubset& subset, const Spec& spec,
                               const ReplayConfig& config);

  [[nodiscard]] ReplayBuffer& buffer() { return buffer_; }
  [[nodiscard]] const ReplayBuffer& buffer() const { return buffer_; }

  // A checkpoint holds the log's checksum, and not its transitions.
  void visit(StateVisitor& state);

 private:
  ReplayBuffer buffer_;
  uint64_t checksum_ = 0;
};

}  // namespace dqn
