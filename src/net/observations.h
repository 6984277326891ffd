#pragma once

#include <ATen/ops/cat.h>

#include "env/parts.h"
#include "ops/tensor.h"

// Reads the parts of a batch of observations. A mixed spec has two encodings: byte rows in which
// each part has its own dtype (replay), and flat floats (exports).
namespace dqn {

// Returns a view of shape [batch, frames, size].
inline Tensor read_part(const Tensor& observations, const Part& part) {
  const Tensor flat_rows = observations.flatten(1);
  const Tensor frames =
      flat_rows.reshape({-1, part.frame_count, flat_rows.size(1) / part.frame_count});
  if (observations.scalar_type() != at::kByte) return frames.narrow(2, part.offset, part.size);
  return part.is_bytes() ? frames.narrow(2, part.byte_offset, part.size)
                         : frames.narrow(2, part.byte_offset, 4 * part.size).view(at::kFloat);
}

// Returns [batch, total size]: `parts` converted to `dtype` and concatenated.
inline Tensor read_parts(const Tensor& observations, std::span<const Part> parts,
                         at::ScalarType dtype = at::kFloat) {
  std::vector<Tensor> columns;
  for (const Part& part : parts)
    columns.push_back(read_part(observations, part).flatten(1).to(dtype));
  return columns.size() == 1 ? columns.front() : at::cat(columns, 1);
}

// Converts all parts to float, in the shape of `spec`.
inline Tensor convert_to_float(const Tensor& observations, const Spec& spec) {
  return spec.type == ObservationType::mixed
             ? read_parts(observations, merge_adjacent_parts(get_parts(spec)))
             : observations.to(at::kFloat);
}

// Reshapes `pixels` to [batch, height, width, frames * channels], as a view where possible.
inline Tensor reshape_to_images(const Tensor& pixels, const ImageShape& image) {
  const int64_t depth = image.frame_count * image.channel_count;
  if (!image.channels_last || image.channel_count == 1) {
    return pixels.reshape({-1, depth, image.height, image.width}).permute({0, 2, 3, 1});
  }
  if (image.frame_count == 1) return pixels.reshape({-1, image.height, image.width, depth});
  return pixels.reshape({-1, image.frame_count, image.height, image.width, image.channel_count})
      .permute({0, 2, 3, 1, 4})
      .flatten(3);
}

}  // namespace dqn
