#include "kernels/grouped_linear.h"

#include <array>
#include <numeric>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/grouped_linear.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/product-inl.h"
#include "kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

// Whether one group per row is enough work for several threads.
bool is_selection_large(const GroupedLinear& linear) {
  return linear.batch_size * linear.group_size * linear.layer.input_size >= kMinParallelWork;
}

// The rows of a batch, stably sorted by their selected group.
struct RowsByGroup {
  RowsByGroup(const GroupedLinear& linear, const int64_t* group_indices)
      : rows(linear.batch_size), offsets(linear.layer.output_size / linear.group_size + 1) {
    for (int64_t row = 0; row < linear.batch_size; ++row) ++offsets[group_indices[row]];
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    for (int64_t row = linear.batch_size; row-- > 0;) rows[--offsets[group_indices[row]]] = row;
  }

  std::vector<int64_t> rows;
  std::vector<int64_t> offsets;  // group g has the entries [offsets[g], offsets[g + 1]) of `rows`
};

// The outputs of `group` for kRows rows, which share each load of a weight. An output does not
// depend on kRows.
template <int kRows>
void forward_rows(const GroupedLinear& linear, int64_t group, const int64_t* rows, float* output) {
  const hn::Full128<float> tag4;
  const int64_t input_size = linear.layer.input_size;
  const int64_t group_size = linear.group_size;
  const float* const weight = linear.layer.weight + group * group_size * input_size;
  const float* const bias = linear.layer.bias + group * group_size;
  const float* inputs[kRows];
  for (int r = 0; r < kRows; ++r) inputs[r] = linear.input + rows[r] * input_size;
  for (int64_t first_output = 0; first_output < group_size; first_output += 4) {
    const float* weight_rows[4];
    Vector sums[kRows][4];
    DQN_UNROLL
    for (int i = 0; i < 4; ++i) {
      weight_rows[i] = weight + std::min(first_output + i, group_size - 1) * input_size;
      DQN_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][i] = hn::Zero(kTag);
    }
    const auto accumulate_vector = [&](int64_t k, int64_t lane_count) HWY_ATTR {
      Vector x[kRows];
      DQN_UNROLL
      for (int r = 0; r < kRows; ++r) x[r] = load(inputs[r] + k, lane_count);
      DQN_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Vector weights = load(weight_rows[i] + k, lane_count);
        DQN_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r][i] = hn::MulAdd(x[r], weights, sums[r][i]);
      }
    };
    int64_t k = 0;
    for (; k + kLanes <= input_size; k += kLanes) accumulate_vector(k, kLanes);
    if (k < input_size) accumulate_vector(k, input_size % kLanes);
    const int64_t remaining = group_size - first_output;
    const auto biases = load(tag4, bias + first_output, remaining);
    DQN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      store(tag4, sum_four_vectors(sums[r]) + biases, output + rows[r] * group_size + first_output,
            remaining);
    }
  }
}

void compute_input_gradient(const GroupedLinear& linear, const int64_t* group_indices,
                            const float* output_grad, float* input_grad) {
  const int64_t input_size = linear.layer.input_size;
  const int64_t group_size = linear.group_size;
  const auto compute_rows = [&](int64_t begin, int64_t end) HWY_ATTR {
    const int64_t padded_size = round_up(input_size, 8 * kLanes);  // as add_scaled_rows requires
    const ScratchBuffer sums(padded_size);
    for (int64_t row = begin; row < end; ++row) {
      std::fill_n(sums.data(), padded_size, 0.0F);
      add_scaled_rows(output_grad + row * group_size,
                      linear.layer.weight + group_indices[row] * group_size * input_size,
                      input_size, group_size, input_size, sums.data());
      std::copy_n(sums.data(), input_size, input_grad + row * input_size);
    }
  };
  linear.thread_pool->parallel_for_if(is_selection_large(linear), linear.batch_size, compute_rows);
}

