// A separate shared module, so that the MPI libraries load only under a launcher.

#include <mpi.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/communicator.h"

namespace dqn {
namespace {

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator() {
    int thread_support = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_support);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm node_comm = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node_comm);
    MPI_Comm_size(node_comm, &local_size_);
    MPI_Comm_free(&node_comm);
  }
  ~MpiCommunicator() override { MPI_Finalize(); }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] int local_size() const override { return local_size_; }

  void all_reduce_sum(std::span<float> values) override { all_reduce(values, MPI_FLOAT, MPI_SUM); }
  void all_reduce_sum(std::span<double> values) override {
    all_reduce(values, MPI_DOUBLE, MPI_SUM);
  }

  double all_reduce_max(double value) override {
    all_reduce(std::span(&value, 1), MPI_DOUBLE, MPI_MAX);
    return value;
  }

  void broadcast(std::string& text) override {
    text.resize(
        static_cast<size_t>(all_reduce_max(is_root() ? static_cast<double>(text.size()) : 0)));
    MPI_Bcast(text.data(), static_cast<int>(text.size()), MPI_CHAR, 0, MPI_COMM_WORLD);
  }

  // The launcher discards unread stderr on abort, so wait up to 2 s for it to read the error.
  void abort(int status) override {
    int unread_bytes = 0;
    for (int attempt = 0;
         attempt < 2000 && ioctl(STDERR_FILENO, FIONREAD, &unread_bytes) == 0 && unread_bytes > 0;
         ++attempt) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    MPI_Abort(MPI_COMM_WORLD, status);
  }

 private:
  // Reduces in chunks, since MPI counts are `int`.
  template <class T>
  static void all_reduce(std::span<T> values, MPI_Datatype type, MPI_Op operation) {
    constexpr size_t kMaxChunkSize = size_t{1} << 30;
    for (size_t offset = 0; offset < values.size(); offset += kMaxChunkSize) {
      MPI_Allreduce(MPI_IN_PLACE, values.data() + offset,
                    static_cast<int>(std::min(kMaxChunkSize, values.size() - offset)), type,
                    operation, MPI_COMM_WORLD);
    }
  }

  int rank_ = 0;
  int size_ = 1;
  int local_size_ = 1;
};

}  // namespace
}  // namespace dqn

extern "C" dqn::Communicator* dqn_join_mpi() {
  return new dqn::MpiCommunicator;
}
