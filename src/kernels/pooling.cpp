#include "kernels/pooling.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pooling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Tag> kIndexTag;
constexpr hn::Rebind<uint8_t, Tag> kByteTag;

// Calls callback(output_offset, for_each_input) for each output vector of `sample`.
// for_each_input(visit) calls visit(input_offset, index in the window) for each of its inputs.
template <class Callback>
HWY_INLINE void for_each_output(const Pooling& pooling, int64_t sample, const Callback& callback) {
  const Pooling args = pooling;  // a local copy, which stores cannot alias
  int64_t output_offset = sample * args.out_height() * args.out_width() * args.channel_count;
  for (int64_t y = 0; y < args.height; y += 2) {
    for (int64_t x = 0; x < args.width; x += 2) {
      const int64_t center = ((sample * args.height + y) * args.width + x) * args.channel_count;
      for (int64_t c = 0; c < args.channel_count; c += kLanes, output_offset += kLanes) {
        callback(output_offset, [&](const auto& visit) HWY_ATTR {
          DQN_UNROLL
          for (int index = 0; index < 9; ++index) {
            const int64_t dy = index / 3 - 1;
            const int64_t dx = index % 3 - 1;
            if (y + dy < 0 || y + dy == args.height || x + dx < 0 || x + dx == args.width) continue;
            visit(center + (dy * args.width + dx) * args.channel_count + c,
                  hn::Set(kIndexTag, index));
          }
        });
      }
    }
  }
}

}  // namespace

void compute_max_pool(const Pooling& pooling, const float* input, float* output,
                      uint8_t* argmax_indices) {
  const auto find_window_max = [=](int64_t output_offset, const auto& for_each_input) HWY_ATTR {
    Vector max_value = splat(-std::numeric_limits<float>::infinity());
    auto argmax = hn::Set(kIndexTag, 4);
    for_each_input([&](int64_t input_offset, auto index) HWY_ATTR {
      const Vector value = hn::LoadU(kTag, input + input_offset);
      const auto is_greater = hn::Or(value > max_value, hn::IsNaN(value));
      max_value = hn::IfThenElse(is_greater, value, max_value);
      argmax = hn::IfThenElse(hn::RebindMask(kIndexTag, is_greater), index, argmax);
    });
    hn::StoreU(max_value, kTag, output + output_offset);
    if (argmax_indices != nullptr)
      hn::StoreU(hn::DemoteTo(kByteTag, argmax), kByteTag, argmax_indices + output_offset);
  };
  pooling.thread_pool->parallel_for(pooling.batch_size, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t sample = begin; sample < end; ++sample)
      for_each_output(pooling, sample, find_window_max);
  });
}

void compute_max_pool_gradient(const Pooling& pooling, const uint8_t* argmax_indices,
                               const float* output_grad, float* input_grad) {
  const auto scatter_gradient = [=](int64_t output_offset, const auto& for_each_input) HWY_ATTR {
    const auto argmax =
        hn::PromoteTo(kIndexTag, hn::LoadU(kByteTag, argmax_indices + output_offset));
    const Vector grad = hn::LoadU(kTag, output_grad + output_offset);
    for_each_input([&](int64_t input_offset, auto index) HWY_ATTR {
      const Vector term = hn::IfThenElseZero(hn::RebindMask(kTag, argmax == index), grad);
      float* const sum = input_grad + input_offset;
      hn::StoreU(hn::LoadU(kTag, sum) + term, kTag, sum);
    });
  };
  const int64_t sample_size = pooling.height * pooling.width * pooling.channel_count;
  pooling.thread_pool->parallel_for(pooling.batch_size, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t sample = begin; sample < end; ++sample) {
      std::fill_n(input_grad + sample * sample_size, sample_size, 0.0F);
      for_each_output(pooling, sample, scatter_gradient);
    }
  });
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(compute_max_pool);
HWY_EXPORT(compute_max_pool_gradient);

void pool_forward(const Pooling& pooling, const float* input, float* output,
                  uint8_t* argmax_indices) {
  HWY_DYNAMIC_DISPATCH(compute_max_pool)(pooling, input, output, argmax_indices);
}

void pool_backward(const Pooling& pooling, const uint8_t* argmax_indices, const float* output_grad,
                   float* input_grad) {
  HWY_DYNAMIC_DISPATCH(compute_max_pool_gradient)(pooling, argmax_indices, output_grad, input_grad);
}

}  // namespace dqn::kernels
#endif
