// In channels-last layout each row of a patch is contiguous, so all three matrix products (forward,
// weight gradient, input gradient) read the images in place, with no im2col copy.
#include "kernels/conv.h"

#include <cstring>

#include "kernels/dense_stack.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

// Maximum batch partitions for summing the weight gradient, independent of the thread count.
constexpr int64_t kMaxPartitions = 8;
constexpr int64_t kCacheCapacityFloats = 100'000;

void copy_as_float(const uint8_t* source, int64_t count, float* out) {
  const hn::Rebind<uint8_t, Tag> byte_tag;
  const hn::RebindToSigned<Tag> int_tag;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto integers = hn::PromoteTo(int_tag, hn::LoadU(byte_tag, source + i));
    hn::StoreU(hn::ConvertTo(kTag, integers), kTag, out + i);
  }
  std::copy(source + i, source + count, out + i);
}

void copy_as_float(const float* source, int64_t count, float* out) {
  std::memcpy(out, source, count * sizeof(float));
}

// Transposes [plane_count, plane_size] to [plane_size, plane_count].
template <class T>
void interleave_planes(const T* source, int64_t plane_count, int64_t plane_size, T* out) {
  const hn::ScalableTag<T> tag;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(tag));
  int64_t i = 0;
  for (; plane_count == 4 && i + kStep <= plane_size; i += kStep) {
    const auto load_plane = [&](int64_t p)
                                HWY_ATTR { return hn::LoadU(tag, source + p * plane_size + i); };
    hn::StoreInterleaved4(load_plane(0), load_plane(1), load_plane(2), load_plane(3), tag,
                          out + 4 * i);
  }
  for (int64_t p = 0; p < plane_count; ++p) {
    for (int64_t j = i; j < plane_size; ++j) out[j * plane_count + p] = source[p * plane_size + j];
  }
}

class ConvPasses {
 public:
  explicit ConvPasses(const Conv& conv) : conv_(conv) {}

  void forward(float* output) const {
    ScratchBuffer weights = pack_weights_by_patch();
    if (bf16_) weights = make_bf16_row_pairs(weights.data(), patch_size_, filter_count_);
    // A tile's rows are adjacent pixels of a wide image, or else one pixel of several samples.
    const bool is_tiled_by_pixel = out_width_ >= 2 * kTileRows || conv_.batch_size < 4;
    const int64_t group_size = is_tiled_by_pixel ? 1 : block_size_;
    const int64_t step = is_tiled_by_pixel ? 1 : kTileRows;
    const int64_t step_count = ceil_div(conv_.batch_size, step);
    thread_pool_.parallel_for_if(is_large_, step_count, [&](int64_t begin, int64_t end) HWY_ATTR {
      end = std::min(end * step, conv_.batch_size);
      for (int64_t first_sample = begin * step; first_sample < end; first_sample += group_size) {
        const int64_t count = std::min(group_size, end - first_sample);
        ScratchBuffer buffer;
        const float* input = stage_samples(first_sample, count, buffer);
        if (bf16_)
          input = (buffer = make_bf16_adjacent_pairs(input, count * sample_stride_)).data();
        MatmulArgs matmul{
            .row_count = is_tiled_by_pixel ? out_width_ : count,
            .column_count = filter_count_,
            .depth = patch_size_ / pack_factor_,
            .a_row_stride = (is_tiled_by_pixel ? pixel_stride_ : sample_stride_) / pack_factor_,
            .a_segment_length = patch_row_size_ / pack_factor_,
            .a_segment_stride = row_stride_ / pack_factor_,
            .b = weights.data(),
            .b_depth_stride = filter_count_,
            .b_panel_stride = kPanelWidth,
            .c_row_stride = is_tiled_by_pixel ? filter_count_ : output_size_,
            .c_panel_stride = kPanelWidth,
            .column_bias = conv_.bias,
            .relu = shape_.relu};
        for (int64_t pixel = 0; pixel < pixel_count_; pixel += is_tiled_by_pixel ? out_width_ : 1) {
          matmul.a = input + get_patch_offset(pixel) / pack_factor_;
          matmul.c = output + (first_sample * pixel_count_ + pixel) * filter_count_;
          multiply_unblocked(matmul);
        }
      }
    });
  }

