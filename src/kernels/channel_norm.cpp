#include "kernels/channel_norm.h"

#include "kernels/dense_stack.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/channel_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

// Parameter gradients are summed in this many partitions, independent of the thread count.
constexpr int64_t kPartitionCount = 8;
// Pixels per stage; grouping hides the latency of each pixel's lane reductions and square root.
constexpr int64_t kPixelGroupSize = 32;

// Calls callback(partition, first pixel, count, channel_count) for each pixel group. A
// channel_count of 16 is passed as a compile-time constant, which eliminates the channel loops.
template <class Callback>
HWY_INLINE void for_each_group(const ChannelNorm& norm, const Callback& callback) {
  const int64_t partition_size =
      kPixelGroupSize * ceil_div(norm.pixel_count, kPixelGroupSize * kPartitionCount);
  const bool is_large = norm.pixel_count * norm.channel_count >= kMinParallelWork / 16;
  ThreadPool& thread_pool = *norm.thread_pool;
  thread_pool.parallel_for_if(is_large, kPartitionCount, [&](int64_t begin, int64_t end) HWY_ATTR {
    const int64_t end_pixel = std::min(end * partition_size, norm.pixel_count);
    for (int64_t pixel = begin * partition_size; pixel < end_pixel; pixel += kPixelGroupSize) {
      const int64_t count = std::min(kPixelGroupSize, end_pixel - pixel);
      norm.channel_count == 16
          ? callback(pixel / partition_size, pixel, count, std::integral_constant<int64_t, 16>())
          : callback(pixel / partition_size, pixel, count, norm.channel_count);
    }
  });
}

// The sum of get_term(i, channel) over the channels of pixel `i`.
template <class Term>
HWY_INLINE float sum_channels(int64_t channel_count, int64_t i, const Term& get_term) {
  Vector sum = get_term(i, 0);
  for (int64_t c = kLanes; c < channel_count; c += kLanes) sum += get_term(i, c);
  return hn::ReduceSum(kTag, sum);
}

}  // namespace

void normalize_channels(const ChannelNorm& norm, float* output, float* moments) {
  for_each_group(norm, [&](int64_t, int64_t pixel, int64_t count, auto channel_count) HWY_ATTR {
    const ChannelNorm args = norm;  // a local copy, which stores cannot alias
    const float inverse_count = 1 / static_cast<float>(channel_count);
    const auto load_input = [&](int64_t i, int64_t c) HWY_ATTR {
      return hn::LoadU(kTag, args.input + (pixel + i) * channel_count + c);
    };
    float* const mean = moments + pixel;
    float* const inverse_stddev = moments + args.pixel_count + pixel;
    for (int64_t i = 0; i < count; ++i)
      mean[i] = inverse_count * sum_channels(channel_count, i, load_input);
    const auto load_squared_deviation = [&](int64_t i, int64_t c) HWY_ATTR {
      const Vector centered = load_input(i, c) - splat(mean[i]);
      return centered * centered;
    };
    for (int64_t i = 0; i < count; ++i)
      inverse_stddev[i] = sum_channels(channel_count, i, load_squared_deviation);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vector variance = hn::MulAdd(load(inverse_stddev + i, count - i), splat(inverse_count),
                                         splat(kLayerNormEpsilon));
      store(splat(1) / hn::Sqrt(variance), inverse_stddev + i, count - i);
    }
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t c = 0; c < channel_count; c += kLanes) {
        const Vector normalized = (load_input(i, c) - splat(mean[i])) * splat(inverse_stddev[i]);
        hn::StoreU(relu(hn::MulAdd(normalized, hn::LoadU(kTag, args.gain + c),
                                   hn::LoadU(kTag, args.shift + c))),
                   kTag, output + (pixel + i) * channel_count + c);
      }
    }
  });
}

