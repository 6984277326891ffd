// One sample's forward pass, with features across the lanes. Included once per Highway target.
#if defined(DQN_KERNELS_SINGLE_SAMPLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DQN_KERNELS_SINGLE_SAMPLE_INL_H
#undef DQN_KERNELS_SINGLE_SAMPLE_INL_H
#else
#define DQN_KERNELS_SINGLE_SAMPLE_INL_H
#endif

#include <utility>

#include "kernels/layer_norm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {

inline void forward_single_sample(const DenseStack& stack, const float* x, const float* addend,
                                  float* output) {
  ThreadPool& thread_pool = *stack.thread_pool;
  int64_t max_width = 0;
  for (const DenseLayer& layer : stack.layers) max_width = std::max(max_width, layer.output_size);
  max_width = round_up(max_width, kLanes);
  const ScratchBuffer scratch(2 * max_width);
  float* y = scratch.data();
  float* next_buffer = y + max_width;
  for (const DenseLayer& layer : stack.layers) {
    const int64_t output_size = layer.output_size;
    for (int64_t i = 0; i < output_size; i += kLanes) {
      const Vector bias = load(layer.bias + i, output_size - i);
      hn::Store(addend != nullptr ? bias + load(addend + i, output_size - i) : bias, kTag, y + i);
    }
    addend = nullptr;
    // This pass is memory-bound (one use per weight), so the parallel threshold is lower.
    const bool is_large = layer.input_size * output_size >= kMinParallelWork / 16;
    thread_pool.parallel_for_if(is_large, output_size, [&](int64_t begin, int64_t end) HWY_ATTR {
      add_dot_products({.x = x,
                        .rows = layer.weight + begin * layer.input_size,
                        .row_count = end - begin,
                        .row_stride = layer.input_size,
                        .length = layer.input_size,
                        .out = y + begin});
    });
    if (layer.gain != nullptr) {
      layer_norm_forward(hn::CappedTag<float, 1>(), layer, 1, y, y);
    } else if (layer.relu) {
      for (int64_t i = 0; i < output_size; i += kLanes)
        hn::Store(relu(hn::Load(kTag, y + i)), kTag, y + i);
    }
    x = y;
    std::swap(y, next_buffer);
  }
  std::copy_n(x, stack.layers.back().output_size, output);
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
