#pragma once

#include "env/frame_stack.h"
#include "replay/frames.h"

namespace dqn {

// A row's index, and the index of the first row of its episode.
struct RowPosition {
  int64_t row = 0;
  int64_t first_row = 0;
};

// Returns the stacked observation at each position, padded with its episode's first frame.
inline Tensor stack_rows(const Spec& frame_spec, int64_t frame_count,
                         std::span<const std::byte> rows, std::span<const RowPosition> positions) {
  Tensor result =
      make_observation_tensor(make_stacked_spec(frame_spec, frame_count), std::ssize(positions));
  const int64_t frame_bytes = frame_spec.observation_bytes();
  auto* output = data<std::byte>(result);
  for (const auto [row, first_row] : positions) {
    for (int64_t lag = frame_count - 1; lag >= 0; --lag)
      output =
          std::copy_n(&rows[std::max(row - lag, first_row) * frame_bytes], frame_bytes, output);
  }
  return result;
}

// Returns [positions, spec.actions], or an undefined tensor if `masks` is empty.
inline Tensor gather_masks(const Spec& spec, std::span<const uint8_t> masks,
                           std::span<const RowPosition> positions) {
  if (masks.empty()) return {};
  Tensor result = make_host_tensor({std::ssize(positions), spec.actions}, at::kBool);
  auto* output = data<uint8_t>(result);
  for (const RowPosition& position : positions)
    output = std::copy_n(&masks[position.row * spec.actions], spec.actions, output);
  return result;
}

}  // namespace dqn
