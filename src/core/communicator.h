#pragma once

#include <span>
#include <string>

namespace dqn {

// Collective operations over a run's processes. This base class is the single-process case; the MPI
// module subclasses it. Every rank must make the same calls in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  static Communicator& single_process() {
    static Communicator instance;
    return instance;
  }

  [[nodiscard]] virtual int rank() const { return 0; }
  [[nodiscard]] virtual int size() const { return 1; }
  [[nodiscard]] virtual int local_size() const { return 1; }  // ranks on this host
  [[nodiscard]] bool is_root() const { return rank() == 0; }

  // Replaces each value with its sum over all ranks; the result is bit-identical on every rank.
  virtual void all_reduce_sum(std::span<float> /*values*/) {}
  virtual void all_reduce_sum(std::span<double> /*values*/) {}
  virtual double all_reduce_max(double value) { return value; }
  // Replaces `text` with the root rank's.
  virtual void broadcast(std::string& /*text*/) {}
  void barrier() { all_reduce_max(0); }
  // Terminates all ranks, which would otherwise block on the failed one.
  virtual void abort(int /*status*/) {}
};

}  // namespace dqn