void normalize_channels_backward(const ChannelNorm& norm, const ChannelNormGradients& gradients) {
  const int64_t sum_size = 2 * norm.channel_count;
  const ScratchBuffer sums(kPartitionCount * sum_size);
  std::fill_n(sums.data(), kPartitionCount * sum_size, 0.0F);
  for_each_group(
      norm, [&](int64_t partition, int64_t pixel, int64_t count, auto channel_count) HWY_ATTR {
        const ChannelNorm args = norm;
        const float* const mean = gradients.moments + pixel;
        const float* const inverse_stddev = gradients.moments + args.pixel_count + pixel;
        const float* const output_grad = gradients.output_grad + pixel * channel_count;
        float* const input_grad = gradients.input_grad + pixel * channel_count;
        const auto load_normalized = [&](int64_t i, int64_t c) HWY_ATTR {
          const Vector input = hn::LoadU(kTag, args.input + (pixel + i) * channel_count + c);
          return (input - splat(mean[i])) * splat(inverse_stddev[i]);
        };
        // `input_grad` temporarily holds the gradient of the normalized values.
        for (int64_t c = 0; c < channel_count; c += kLanes) {
          const Vector gain = hn::LoadU(kTag, args.gain + c);
          const Vector shift = hn::LoadU(kTag, args.shift + c);
          float* const sum = sums.data() + partition * sum_size + c;
          Vector gain_sum = hn::Load(kTag, sum);
          Vector shift_sum = hn::Load(kTag, sum + channel_count);
          for (int64_t i = 0; i < count; ++i) {
            const Vector x = load_normalized(i, c);
            const Vector grad = mask_by_relu(hn::LoadU(kTag, output_grad + i * channel_count + c),
                                             hn::MulAdd(x, gain, shift));
            gain_sum = hn::MulAdd(grad, x, gain_sum);
            shift_sum += grad;
            hn::StoreU(grad * gain, kTag, input_grad + i * channel_count + c);
          }
          hn::Store(gain_sum, kTag, sum);
          hn::Store(shift_sum, kTag, sum + channel_count);
        }
        const auto load_dx = [&](int64_t i, int64_t c) HWY_ATTR {
          return hn::LoadU(kTag, input_grad + i * channel_count + c);
        };
        const auto load_product = [&](int64_t i, int64_t c)
                                      HWY_ATTR { return load_dx(i, c) * load_normalized(i, c); };
        const float inverse_count = 1 / static_cast<float>(channel_count);
        float mean_grad[kPixelGroupSize];
        float projection[kPixelGroupSize];
        for (int64_t i = 0; i < count; ++i) {
          mean_grad[i] = inverse_count * sum_channels(channel_count, i, load_dx);
          projection[i] = inverse_count * sum_channels(channel_count, i, load_product);
        }
        for (int64_t i = 0; i < count; ++i) {
          for (int64_t c = 0; c < channel_count; c += kLanes) {
            const Vector grad = hn::NegMulAdd(load_normalized(i, c), splat(projection[i]),
                                              load_dx(i, c) - splat(mean_grad[i]));
            hn::StoreU(grad * splat(inverse_stddev[i]), kTag, input_grad + i * channel_count + c);
          }
        }
      });
  float* const total = sums.data();
  for (int64_t partition = 1; partition < kPartitionCount; ++partition) {
    for (int64_t i = 0; i < sum_size; ++i) total[i] += total[partition * sum_size + i];
  }
  std::copy_n(total, norm.channel_count, gradients.gain_grad);
  std::copy_n(total + norm.channel_count, norm.channel_count, gradients.shift_grad);
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(normalize_channels);
HWY_EXPORT(normalize_channels_backward);

void channel_norm_forward(const ChannelNorm& norm, float* output, float* moments) {
  HWY_DYNAMIC_DISPATCH(normalize_channels)(norm, output, moments);
}

void channel_norm_backward(const ChannelNorm& norm, const ChannelNormGradients& gradients) {
  HWY_DYNAMIC_DISPATCH(normalize_channels_backward)(norm, gradients);
}

}  // namespace dqn::kernels
#endif
