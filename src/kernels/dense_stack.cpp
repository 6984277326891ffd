// Each SIMD lane holds one sample: activations are [panel][feature][kPanelWidth]. Weights are only
// broadcast, so both passes read them in torch::nn::Linear's layout without padding, and one core
// can run a panel of samples through every layer.
#include "kernels/dense_stack.h"

#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dense_stack.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/product-inl.h"
#include "kernels/single_sample-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

struct Range {
  int64_t begin;
  int64_t end;
  int64_t size() const { return end - begin; }
};

// One thread's share of a job: the parts [begin, end) of `part_count`.
struct Partition {
  int64_t begin;
  int64_t end;
  int64_t part_count;

  // This share of [0, count), in whole tiles.
  Range get_range(int64_t count, int64_t tile_size = kTileRows) const {
    const int64_t tile_count = ceil_div(count, tile_size);
    return {std::min(count, ceil_div(tile_count * begin, part_count) * tile_size),
            std::min(count, ceil_div(tile_count * end, part_count) * tile_size)};
  }
};

// Offsets of one layer's arrays in the activation and gradient buffers, in floats per sample.
struct LayerOffsets {
  int64_t input;
  int64_t normalized;  // pre-activations, normalized by LayerNorm; without it, equal to `output`
  int64_t inverse_stddev;
  int64_t output;
  int64_t input_grad;
  int64_t transposed;  // the input with features across lanes; if in place, preactivation_grad
  int64_t preactivation_grad;
  int64_t output_grad;  // before the ReLU; without LayerNorm, equal to preactivation_grad
};

// A weight gradient is a product over the batch. With few inputs or outputs, dot products along
// the lanes cost less than transposing the input for a matrix product.
bool are_dot_products_cheaper(const DenseLayer& layer, int64_t batch_size) {
  // With many of both, dot products are load-bound, which the cycle estimates ignore.
  if (std::min(layer.input_size, layer.output_size) > kPanelWidth) return false;
  const int64_t dot_product_cycles =
      layer.input_size * layer.output_size * (ceil_div(batch_size, kPanelWidth) + 2);
  const int64_t matmul_cycles =
      ceil_div(layer.input_size, kLanes) * batch_size * (layer.output_size / 2 + 3);
  return dot_product_cycles < matmul_cycles;
}

// A copy of a wide input would not fit in cache, and costs as much as a narrow layer's product.
bool reads_input_in_place(const DenseStack& stack) {
  constexpr int64_t kMinInPlaceWidth = 256;
  return stack.persistent_input != nullptr && stack.layers[0].input_size >= kMinInPlaceWidth &&
         stack.batch_size >= kPanelWidth;
}

