#include "ops/categories.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linear.h>

#include <algorithm>

#include "ops/rows.h"
#include "ops/temporary.h"

namespace dqn {

Tensor LayerInput::to_dense() const {
  if (!encoding) return numeric_values;
  return numeric_values.new_zeros({numeric_values.size(0), encoding->input_size_})
      .index_add_(1, encoding->device_numeric_indices_, numeric_values)
      .scatter_add_(1, active_indices.clamp_min(0),
                    active_indices.ge(0).to(numeric_values.dtype()));
}

CategoricalEncoding::CategoricalEncoding(const Backend& backend, std::vector<Column> columns,
                                         int64_t extra_numeric_count)
    : backend_(backend), columns_(std::move(columns)) {
  std::vector<int64_t> numeric_columns;
  std::vector<int64_t> discrete_columns;
  std::vector<int64_t> first_values;
  std::vector<int64_t> category_counts;
  std::vector<int64_t> one_hot_offsets;
  for (int64_t index = 0; const Column& column : columns_) {
    (column.category_count > 0 ? discrete_columns : numeric_columns).push_back(index++);
    (column.category_count > 0 ? one_hot_offsets : numeric_indices_).push_back(input_size_);
    input_size_ += std::max<int64_t>(column.category_count, 1);
    if (column.category_count == 0) continue;
    first_values.push_back(column.first_value);
    category_counts.push_back(column.category_count);
  }
  if (numeric_columns.empty()) numeric_indices_.push_back(0);
  for (; extra_numeric_count > 0; --extra_numeric_count) numeric_indices_.push_back(input_size_++);
  numeric_columns_ = make_index_tensor(numeric_columns, backend.device);
  device_numeric_indices_ = make_index_tensor(numeric_indices_, backend.device);
  discrete_columns_ = make_index_tensor(discrete_columns, backend.device);
  first_values_ = make_index_tensor(first_values, backend.device).to(backend.dtype);
  category_counts_ = make_index_tensor(category_counts, backend.device).to(backend.dtype);
  one_hot_offsets_ = make_index_tensor(one_hot_offsets, backend.device);
}

LayerInput CategoricalEncoding::encode(const Tensor& values, const Tensor& mean,
                                       const Tensor& scale, double bound) const {
  const int64_t numeric_count = numeric_columns_.numel();
  LayerInput out{.encoding = shared_from_this()};
  if (!backend_.can_fuse_without_grad(values)) {
    const Tensor category = values.index_select(1, discrete_columns_) - first_values_;
    const Tensor is_in_range = category.ge(0).logical_and(category.lt(category_counts_));
    const Tensor is_valid = is_in_range.logical_and(category.eq(category.floor()));
    out.active_indices =
        (category.to(at::kLong) + one_hot_offsets_).masked_fill(is_valid.logical_not(), -1);
    out.numeric_values =
        numeric_count > 0 ? values.index_select(1, numeric_columns_) : category.narrow(1, 0, 1) * 0;
    if (numeric_count == 0 || !mean.defined()) return out;
    const Tensor input_indices = device_numeric_indices_.narrow(0, 0, numeric_count);
    out.numeric_values =
        standardize(backend_, out.numeric_values, mean.index_select(0, input_indices),
                    scale.index_select(0, input_indices), bound);
    return out;
  }
  out.numeric_values = make_temporary({values.size(0), std::max<int64_t>(numeric_count, 1)});
  out.active_indices = make_temporary({values.size(0), discrete_columns_.numel()}, at::kLong);
  float* numeric_output = data(out.numeric_values);
  auto* active_indices = data<int64_t>(out.active_indices);
  const float* const means = data(mean);
  const float* const scales = data(scale);
  const auto limit = static_cast<float>(bound);
  const Tensor input = values.contiguous();
  for (const float *source = data(input), *const end = source + input.numel(); source != end;) {
    if (numeric_count == 0) *numeric_output++ = 0;
    for (int64_t index = 0; const Column& column : columns_) {
      const float value = *source++;
      if (column.category_count == 0) {
        *numeric_output++ = means == nullptr
                                ? value
                                : std::clamp((value - means[index]) * scales[index], -limit, limit);
        ++index;
        continue;
      }
      const float category = value - static_cast<float>(column.first_value);
      const bool is_valid = category >= 0 && category < static_cast<float>(column.category_count) &&
                            category == static_cast<float>(static_cast<int64_t>(category));
      *active_indices++ = is_valid ? index + static_cast<int64_t>(category) : -1;
      index += column.category_count;
    }
  }
  return out;
}

Tensor CategoricalEncoding::linear(const LayerInput& input, const Tensor& weight,
                                   const Tensor& bias) const {
  const Tensor columns = weight.index_select(1, input.active_indices.clamp_min(0).flatten())
                             .reshape({weight.size(0), -1, input.active_indices.size(1)});
  return at::linear(input.numeric_values, weight.index_select(1, device_numeric_indices_), bias) +
         (columns * input.active_indices.ge(0).to(weight.dtype())).sum(2).t();
}

}  // namespace dqn