// The rows of one group are made adjacent, so that its gradient is one matrix product.
void compute_parameter_gradients(const GroupedLinear& linear, const int64_t* group_indices,
                                 const float* output_grad) {
  const DenseLayer& layer = linear.layer;
  const int64_t input_size = layer.input_size;
  const int64_t group_size = linear.group_size;
  const RowsByGroup order(linear, group_indices);
  const std::vector<int64_t>& offsets = order.offsets;
  const ScratchBuffer sorted(linear.batch_size * (input_size + group_size));
  float* const sorted_input = sorted.data();
  float* const sorted_grad = sorted_input + linear.batch_size * input_size;
  for (int64_t i = 0; i < linear.batch_size; ++i) {
    const int64_t row = order.rows[i];
    std::copy_n(linear.input + row * input_size, input_size, sorted_input + i * input_size);
    std::copy_n(output_grad + row * group_size, group_size, sorted_grad + i * group_size);
  }

  const auto compute_groups = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t group = begin; group < end; ++group) {
      const int64_t row_count = offsets[group + 1] - offsets[group];
      const float* const grad = sorted_grad + offsets[group] * group_size;
      for (int64_t i = 0; i < group_size; i += kLanes) {
        Vector sum = hn::Zero(kTag);
        for (int64_t row = 0; row < row_count; ++row)
          sum += load(grad + row * group_size + i, group_size - i);
        store(sum, layer.bias_grad + group * group_size + i, group_size - i);
      }
      float* const weight_grad = layer.weight_grad + group * group_size * input_size;
      if (row_count == 0) {
        std::fill_n(weight_grad, group_size * input_size, 0.0F);
        continue;
      }
      multiply_row_major({.row_count = group_size,
                          .column_count = input_size,
                          .depth = row_count,
                          .a = grad,
                          .a_row_stride = 1,
                          .a_depth_stride = group_size,
                          .b = sorted_input + offsets[group] * input_size,
                          .c = weight_grad,
                          .c_row_stride = input_size,
                          .c_panel_stride = kPanelWidth},
                         input_size);
    }
  };
  linear.thread_pool->parallel_for_if(is_selection_large(linear), std::ssize(offsets) - 1,
                                      compute_groups);
}

// Reduces logits[group_size][kPanelWidth] to means[kPanelWidth]. No sum crosses lanes.
HWY_INLINE void compute_panel_means(const float* logits, const float* support, int64_t group_size,
                                    float* means) {
  constexpr int kVectors = kPanelWidth / kLanes;
  const auto load_logit = [=](int64_t atom, int v) HWY_ATTR {
    return hn::Load(kTag, logits + atom * kPanelWidth + v * kLanes);
  };
  Vector maxima[kVectors];
  Vector sums[kVectors];
  Vector weighted_sums[kVectors];
  DQN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    maxima[v] = load_logit(0, v);
    sums[v] = weighted_sums[v] = hn::Zero(kTag);
  }
  for (int64_t atom = 1; atom < group_size; ++atom) {
    DQN_UNROLL
    for (int v = 0; v < kVectors; ++v) maxima[v] = hn::Max(maxima[v], load_logit(atom, v));
  }
  for (int64_t atom = 0; atom < group_size; ++atom) {
    DQN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vector term = exp_clamped(load_logit(atom, v) - maxima[v]);
      sums[v] += term;
      weighted_sums[v] = hn::MulAdd(term, splat(support[atom]), weighted_sums[v]);
    }
  }
  DQN_UNROLL
  for (int v = 0; v < kVectors; ++v)
    hn::Store(weighted_sums[v] / sums[v], kTag, means + v * kLanes);
}

}  // namespace

void selected_group_forward(const GroupedLinear& linear, const int64_t* group_indices,
                            float* output) {
  const RowsByGroup order(linear, group_indices);
  const auto compute_rows = [&](int64_t begin, int64_t end) HWY_ATTR {
    constexpr std::array kTileFunctions{forward_rows<1>, forward_rows<2>, forward_rows<3>};
    while (begin < end) {
      const int64_t group = group_indices[order.rows[begin]];
      const int64_t row_count =
          std::min<int64_t>(kTileFunctions.size(), std::min(end, order.offsets[group + 1]) - begin);
      kTileFunctions[row_count - 1](linear, group, order.rows.data() + begin, output);
      begin += row_count;
    }
  };
  linear.thread_pool->parallel_for_if(is_selection_large(linear), linear.batch_size, compute_rows);
}