class DensePasses {
 public:
  explicit DensePasses(const DenseStack& stack) : DensePasses(stack, reads_input_in_place(stack)) {}
  DensePasses(const DenseStack& stack, bool in_place) : stack_(stack), in_place_(in_place) {
    const auto allocate = [](int64_t& width, int64_t size) { return (width += size) - size; };
    int64_t input = 0;
    int64_t input_grad = 0;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const DenseLayer& layer = layers_[i];
      LayerOffsets offsets{.input = input, .input_grad = input_grad};
      input = allocate(forward_width_, layer.output_size);
      input_grad = allocate(backward_width_, layer.output_size);
      offsets.normalized = offsets.output = input;
      offsets.preactivation_grad = offsets.output_grad = input_grad;
      const int64_t transposed_size = is_in_place(i) ? layer.output_size : layer.input_size;
      offsets.transposed = allocate(backward_width_, round_up(transposed_size, kPanelWidth));
      if (layer.gain != nullptr) {
        offsets.normalized = allocate(forward_width_, layer.output_size);
        offsets.inverse_stddev = allocate(forward_width_, 1);
        offsets.preactivation_grad = allocate(backward_width_, layer.output_size);
      }
      offsets_.at(i) = offsets;
      multiply_add_count_ += layer.input_size * layer.output_size * stack.batch_size;
    }
  }

  int64_t get_activation_size() const { return forward_width_ * padded_size_; }

  // Calls callback(passes, first sample, offset in the activations) for each cache-sized chunk of
  // the batch. The chunks do not depend on the thread count.
  template <class Callback>
  void for_each_chunk(const Callback& callback) {
    constexpr int64_t kMinChunkSize = 256;
    constexpr int64_t kCacheCapacityFloats = 200'000;
    const int64_t batch_size = stack_.batch_size;
    if (batch_size <= kMinChunkSize) return callback(*this, 0, 0);
    // Each chunk reloads the weights, so larger networks get larger chunks.
    const int64_t capacity = std::max(kCacheCapacityFloats, 4 * multiply_add_count_ / batch_size);
    const int64_t max_size = std::max(kMinChunkSize, capacity / (forward_width_ + backward_width_));
    const int64_t chunk_count = ceil_div(batch_size, max_size);
    const int64_t chunk_size = round_up(ceil_div(batch_size, chunk_count), 2 * kPanelWidth);
    DenseStack chunk = stack_;
    for (int64_t begin = 0; begin < batch_size; begin += chunk_size) {
      chunk.batch_size = std::min(chunk_size, batch_size - begin);
      chunk.addend = add_offset(stack_.addend, begin * layers_[0].output_size);
      chunk.addend_grad = add_offset(stack_.addend_grad, begin * layers_[0].output_size);
      chunk.persistent_input = add_offset(stack_.persistent_input, begin * layers_[0].input_size);
      DensePasses passes(chunk, in_place_);
      callback(passes, begin, begin * forward_width_);
    }
  }

  void forward(const float* input, float* output, float* activations) {
    const ScratchBuffer local_activations(activations == nullptr ? get_activation_size() : 0);
    activations_ = activations == nullptr ? local_activations.data() : activations;
    run_over_panels([&](Range panels, const auto& run_over_rows) HWY_ATTR {
      if (!in_place_) pack_panels(input, layers_[0].input_size, panels, activations_);
      if (stack_.addend != nullptr)
        pack_panels(stack_.addend, layers_[0].output_size, panels,
                    get_activations(offsets_[0].normalized));
      for (size_t i = 0; i < layers_.size(); ++i) {
        run_over_rows(layers_[i].output_size, i,
                      [&](Range rows) HWY_ATTR { compute_preactivations(i, rows, panels); });
        if (layers_[i].gain != nullptr) apply_layer_norm(i, panels);
      }
      unpack_panels(get_activations(offsets_[layers_.size() - 1].output),
                    layers_.back().output_size, panels, output);
    });
  }

  void backward(float* activations, const float* output_grad, float* input_grad, bool accumulate) {
    const ScratchBuffer gradients(backward_width_ * padded_size_);
    activations_ = activations;
    gradients_ = gradients.data();
    run_over_panels([&](Range panels, const auto& run_over_rows) HWY_ATTR {
      load_output_gradient(output_grad, panels);
      for (size_t i = layers_.size(); i-- > 0;) {
        if (layers_[i].gain != nullptr) backpropagate_layer_norm(i, panels);
        if (layers_[i].weight_grad != nullptr && !is_in_place(i) && !uses_dot_products(i))
          transpose_input(i, panels);
        const auto unpack_gradient = [&](float* out) HWY_ATTR {
          unpack_panels(get_gradients(offsets_[i].preactivation_grad), layers_[i].output_size,
                        panels, out);
        };
        if (i == 0 && stack_.addend_grad != nullptr) unpack_gradient(stack_.addend_grad);
        if (i == 0 && input_grad == nullptr) return;
        if (is_in_place(i)) return unpack_gradient(get_gradients(offsets_[0].transposed));
        run_over_rows(layers_[i].input_size, i,
                      [&](Range rows) HWY_ATTR { compute_input_gradient(i, rows, panels); });
      }
      unpack_panels(gradients_, layers_[0].input_size, panels, input_grad);
    });
    // One thread sums each gradient entry over the whole batch, in a fixed order.
    ThreadPool& thread_pool = *stack_.thread_pool;
    const int64_t part_count = multiply_add_count_ < kMinParallelWork ? 1 : thread_pool.size();
    thread_pool.parallel_for(part_count, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Partition partition{begin, end, part_count};
      for (size_t i = layers_.size(); i-- > 0;) {
        if (layers_[i].weight_grad != nullptr)
          compute_parameter_gradients(i, partition, accumulate);
      }
      if (in_place_ && input_grad != nullptr) compute_in_place_gradient(partition, input_grad);
    });
  }

 private:
  bool is_in_place(size_t layer) const { return in_place_ && layer == 0; }
  bool uses_dot_products(size_t layer) const {
    return !is_in_place(layer) && are_dot_products_cheaper(layers_[layer], stack_.batch_size);
  }
  float* get_activations(int64_t offset) const { return activations_ + offset * padded_size_; }
  float* get_gradients(int64_t offset) const { return gradients_ + offset * padded_size_; }

  int64_t count_samples(Range panels) const {
    return std::min(stack_.batch_size, panels.end * kPanelWidth) - panels.begin * kPanelWidth;
  }

  // For narrow layers, converting the operands to bf16 costs more than it saves.
  bool uses_bf16(const DenseLayer& layer) const {
    return stack_.bf16 && std::min(layer.input_size, layer.output_size) >= kPanelWidth;
  }

  // Runs `pass` in parallel over panels or, if they divide unevenly among the threads, in parallel
  // over the rows of each large matrix product.
  template <class Pass>
  void run_over_panels(const Pass& pass) const {
    ThreadPool& thread_pool = *stack_.thread_pool;
    const int64_t thread_count = multiply_add_count_ < kMinParallelWork ? 1 : thread_pool.size();
    const auto run_serially = [](int64_t row_count, size_t /*layer*/, const auto& work)
                                  HWY_ATTR { work(Range{0, row_count}); };
    const bool is_balanced = panel_count_ % thread_count == 0 || panel_count_ > 4 * thread_count;
    if (thread_count == 1) {
      pass(Range{0, panel_count_}, run_serially);
    } else if (is_balanced ||
               (panel_count_ > thread_count && multiply_add_count_ < 20 * kMinParallelWork)) {
      thread_pool.parallel_for(panel_count_, [&](int64_t begin, int64_t end)
                                                 HWY_ATTR { pass({begin, end}, run_serially); });
    } else {
      pass(Range{0, panel_count_}, [&](int64_t row_count, size_t i, const auto& work) HWY_ATTR {
        const int64_t work_size = layers_[i].input_size * layers_[i].output_size * padded_size_;
        const int64_t part_count = work_size >= kMinParallelWork ? thread_count : 1;
        thread_pool.parallel_for(part_count, [&](int64_t begin, int64_t end) HWY_ATTR {
          work(Partition{begin, end, part_count}.get_range(row_count));
        });
      });
    }
  }

  // Lanes beyond the batch are zeroed, so they contribute nothing to any gradient.
  void pack_panels(const float* source, int64_t feature_count, Range panels, float* out) const {
    for (int64_t p = panels.begin; p < panels.end; ++p) {
      const int64_t offset = p * kPanelWidth * feature_count;
      transpose(source + offset, feature_count, count_samples({p, p + 1}), feature_count,
                out + offset, kPanelWidth, /*pad=*/true);
    }
  }

  void unpack_panels(const float* source, int64_t feature_count, Range panels, float* out) const {
    for (int64_t p = panels.begin; p < panels.end; ++p) {
      const int64_t offset = p * kPanelWidth * feature_count;
      transpose(source + offset, kPanelWidth, feature_count, count_samples({p, p + 1}),
                out + offset, feature_count, /*pad=*/false);
    }
  }

  // Calls callback(offset of the first feature, first sample) for each vector of samples.
  template <class Callback>
  void for_each_vector(Range panels, int64_t feature_count, const Callback& callback) const {
    const int64_t end = std::min(stack_.batch_size, panels.end * kPanelWidth);
    for (int64_t sample = panels.begin * kPanelWidth; sample < end; sample += kLanes)
      callback(sample / kPanelWidth * feature_count * kPanelWidth + sample % kPanelWidth, sample);
  }

  // The product of `rows` of the weights, or of their transpose, with `panels` of samples.
  MatmulArgs make_matmul_args(size_t i, Range rows, Range panels, const float* source,
                              int64_t depth, float* out, int64_t out_rows) const {
    return {.row_count = rows.size(),
            .column_count = count_samples(panels),
            .depth = depth,
            .b = source + panels.begin * depth * kPanelWidth,
            .b_panel_stride = depth * kPanelWidth,
            .c = out + (panels.begin * out_rows + rows.begin) * kPanelWidth,
            .c_panel_stride = out_rows * kPanelWidth,
            .bf16 = uses_bf16(layers_[i])};
  }

  // Rounds the samples up to whole vectors; in a wide layer, a small remainder uses multiply_thin.
  static void multiply_samples(const DenseLayer& layer, MatmulArgs& matmul) {
    const int64_t remainder = matmul.column_count % kLanes;
    const bool is_thin = remainder > 0 && remainder <= kMaxThinColumns && !matmul.add_to_c &&
                         std::min(layer.input_size, layer.output_size) >= 2 * kPanelWidth;
    matmul.column_count = round_up(matmul.column_count - (is_thin ? remainder : 0), kLanes);
    if (matmul.column_count > 0) multiply_matrices(matmul);
    if (!is_thin) return;
    const int64_t panel = matmul.column_count / kPanelWidth;
    const int64_t lane = std::exchange(matmul.column_count, remainder) % kPanelWidth;
    matmul.b += panel * matmul.b_panel_stride + lane;
    matmul.c += panel * matmul.c_panel_stride + lane;
    if (matmul.relu_mask != nullptr) matmul.relu_mask += panel * matmul.c_panel_stride + lane;
    multiply_thin(matmul);
  }

  void compute_preactivations(size_t i, Range rows, Range panels) const {
    const DenseLayer& layer = layers_[i];
    MatmulArgs matmul =
        make_matmul_args(i, rows, panels, get_activations(offsets_[i].input), layer.input_size,
                         get_activations(offsets_[i].normalized), layer.output_size);
    matmul.a = layer.weight + rows.begin * layer.input_size;
    matmul.a_row_stride = layer.input_size;
    matmul.row_bias = layer.bias + rows.begin;
    matmul.add_to_c = i == 0 && stack_.addend != nullptr;
    matmul.relu = layer.relu && layer.gain == nullptr;
    if (!is_in_place(i)) return multiply_samples(layer, matmul);
    matmul.b = stack_.persistent_input + panels.begin * kPanelWidth * layer.input_size;
    multiply_column_major(matmul);
  }

  // One partition of the columns of input_grad = preactivation_grad * weight.
  void compute_in_place_gradient(Partition partition, float* input_grad) const {
    const DenseLayer& layer = layers_[0];
    const Range columns = partition.get_range(layer.input_size, kPanelWidth);
    multiply_row_major({.row_count = stack_.batch_size,
                        .column_count = columns.size(),
                        .depth = layer.output_size,
                        .a = get_gradients(offsets_[0].transposed),
                        .a_row_stride = layer.output_size,
                        .b = layer.weight + columns.begin,
                        .c = input_grad + columns.begin,
                        .c_row_stride = layer.input_size,
                        .c_panel_stride = kPanelWidth,
                        .bf16 = uses_bf16(layer)},
                       layer.input_size);
  }

  void compute_input_gradient(size_t i, Range rows, Range panels) const {
    const DenseLayer& layer = layers_[i];
    float* input_grad = get_gradients(offsets_[i].input_grad);
    MatmulArgs matmul =
        make_matmul_args(i, rows, panels, get_gradients(offsets_[i].preactivation_grad),
                         layer.output_size, input_grad, layer.input_size);
    matmul.a = layer.weight + rows.begin;
    matmul.a_row_stride = 1;
    matmul.a_depth_stride = layer.input_size;
    if (i > 0 && layers_[i - 1].relu)
      matmul.relu_mask = get_activations(offsets_[i].input) + (matmul.c - input_grad);
    multiply_samples(layer, matmul);
  }

  void apply_layer_norm(size_t i, Range panels) const {
    float* const x = get_activations(offsets_[i].normalized);
    float* const y = get_activations(offsets_[i].output);
    for_each_vector(panels, layers_[i].output_size, [&](int64_t offset, int64_t sample) HWY_ATTR {
      hn::Store(layer_norm_forward(kTag, layers_[i], kPanelWidth, x + offset, y + offset), kTag,
                get_activations(offsets_[i].inverse_stddev) + sample);
    });
  }

  void backpropagate_layer_norm(size_t i, Range panels) const {
    for_each_vector(panels, layers_[i].output_size, [&](int64_t offset, int64_t sample) HWY_ATTR {
      layer_norm_backward(layers_[i], get_activations(offsets_[i].normalized) + offset,
                          hn::Load(kTag, get_activations(offsets_[i].inverse_stddev) + sample),
                          get_gradients(offsets_[i].output_grad) + offset,
                          get_gradients(offsets_[i].preactivation_grad) + offset);
    });
  }

  void load_output_gradient(const float* output_grad, Range panels) const {
    const int64_t output_size = layers_.back().output_size;
    const float* y = get_activations(offsets_[layers_.size() - 1].output);
    float* grad = get_gradients(offsets_[layers_.size() - 1].output_grad);
    pack_panels(output_grad, output_size, panels, grad);
    if (!layers_.back().relu) return;
    for_each_vector(panels, output_size, [&](int64_t offset, int64_t /*sample*/) HWY_ATTR {
      for (int64_t i = offset; i < offset + output_size * kPanelWidth; i += kPanelWidth)
        hn::Store(mask_by_relu(hn::Load(kTag, grad + i), hn::Load(kTag, y + i)), kTag, grad + i);
    });
  }

  // Transposes the layer's input to [feature panel][sample][kPanelWidth].
  void transpose_input(size_t i, Range panels) const {
    const int64_t input_size = layers_[i].input_size;
    for (int64_t p = panels.begin; p < panels.end; ++p) {
      const float* input = get_activations(offsets_[i].input) + p * input_size * kPanelWidth;
      float* out = get_gradients(offsets_[i].transposed) + p * kPanelWidth * kPanelWidth;
      for (int64_t feature = 0; feature < input_size; feature += kPanelWidth) {
        transpose(input + feature * kPanelWidth, kPanelWidth,
                  std::min(kPanelWidth, input_size - feature), count_samples({p, p + 1}),
                  out + feature * padded_size_, kPanelWidth, /*pad=*/true);
      }
    }
  }

  // out[r] += the sum over the batch of x * (feature r of `array`), for r in `rows`.
  void add_batch_dot_products(const float* x, int64_t x_feature_count, const float* array,
                              int64_t feature_count, Range rows, float* out,
                              int64_t out_stride = 1) const {
    // The second vector of the last panel may be uninitialized.
    const int64_t full_panel_count = (stack_.batch_size + kLanes - 1) / kPanelWidth;
    DotProductArgs dot_args{.x = x,
                            .x_segment_stride = x_feature_count * kPanelWidth,
                            .rows = array + rows.begin * kPanelWidth,
                            .row_count = rows.size(),
                            .row_stride = kPanelWidth,
                            .row_segment_stride = feature_count * kPanelWidth,
                            .segment_count = full_panel_count,
                            .out = out + rows.begin * out_stride,
                            .out_stride = out_stride};
    if (full_panel_count > 0) add_dot_products<kPanelWidth>(dot_args);
    if (full_panel_count == panel_count_) return;
    dot_args.x += full_panel_count * dot_args.x_segment_stride;
    dot_args.rows += full_panel_count * dot_args.row_segment_stride;
    dot_args.segment_count = 1;
    add_dot_products<kLanes>(dot_args);
  }

  // Calls callback(block) for blocks of features that fit in the L1 cache for the whole batch.
  template <class Callback>
  void for_each_cache_block(Range features, const Callback& callback) const {
    const int64_t block_size = std::max<int64_t>(4, 4096 / padded_size_ / 4 * 4);
    for (int64_t begin = features.begin; begin < features.end; begin += block_size)
      callback(Range{begin, std::min(begin + block_size, features.end)});
  }

  void compute_parameter_gradients(size_t i, Partition partition, bool accumulate) const {
    const DenseLayer& layer = layers_[i];
    const int64_t input_size = layer.input_size;
    const int64_t output_size = layer.output_size;
    const Range rows = partition.get_range(output_size);
    const float* input = get_activations(offsets_[i].input);
    const float* grad = get_gradients(offsets_[i].preactivation_grad);
    const auto initialize_sums = [&](float* sums, Range range) {
      if (!accumulate) std::fill(sums + range.begin, sums + range.end, 0.0F);
    };
    if (!uses_dot_products(i)) {
      const MatmulArgs matmul{
          .row_count = rows.size(),
          .column_count = input_size,
          .depth = stack_.batch_size,
          .a = grad + rows.begin * kPanelWidth,
          .a_row_stride = kPanelWidth,
          .a_segment_stride = output_size * kPanelWidth,
          .b = is_in_place(i) ? stack_.persistent_input : get_gradients(offsets_[i].transposed),
          .b_panel_stride = padded_size_ * kPanelWidth,
          .c = layer.weight_grad + rows.begin * input_size,
          .c_row_stride = input_size,
          .c_panel_stride = kPanelWidth,
          .add_to_c = accumulate,
          .bf16 = uses_bf16(layer)};
      is_in_place(i) ? multiply_row_major(matmul, input_size) : multiply_matrices(matmul);
    } else if (input_size < output_size) {
      initialize_sums(layer.weight_grad, {rows.begin * input_size, rows.end * input_size});
      for_each_cache_block(rows, [&](Range block) HWY_ATTR {
        for (int64_t column = 0; column < input_size; ++column) {
          add_batch_dot_products(input + column * kPanelWidth, input_size, grad, output_size, block,
                                 layer.weight_grad + column, input_size);
        }
      });
    } else {
      for_each_cache_block(partition.get_range(input_size), [&](Range block) HWY_ATTR {
        for (int64_t row = 0; row < output_size; ++row) {
          float* const sums = layer.weight_grad + row * input_size;
          initialize_sums(sums, block);
          add_batch_dot_products(grad + row * kPanelWidth, output_size, input, input_size, block,
                                 sums);
        }
      });
    }

    std::array<float, kPanelWidth> ones;  // NOLINT(*-member-init)
    ones.fill(1);
    initialize_sums(layer.bias_grad, rows);
    add_batch_dot_products(ones.data(), 0, grad, output_size, rows, layer.bias_grad);
    if (layer.gain == nullptr) return;
    const float* output_grad = get_gradients(offsets_[i].output_grad);
    const float* normalized = get_activations(offsets_[i].normalized);
    initialize_sums(layer.gain_grad, rows);
    initialize_sums(layer.shift_grad, rows);
    add_batch_dot_products(ones.data(), 0, output_grad, output_size, rows, layer.shift_grad);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      Vector total = hn::Zero(kTag);
      for_each_vector({0, panel_count_}, output_size, [&](int64_t offset, int64_t) HWY_ATTR {
        const int64_t j = offset + row * kPanelWidth;
        total = hn::MulAdd(hn::Load(kTag, output_grad + j), hn::Load(kTag, normalized + j), total);
      });
      layer.gain_grad[row] += hn::ReduceSum(kTag, total);
    }
  }

  const DenseStack& stack_;
  bool in_place_;  // the first layer reads persistent_input without copying it
  std::span<const DenseLayer> layers_ = stack_.layers;
  int64_t panel_count_ = ceil_div(stack_.batch_size, kPanelWidth);
  int64_t padded_size_ = panel_count_ * kPanelWidth;  // of the batch
  int64_t multiply_add_count_ = 0;
  int64_t forward_width_ = in_place_ ? 0 : layers_[0].input_size;  // floats per sample
  int64_t backward_width_ = forward_width_;
  float* activations_ = nullptr;
  float* gradients_ = nullptr;
  // Uninitialized: zeroing the array would cost more than a small layer.
  std::array<LayerOffsets, kMaxDenseLayers> offsets_;
};

}  // namespace

