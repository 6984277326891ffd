#pragma once

#include <cstring>

#include "env/batch.h"
#include "ops/tensor.h"

namespace dqn {

// The shape of a tensor of `row_count` observations. A mixed observation is one row of bytes.
inline std::vector<int64_t> get_batch_shape(const Spec& spec, int64_t row_count) {
  if (spec.type == ObservationType::mixed) return {row_count, spec.observation_bytes()};
  std::vector<int64_t> shape = spec.shape;
  shape.insert(shape.begin(), row_count);
  return shape;
}

inline Tensor make_observation_tensor(const Spec& spec, int64_t row_count) {
  return make_host_tensor(get_batch_shape(spec, row_count),
                          spec.type == ObservationType::float32 ? at::kFloat : at::kByte);
}

// Undefined if the spec has no masks.
inline Tensor make_mask_tensor(const Spec& spec, int64_t row_count) {
  return spec.masked ? make_host_tensor({row_count, spec.actions}, at::kBool) : Tensor();
}

// Observation and mask tensors, with cached raw pointers for fast copies of single rows.
class Frames {
 public:
  Frames(const Spec& spec, int64_t row_count)
      : Frames(make_observation_tensor(spec, row_count), make_mask_tensor(spec, row_count)) {}
  // Either tensor may be undefined.
  Frames(Tensor observations, Tensor masks)
      : observations_(std::move(observations)),
        masks_(std::move(masks)),
        bytes_(data<std::byte>(observations_)),
        mask_data_(data<uint8_t>(masks_)),
        row_bytes_(observations_.defined()
                       ? observations_.strides()[0] * observations_.element_size()
                       : 0),
        mask_size_(masks_.defined() ? masks_.sizes()[1] : 0) {}

  // Whether each frame is stored as an int64 reference for RingBuffer::get_frame, not by value.
  [[nodiscard]] bool is_by_reference() const { return observations_.dtype() == at::kLong; }
  [[nodiscard]] const Tensor& observations() const { return observations_; }
  [[nodiscard]] const Tensor& masks() const { return masks_; }  // undefined without masks
  [[nodiscard]] int64_t row_count() const { return observations_.size(0); }
  [[nodiscard]] int64_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] std::byte* bytes(int64_t row) const { return bytes_ + row * row_bytes_; }
  [[nodiscard]] const uint8_t* mask(int64_t row) const { return mask_data_ + row * mask_size_; }

  // Source is Frames or Observations.
  template <class Source>
  void copy_rows(int64_t row, const Source& source, int64_t source_row, int64_t row_count = 1) {
    std::memcpy(bytes_ + row * row_bytes_, source.bytes(source_row), row_count * row_bytes_);
    copy_masks(row, source, source_row, row_count);
  }

  template <class Source>
  void copy_masks(int64_t row, const Source& source, int64_t source_row, int64_t row_count = 1) {
    if (mask_size_ == 0) return;
    std::memcpy(mask_data_ + row * mask_size_, source.mask(source_row), row_count * mask_size_);
  }

  void visit_first_rows(StateVisitor& state, const std::string& prefix, int64_t row_count) {
    visit_tensor(state, prefix + "observations", observations_.narrow(0, 0, row_count));
    if (masks_.defined()) visit_tensor(state, prefix + "masks", masks_.narrow(0, 0, row_count));
  }

 private:
  Tensor observations_;
  Tensor masks_;
  std::byte* bytes_;
  uint8_t* mask_data_;
  int64_t row_bytes_;
  int64_t mask_size_;
};

}  // namespace dqn
