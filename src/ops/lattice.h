#pragma once

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>

#include "ops/backend.h"
#include "ops/temporary.h"

// Lookup in a table with one row per point of a bin_count x bin_count lattice over [0, 1]^2.
namespace dqn {

// Row index of the lattice point nearest to `point`.
inline int64_t get_lattice_row(const float* point, int64_t bin_count) {
  const auto get_bin = [&](float value) {
    return std::lrint(std::clamp(value, 0.0F, 1.0F) * static_cast<float>(bin_count - 1));
  };
  return get_bin(point[0]) * bin_count + get_bin(point[1]);
}

// Gathers the nearest row of `table` for each of points[count, 2].
inline Tensor look_up_lattice(const Backend& backend, const Tensor& table, int64_t bin_count,
                              const Tensor& points) {
  if (!backend.can_fuse_without_grad(points, table)) {
    const Tensor bin_indices = (points.clamp(0, 1) * (bin_count - 1)).round().to(at::kLong);
    return table.index_select(0, bin_indices.select(1, 0) * bin_count + bin_indices.select(1, 1));
  }
  const int64_t width = table.size(1);
  Tensor out = make_temporary({points.size(0), width});
  for (int64_t i = 0; i < points.size(0); ++i) {
    std::copy_n(data(table) + get_lattice_row(data(points) + 2 * i, bin_count) * width, width,
                data(out) + i * width);
  }
  return out;
}

}  // namespace dqn