int64_t get_activation_size(const DenseStack& stack) {
  return DensePasses(stack).get_activation_size();
}

void forward(const DenseStack& stack, const float* input, float* output, float* activations) {
  const int64_t input_size = stack.layers.front().input_size;
  const int64_t output_size = stack.layers.back().output_size;
  // forward_single_sample reloads all weights for each sample, so it suits only small layers.
  const auto is_small = [](const DenseLayer& layer) {
    return layer.input_size * layer.output_size < 50'000;
  };
  const bool is_thin = stack.batch_size <= kMaxThinColumns;
  if (activations == nullptr &&
      (stack.batch_size == 1 || (is_thin && std::ranges::all_of(stack.layers, is_small)))) {
    for (int64_t sample = 0; sample < stack.batch_size; ++sample) {
      const float* addend = add_offset(stack.addend, sample * stack.layers[0].output_size);
      forward_single_sample(stack, input + sample * input_size, addend,
                            output + sample * output_size);
    }
    return;
  }
  DensePasses(stack).for_each_chunk([&](auto& passes, int64_t sample, int64_t offset) HWY_ATTR {
    passes.forward(input + sample * input_size, output + sample * output_size,
                   add_offset(activations, offset));
  });
}

void backward(const DenseStack& stack, float* activations, const float* output_grad,
              float* input_grad, bool accumulate) {
  DensePasses(stack).for_each_chunk([&](auto& passes, int64_t sample, int64_t offset) HWY_ATTR {
    passes.backward(activations + offset, output_grad + sample * stack.layers.back().output_size,
                    add_offset(input_grad, sample * stack.layers[0].input_size),
                    accumulate || sample > 0);
  });
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(get_activation_size);
HWY_EXPORT(forward);
HWY_EXPORT(backward);

int64_t get_dense_activation_size(const DenseStack& stack) {
  return HWY_DYNAMIC_DISPATCH(get_activation_size)(stack);
}

void dense_forward(const DenseStack& stack, const float* input, float* output, float* activations) {
  HWY_DYNAMIC_DISPATCH(forward)(stack, input, output, activations);
}

void dense_backward(const DenseStack& stack, float* activations, const float* output_grad,
                    float* input_grad, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(backward)(stack, activations, output_grad, input_grad, accumulate);
}

}  // namespace dqn::kernels
#endif
