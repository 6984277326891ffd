#include "ops/rows.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <algorithm>

#include "kernels/rows.h"
#include "ops/autograd.h"
#include "ops/temporary.h"

namespace dqn {
namespace {

kernels::GroupedShape get_grouped_shape(const Tensor& values, int64_t group_size) {
  return {values.size(0), values.size(1) / group_size, group_size};
}

// kMaskedValue is finite, so that a fully masked row produces no NaN.
Tensor apply_mask(const Tensor& values, const Tensor& mask) {
  constexpr double kMaskedValue = -3e38;
  return mask.defined() ? values.masked_fill(mask.logical_not(), kMaskedValue) : values;
}

}  // namespace

Tensor view_as_groups(const Tensor& values, int64_t group_size) {
  return values.reshape({-1, values.size(1) / group_size, group_size});
}

Tensor repeat_rows(const Tensor& rows, int64_t repeat_count) {
  if (!rows.defined()) return rows;
  at::DimVector shape(rows.sizes());
  shape.insert(shape.begin() + 1, repeat_count);
  return rows.unsqueeze(1).expand(shape).contiguous().flatten(0, 1);
}

Tensor make_zero_indices(int64_t row_count) {
  Tensor indices = make_temporary({row_count}, at::kLong);
  std::fill_n(data<int64_t>(indices), row_count, 0);
  return indices;
}

Tensor masked_argmax(const Backend& backend, const Tensor& values, const Tensor& mask) {
  if (!backend.can_fuse(values)) return apply_mask(values, mask).argmax(1);
  Tensor out = make_temporary({values.size(0)}, at::kLong);
  kernels::masked_argmax(data(*values.expect_contiguous()), data<bool>(mask), values.size(0),
                         values.size(1), data<int64_t>(out));
  return out;
}

SoftmaxPolicy masked_softmax(const Backend& backend, const Tensor& values, const Tensor& mask,
                             double temperature) {
  if (!backend.can_fuse_without_grad(values)) {
    const Tensor log_pi = apply_mask(values / temperature, mask).log_softmax(1);
    const Tensor neg_log_pi = -temperature * log_pi;
    return {log_pi.exp(),
            mask.defined() ? neg_log_pi.masked_fill(mask.logical_not(), 0) : neg_log_pi};
  }
  SoftmaxPolicy out{make_temporary(values.sizes()), make_temporary(values.sizes())};
  kernels::masked_softmax(data(*values.expect_contiguous()), data<bool>(mask), values.size(0),
                          values.size(1), static_cast<float>(temperature), data(out.probs),
                          data(out.neg_log_pi));
  return out;
}

Tensor softmax_groups(const Backend& backend, const Tensor& logits, int64_t group_size) {
  if (!backend.can_fuse_without_grad(logits))
    return view_as_groups(logits, group_size).softmax(2).flatten(1);
  Tensor out = make_temporary(logits.sizes());
  kernels::softmax(data(*logits.expect_contiguous()), logits.numel() / group_size, group_size,
                   data(out));
  return out;
}

Tensor compute_softmax_means(const Backend& backend, const Tensor& logits, const Tensor& support) {
  const int64_t group_size = support.size(0);
  if (!backend.can_fuse_without_grad(logits, support))
    return dot_groups(backend, softmax_groups(backend, logits, group_size), support);
  Tensor out = make_temporary({logits.size(0), logits.size(1) / group_size});
  kernels::compute_softmax_means(data(*logits.expect_contiguous()),
                                 data(*support.expect_contiguous()), out.numel(), group_size,
                                 data(out));
  return out;
}

Tensor discretize_normal(const Backend& backend, const Tensor& means, double low, double high,
                         int64_t atom_count, double stddev) {
  if (!backend.can_fuse_without_grad(means)) {
    const auto last_index = static_cast<double>(atom_count - 1);
    const Tensor position = (means.reshape({-1, 1}) - low) * (last_index / (high - low));
    const Tensor distances =
        at::arange(atom_count, means.options()) - position.clamp(0, last_index);
    return (distances * distances * (-0.5 / stddev / stddev)).softmax(1);
  }
  Tensor out = make_temporary({means.numel(), atom_count});
  kernels::discretize_normal(
      data(*means.expect_contiguous()), means.numel(),
      {static_cast<float>(low), static_cast<float>(high), atom_count, static_cast<float>(stddev)},
      data(out));
  return out;
}

Tensor condition_on_lower_tail(const Backend& backend, const Tensor& probs, int64_t group_size,
                               double tail_mass) {
  if (!backend.can_fuse_without_grad(probs)) {
    const Tensor groups = view_as_groups(probs, group_size);
    const Tensor remaining_mass = (tail_mass - (groups.cumsum(2) - groups)).clamp_min(0);
    return (groups.minimum(remaining_mass) / tail_mass).flatten(1);
  }
  Tensor out = make_temporary(probs.sizes());
  const Tensor contiguous_probs = probs.contiguous();
  const auto scale = static_cast<float>(1 / tail_mass);
  const float* source = data(contiguous_probs);
  float* const destination = data(out);
  for (int64_t begin = 0, size = out.numel(); begin < size; begin += group_size) {
    float remaining_mass = 1;
    for (int64_t i = begin; i < begin + group_size; ++i) {
      destination[i] = std::min(source[i] * scale, remaining_mass);
      remaining_mass -= destination[i];
    }
  }
  return out;
}

Tensor dot_groups(const Backend& backend, const Tensor& values, const Tensor& weights) {
  const int64_t group_size = weights.size(0);
  if (!backend.can_fuse_without_grad(values, weights))
    return view_as_groups(values, group_size).matmul(weights);
  Tensor out = make_temporary({values.size(0), values.size(1) / group_size});
  kernels::compute_weighted_sums(data(*values.expect_contiguous()),
                                 data(*weights.expect_contiguous()), out.numel(), group_size,
                                 data(out));
  return out;
}

Tensor gather_groups(const Tensor& values, const Tensor& group_indices, int64_t group_size) {
  return view_as_groups(values, group_size)
      .gather(1, group_indices.view({group_indices.size(0), -1, 1}).expand({-1, -1, group_size}));
}

Tensor select_group(const Backend& backend, const Tensor& values, const Tensor& group_indices,
                    int64_t group_size) {
  const bool has_branches = group_indices.dim() > 1;
  if (!backend.can_fuse_without_grad(values)) {
    if (group_size == 1 && !has_branches) return values.gather(1, group_indices.unsqueeze(1));
    const Tensor selected = gather_groups(values, group_indices, group_size);
    return has_branches ? selected.mean(1) : selected.squeeze(1);
  }
  Tensor out = make_temporary({values.size(0), group_size});
  const Tensor input = values.contiguous();
  const kernels::GroupedShape shape = get_grouped_shape(values, group_size);
  has_branches ? kernels::average_selected_groups(data(input), data<int64_t>(group_indices),
                                                  group_indices.size(1), shape, data(out))
               : kernels::select_group(data(input), data<int64_t>(group_indices), shape, data(out));
  return out;
}

Tensor sum_weighted_groups(const Backend& backend, const Tensor& values, const Tensor& probs,
                           int64_t group_size) {
  if (!backend.can_fuse_without_grad(values, probs))
    return (view_as_groups(values, group_size) * probs.unsqueeze(2)).sum(1);
  Tensor out = make_temporary({values.size(0), group_size});
  kernels::sum_weighted_groups(data(*values.expect_contiguous()), data(*probs.expect_contiguous()),
                               get_grouped_shape(values, group_size), data(out));
  return out;
}

Tensor center_groups(const Backend& backend, const Tensor& values, const Tensor& base) {
  if (!backend.can_fuse(values)) {
    const Tensor groups = view_as_groups(values, base.size(1));
    return (base.unsqueeze(1) + groups - groups.mean(1, /*keepdim=*/true)).flatten(1);
  }
  const kernels::GroupedShape shape{base.size(0), values.size(1) / base.size(1), base.size(1)};
  const bool requires_grad = needs_grad(values) || needs_grad(base);
  Tensor out = make_result_tensor(values.sizes(), requires_grad);
  kernels::center_groups(data(*values.expect_contiguous()), data(*base.expect_contiguous()), shape,
                         data(out));
  if (!requires_grad) return out;
  record_node("CenterGroupsBackward", out, {&values, &base}, [=](const Tensor& grad, const auto&) {
    variable_list grads{make_temporary(grad.sizes()),
                        make_temporary({shape.row_count, shape.group_size})};
    kernels::center_groups(data(grad), nullptr, shape, data(grads[0]));
    const std::vector<float> ones(shape.row_count * shape.group_count, 1);
    kernels::sum_weighted_groups(data(grad), ones.data(), shape, data(grads[1]));
    return grads;
  });
  return out;
}

Tensor scale_rows(const Backend& backend, const Tensor& values, const Tensor& factor,
                  const Tensor& base) {
  if (!backend.can_fuse_without_grad(values, factor, base))
    return base.view({-1, 1}).addcmul(factor.view({-1, 1}), values);
  const int64_t column_count = values.size(-1);
  Tensor out = make_temporary({factor.numel(), column_count});
  kernels::scale_rows(data(*values.expect_contiguous()), values.dim() == 1 ? 0 : column_count,
                      data(*factor.expect_contiguous()), data(*base.expect_contiguous()),
                      factor.numel(), column_count, data(out));
  return out;
}

Tensor add_clamped(const Backend& backend, const Tensor& base, const Tensor& values, double scale,
                   double max_value) {
  if (!backend.can_fuse_without_grad(values, base))
    return base.add(values.view_as(base).clamp_max(max_value), scale);
  Tensor out = make_temporary(base.sizes());
  const Tensor contiguous_base = base.contiguous();
  const auto factor = static_cast<float>(scale);
  const auto limit = static_cast<float>(max_value);
  std::transform(data(contiguous_base), data(contiguous_base) + base.numel(),
                 data(*values.expect_contiguous()), data(out), [=](float addend, float value) {
                   return addend + factor * std::min(value, limit);
                 });
  return out;
}

Tensor standardize(const Backend& backend, const Tensor& values, const Tensor& mean,
                   const Tensor& scale, double bound) {
  if (!backend.can_fuse_without_grad(values, mean, scale))
    return ((values - mean) * scale).clamp(-bound, bound);
  Tensor out = make_temporary(values.sizes());
  kernels::standardize(data(*values.expect_contiguous()), data(mean), data(scale),
                       static_cast<float>(bound), values.size(0), values.size(1), data(out));
  return out;
}

Tensor project_distribution(const Backend& backend, const Tensor& mass, const Tensor& positions,
                            double low, double high) {
  const int64_t column_count = mass.size(1);
  if (!backend.can_fuse_without_grad(mass, positions)) {
    const auto last_index = static_cast<double>(column_count - 1);
    const Tensor atom_position =
        ((positions - low) * (last_index / (high - low))).nan_to_num().clamp(0, last_index);
    const Tensor lower_atom = atom_position.floor().clamp_max(last_index - 1);
    const Tensor upper_mass = mass * (atom_position - lower_atom);
    const Tensor index = lower_atom.to(at::kLong);
    return mass.new_zeros(mass.sizes())
        .scatter_add_(1, index, mass - upper_mass)
        .scatter_add_(1, index + 1, upper_mass);
  }
  Tensor out = make_temporary(mass.sizes());
  kernels::project_distribution(data(*mass.expect_contiguous()),
                                data(*positions.expect_contiguous()), static_cast<float>(low),
                                static_cast<float>(high), mass.size(0), column_count, data(out));
  return out;
}

}  // namespace dqn
