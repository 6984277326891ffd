#pragma once

#include "net/q_function.h"
#include "ops/lattice.h"

namespace dqn {

// One row of Q-values per point of a square lattice over [0, 1]^2, with nearest-point lookup.
class QTable final : public QFunction {
 public:
  QTable(const Backend& backend, int64_t bin_count, const Spec& spec)
      : backend_(backend),
        bin_count_(bin_count),
        table_(make_host_tensor({bin_count_ * bin_count_, spec.actions}).zero_()) {}

  Tensor compute_normalized_values(const Tensor& observations, Random* /*noise*/,
                                   RecurrentState* /*recurrent_state*/ = nullptr) override {
    return look_up_lattice(backend_, table_, bin_count_, observations);
  }

  [[nodiscard]] std::vector<NamedTensor> get_named_tensors() const override {
    return {{"table", table_}};
  }

  [[nodiscard]] int64_t row_count() const { return bin_count_ * bin_count_; }
  [[nodiscard]] int64_t get_row_index(const float* observation) const {
    return get_lattice_row(observation, bin_count_);
  }

  [[nodiscard]] std::span<float> get_row(int64_t index) const {
    return {data(table_) + index * table_.size(1), static_cast<size_t>(table_.size(1))};
  }

 private:
  Backend backend_;
  int64_t bin_count_;
  Tensor table_;
};

}  // namespace dqn