  void backward(const ConvGradients& gradients) const {
    const auto weights = gradients.input_grad != nullptr ? pack_weights_by_row() : ScratchBuffer();
    const int64_t part_size = round_up(ceil_div(conv_.batch_size, kMaxPartitions), kTileRows);
    const int64_t part_count = ceil_div(conv_.batch_size, part_size);
    // Per partition: the weight gradient as [patch_size, output_channels], then the bias gradient.
    const int64_t weight_count = patch_size_ * filter_count_;
    const int64_t sum_size = weight_count + filter_count_;
    const ScratchBuffer sums(part_count * sum_size);
    thread_pool_.parallel_for_if(is_large_, part_count, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t part = begin; part < end; ++part) {
        float* sum = sums.data() + part * sum_size;
        std::fill_n(sum, sum_size, 0.0F);
        const int64_t end_sample = std::min(conv_.batch_size, (part + 1) * part_size);
        for (int64_t sample = part * part_size; sample < end_sample; sample += block_size_) {
          const int64_t count = std::min(block_size_, end_sample - sample);
          const auto grad = backpropagate_relu(gradients, sample, count, sum + weight_count);
          add_weight_gradient(sample, count, grad.data(), sum);
          if (float* input_grad = add_offset(gradients.input_grad, sample * input_size_))
            compute_input_gradient(weights.data(), count, grad.data(), input_grad);
        }
      }
    });
    float* total = sums.data();
    for (int64_t i = 0; i < sum_size; i += kLanes) {
      Vector sum = hn::Load(kTag, total + i);
      for (int64_t part = 1; part < part_count; ++part)
        sum += hn::Load(kTag, total + part * sum_size + i);
      hn::Store(sum, kTag, total + i);
    }
    const ScratchBuffer planar_weights(weight_count);
    copy_scaled(total, shape_.kernel_size * shape_.kernel_size, planar_weights.data());
    transpose(planar_weights.data(), filter_count_, patch_size_, filter_count_,
              gradients.weight_grad, patch_size_, /*pad=*/false);
    std::copy_n(total + weight_count, filter_count_, gradients.bias_grad);
  }

 private:
  // Offset of an output pixel's patch in a padded sample.
  int64_t get_patch_offset(int64_t pixel) const {
    return pixel / out_width_ * shape_.stride * row_stride_ + pixel % out_width_ * pixel_stride_;
  }

  // Permutes [group_count][group_size][outputs] to [group_size][group_count][outputs] and applies
  // input_scale. Conv2d orders a patch by channel first; the matrix products order it by pixel.
  void copy_scaled(const float* source, int64_t group_count, float* out) const {
    const int64_t filter_count = filter_count_;  // a local copy, which stores cannot alias
    const int64_t group_size = patch_size_ / group_count;
    const Vector scale = splat(conv_.input_scale);
    for (int64_t group = 0; group < group_count; ++group) {
      for (int64_t member = 0; member < group_size; ++member, source += filter_count) {
        float* const row = out + (member * group_count + group) * filter_count;
        for (int64_t filter = 0; filter < filter_count; filter += kLanes)
          hn::Store(hn::Load(kTag, source + filter) * scale, kTag, row + filter);
      }
    }
  }

  // Returns [patch_size][output_channels].
  ScratchBuffer pack_weights_by_patch() const {
    ScratchBuffer weights(patch_size_ * filter_count_);
    const ScratchBuffer planar_weights(patch_size_ * filter_count_);
    transpose(conv_.weight, patch_size_, filter_count_, patch_size_, planar_weights.data(),
              filter_count_, /*pad=*/false);
    copy_scaled(planar_weights.data(), shape_.input_channels, weights.data());
    return weights;
  }

  static ScratchBuffer make_bf16_row_pairs([[maybe_unused]] const float* source, int64_t row_count,
                                           int64_t column_count) {
    ScratchBuffer pairs(ceil_div(row_count, 2) * column_count + kLanes);
#if HWY_NATIVE_DOT_BF16
    pack_rows_bf16(source, column_count, row_count, column_count, pairs.data(), column_count);
#endif
    return pairs;
  }

  static ScratchBuffer make_bf16_adjacent_pairs([[maybe_unused]] const float* source,
                                                int64_t count) {
    ScratchBuffer pairs(round_up(count, kPanelWidth) / 2);
#if HWY_NATIVE_DOT_BF16
    for (int64_t i = 0; i < count; i += kPanelWidth)
      hn::Store(pack_adjacent_bf16(source + i, count - i), kTag, pairs.data() + i / 2);
#endif
    return pairs;
  }

  void multiply_unblocked(MatmulArgs& matmul) const {
    for_each_panel(matmul, [&]() HWY_ATTR {
      bf16_ ? multiply_panel<HWY_NATIVE_DOT_BF16 != 0>(matmul) : multiply_panel<false>(matmul);
    });
  }

  // Returns `count` samples as padded channels-last floats: the input itself or a copy in `buffer`.
  const float* stage_samples(int64_t first_sample, int64_t count, ScratchBuffer& buffer) const {
    if (conv_.float_input != nullptr && !conv_.is_planar && shape_.padding == 0)
      return conv_.float_input + first_sample * sample_stride_;
    buffer = ScratchBuffer(count * sample_stride_);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = (first_sample + i) * input_size_;
      float* out = buffer.data() + i * sample_stride_;
      conv_.byte_input != nullptr ? stage_sample(conv_.byte_input + offset, out)
                                  : stage_sample(conv_.float_input + offset, out);
    }
    return buffer.data();
  }

  template <class T>
  void stage_sample(const T* source, float* out) const {
    const ScratchBuffer interleaved(conv_.is_planar ? input_size_ : 0);
    if (conv_.is_planar) {
      auto* const copy = reinterpret_cast<T*>(interleaved.data());
      interleave_planes(source, shape_.input_channels, shape_.height * shape_.width, copy);
      source = copy;
    }
    if (shape_.padding == 0) return copy_as_float(source, sample_stride_, out);
    std::fill_n(out, sample_stride_, 0.0F);
    for_each_image_row([&](int64_t unpadded_offset, int64_t padded_offset, int64_t size) HWY_ATTR {
      copy_as_float(source + unpadded_offset, size, out + padded_offset);
    });
  }

  // Calls callback(unpadded offset, padded offset, size) for each row of pixels of a sample.
  template <class Callback>
  void for_each_image_row(const Callback& callback) const {
    const int64_t size = shape_.width * shape_.input_channels;
    const int64_t margin = shape_.padding * (row_stride_ + shape_.input_channels);
    for (int64_t y = 0; y < shape_.height; ++y) callback(y * size, margin + y * row_stride_, size);
  }

  // Returns the gradient before the ReLU, and adds it to `bias_sum`.
  ScratchBuffer backpropagate_relu(const ConvGradients& gradients, int64_t first_sample,
                                   int64_t count, float* bias_sum) const {
    const int64_t size = output_size_;
    ScratchBuffer grad(count * size);
    for (int64_t sample = 0; sample < count; ++sample) {
      const float* source = gradients.output_grad + (first_sample + sample) * size;
      const float* output = gradients.output + (first_sample + sample) * size;
      float* out = grad.data() + sample * size;
      for (int64_t filter = 0; filter < filter_count_; filter += kLanes) {
        Vector sum = hn::Load(kTag, bias_sum + filter);
        for (int64_t offset = filter; offset < size; offset += filter_count_) {
          Vector value = hn::LoadU(kTag, source + offset);
          if (shape_.relu) value = mask_by_relu(value, hn::LoadU(kTag, output + offset));
          hn::Store(value, kTag, out + offset);
          sum += value;
        }
        hn::Store(sum, kTag, bias_sum + filter);
      }
    }
    return grad;
  }

  // One matrix product over the pixels of each sample, or in bf16 of each pair of samples.
  void add_weight_gradient(int64_t begin, int64_t count, const float* grad, float* sum) const {
    for (int64_t sample = 0; sample < count; sample += pack_factor_) {
      const int64_t sample_count = std::min(pack_factor_, count - sample);
      ScratchBuffer buffer;
      ScratchBuffer packed_grad;
      const float* input = stage_samples(begin + sample, sample_count, buffer);
      MatmulArgs matmul{.row_count = patch_row_size_,
                        .column_count = filter_count_,
                        .depth = pixel_count_,
                        .a_row_stride = 1,
                        .a_depth_stride = pixel_stride_,
                        .a_segment_length = out_width_,
                        .a_segment_stride = shape_.stride * row_stride_,
                        .b = grad + sample * output_size_,
                        .b_depth_stride = filter_count_,
                        .b_panel_stride = kPanelWidth,
                        .c_row_stride = filter_count_,
                        .c_panel_stride = kPanelWidth,
                        .add_to_c = true};
      if (bf16_) {
        input = (buffer = make_bf16_row_pairs(input, sample_count, sample_stride_)).data();
        matmul.b = (packed_grad = make_bf16_row_pairs(matmul.b, sample_count, output_size_)).data();
      }
      for (int64_t row = 0; row < shape_.kernel_size; ++row) {
        matmul.a = input + row * row_stride_;
        matmul.c = sum + row * patch_row_size_ * filter_count_;
        multiply_unblocked(matmul);
      }
    }
  }

  // Returns [patch row][panel][output channel][kPanelWidth].
  ScratchBuffer pack_weights_by_row() const {
    const int64_t panel_count = ceil_div(patch_row_size_, kPanelWidth);
    const int64_t row_count = shape_.kernel_size * panel_count * filter_count_;
    ScratchBuffer weights(row_count * kPanelWidth);
    std::fill_n(weights.data(), row_count * kPanelWidth, 0.0F);
    const ScratchBuffer patch_weights = pack_weights_by_patch();
    float* out = weights.data();
    for (int64_t row = 0; row < shape_.kernel_size; ++row) {
      for (int64_t i = 0; i < patch_row_size_; i += kPanelWidth) {
        transpose(patch_weights.data() + (row * patch_row_size_ + i) * filter_count_, filter_count_,
                  std::min(kPanelWidth, patch_row_size_ - i), filter_count_, out, kPanelWidth,
                  /*pad=*/true);
        out += filter_count_ * kPanelWidth;
      }
    }
    return bf16_ ? make_bf16_row_pairs(weights.data(), row_count, kPanelWidth) : std::move(weights);
  }

  // Each output pixel adds to its patch. A tile's rows are distinct samples, so none overlap.
  void compute_input_gradient(const float* weights, int64_t count, const float* grad,
                              float* input_grad) const {
    const ScratchBuffer padded_grad(shape_.padding > 0 ? count * sample_stride_ : 0);
    float* out = shape_.padding > 0 ? padded_grad.data() : input_grad;
    std::fill_n(out, count * sample_stride_, 0.0F);
    const auto pairs =
        bf16_ ? make_bf16_adjacent_pairs(grad, count * output_size_) : ScratchBuffer();
    const int64_t depth = filter_count_ / pack_factor_;
    MatmulArgs matmul{.row_count = count,
                      .column_count = patch_row_size_,
                      .depth = depth,
                      .a_row_stride = pixel_count_ * depth,
                      .b_panel_stride = depth * kPanelWidth,
                      .c_row_stride = sample_stride_,
                      .c_panel_stride = kPanelWidth,
                      .add_to_c = true};
    for (int64_t row = 0; row < shape_.kernel_size; ++row) {
      matmul.b = weights + row * round_up(patch_row_size_, kPanelWidth) * depth;
      for (int64_t pixel = 0; pixel < pixel_count_; ++pixel) {
        matmul.a = (bf16_ ? pairs.data() : grad) + pixel * depth;
        matmul.c = out + get_patch_offset(pixel) + row * row_stride_;
        multiply_unblocked(matmul);
      }
    }
    for (int64_t i = 0; shape_.padding > 0 && i < count; ++i) {
      for_each_image_row([&](int64_t unpadded_offset, int64_t offset, int64_t size) HWY_ATTR {
        copy_as_float(out + i * sample_stride_ + offset, size,
                      input_grad + i * input_size_ + unpadded_offset);
      });
    }
  }

  const Conv& conv_;
  ThreadPool& thread_pool_ = *conv_.thread_pool;
  ConvShape shape_ = conv_.shape;
  int64_t filter_count_ = shape_.output_channels;
  int64_t out_width_ = shape_.out_width();
  int64_t pixel_count_ = shape_.out_height() * out_width_;
  // In floats. The sizes are of one sample or patch, and the strides include the padding.
  int64_t input_size_ = shape_.height * shape_.width * shape_.input_channels;
  int64_t output_size_ = pixel_count_ * filter_count_;
  int64_t patch_size_ = shape_.patch_size();
  int64_t patch_row_size_ = shape_.kernel_size * shape_.input_channels;
  int64_t pixel_stride_ = shape_.stride * shape_.input_channels;  // between adjacent patches
  int64_t row_stride_ = (shape_.width + 2 * shape_.padding) * shape_.input_channels;
  int64_t sample_stride_ = (shape_.height + 2 * shape_.padding) * row_stride_;
  // The number of samples that are processed together, so that they stay in cache.
  int64_t block_size_ =
      kTileRows * std::clamp<int64_t>(kCacheCapacityFloats / sample_stride_ / kTileRows, 1, 4);
  bool is_large_ = conv_.batch_size * output_size_ * patch_size_ >= kMinParallelWork;
  // A bf16 pair must not span two pixels.
  bool bf16_ = HWY_NATIVE_DOT_BF16 && conv_.bf16 && shape_.input_channels % 2 == 0 &&
               patch_size_ >= 2 * kPanelWidth;
  int64_t pack_factor_ = bf16_ ? 2 : 1;  // operands per float
};

}  // namespace

void convolve_forward(const Conv& conv, float* output) {
  ConvPasses(conv).forward(output);
}

void convolve_backward(const Conv& conv, const ConvGradients& gradients) {
  ConvPasses(conv).backward(gradients);
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(convolve_forward);
HWY_EXPORT(convolve_backward);

void conv_forward(const Conv& conv, float* output) {
  HWY_DYNAMIC_DISPATCH(convolve_forward)(conv, output);
}

void conv_backward(const Conv& conv, const ConvGradients& gradients) {
  HWY_DYNAMIC_DISPATCH(convolve_backward)(conv, gradients);
}

}  // namespace dqn::kernels
#endif