void selected_group_backward(const GroupedLinear& linear, const int64_t* group_indices,
                             const float* output_grad, float* input_grad) {
  if (input_grad != nullptr) compute_input_gradient(linear, group_indices, output_grad, input_grad);
  if (linear.layer.weight_grad != nullptr)
    compute_parameter_gradients(linear, group_indices, output_grad);
}

// Each lane holds one sample, as in a dense stack. A job computes the logits of a block of groups
// for one panel of samples, and reduces them while they are in the L1 cache.
void compute_linear_softmax_means(const GroupedLinear& linear, const float* support, float* means) {
  constexpr int64_t kBlockOutputCount = 128;
  const DenseLayer& layer = linear.layer;
  const int64_t input_size = layer.input_size;
  const int64_t group_size = linear.group_size;
  const int64_t group_count = layer.output_size / group_size;
  const int64_t block_size = std::max<int64_t>(1, kBlockOutputCount / group_size);  // in groups
  const int64_t panel_count = ceil_div(linear.batch_size, kPanelWidth);
  const int64_t padded_size = panel_count * kPanelWidth;

  const ScratchBuffer scratch(padded_size * (input_size + group_count));
  float* const panels = scratch.data();
  float* const transposed_means = panels + padded_size * input_size;  // [group][padded_size]
  for (int64_t sample = 0; sample < linear.batch_size; sample += kPanelWidth) {
    const int64_t sample_count = std::min(kPanelWidth, linear.batch_size - sample);
    float* const panel = panels + sample * input_size;
    if (sample_count < kPanelWidth) std::fill_n(panel, kPanelWidth * input_size, 0.0F);
    transpose(linear.input + sample * input_size, input_size, sample_count, input_size, panel,
              kPanelWidth, /*pad=*/true);
  }

  const auto run_jobs = [&](int64_t begin, int64_t end) HWY_ATTR {
    const ScratchBuffer logits(block_size * group_size * kPanelWidth);
    for (int64_t job = begin; job < end; ++job) {
      const int64_t sample = job % panel_count * kPanelWidth;
      const int64_t first_group = job / panel_count * block_size;
      const int64_t job_group_count = std::min(block_size, group_count - first_group);
      multiply_matrices({.row_count = job_group_count * group_size,
                         .column_count = kPanelWidth,
                         .depth = input_size,
                         .a = layer.weight + first_group * group_size * input_size,
                         .a_row_stride = input_size,
                         .b = panels + sample * input_size,
                         .c = logits.data(),
                         .row_bias = layer.bias + first_group * group_size});
      for (int64_t i = 0; i < job_group_count; ++i) {
        compute_panel_means(logits.data() + i * group_size * kPanelWidth, support, group_size,
                            transposed_means + (first_group + i) * padded_size + sample);
      }
    }
  };
  const bool is_large = padded_size * input_size * layer.output_size >= kMinParallelWork;
  linear.thread_pool->parallel_for_if(is_large, ceil_div(group_count, block_size) * panel_count,
                                      run_jobs);
  transpose(transposed_means, padded_size, group_count, linear.batch_size, means, group_count,
            /*pad=*/false);
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(selected_group_forward);
void selected_group_forward(const GroupedLinear& linear, const int64_t* group_indices,
                            float* output) {
  HWY_DYNAMIC_DISPATCH(selected_group_forward)(linear, group_indices, output);
}

HWY_EXPORT(selected_group_backward);
void selected_group_backward(const GroupedLinear& linear, const int64_t* group_indices,
                             const float* output_grad, float* input_grad) {
  HWY_DYNAMIC_DISPATCH(selected_group_backward)(linear, group_indices, output_grad, input_grad);
}

HWY_EXPORT(compute_linear_softmax_means);
void compute_linear_softmax_means(const GroupedLinear& linear, const float* support, float* means) {
  HWY_DYNAMIC_DISPATCH(compute_linear_softmax_means)(linear, support, means);
}

}  // namespace dqn::kernels
#endif
