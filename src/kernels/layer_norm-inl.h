// LayerNorm with one sample per lane, so no sum crosses lanes. Included once per Highway target.
#if defined(DQN_KERNELS_LAYER_NORM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DQN_KERNELS_LAYER_NORM_INL_H
#undef DQN_KERNELS_LAYER_NORM_INL_H
#else
#define DQN_KERNELS_LAYER_NORM_INL_H
#endif

#include "kernels/dense_stack.h"
#include "kernels/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {

// The mean of get_term(i) over the features. Four accumulators hide the latency of addition.
template <class D, class Term>
HWY_INLINE hn::Vec<D> compute_feature_mean(D tag, int64_t feature_count, const Term& get_term) {
  hn::Vec<D> sums[4] = {hn::Zero(tag), hn::Zero(tag), hn::Zero(tag), hn::Zero(tag)};
  int64_t i = 0;
  for (; i + 4 <= feature_count; i += 4) {
    DQN_UNROLL
    for (int chain = 0; chain < 4; ++chain) sums[chain] += get_term(i + chain);
  }
  for (; i < feature_count; ++i) sums[0] += get_term(i);
  return (sums[0] + sums[1] + (sums[2] + sums[3])) *
         hn::Set(tag, 1 / static_cast<float>(feature_count));
}

// Normalizes the pre-activations `x`, one feature every `stride` floats, in place. Writes the
// activations to `y`, which may alias `x`. Returns 1 / stddev. No sum crosses lanes.
template <class D>
HWY_INLINE hn::Vec<D> layer_norm_forward(D tag, const DenseLayer& layer, int64_t stride, float* x,
                                         float* y) {
  const auto load_feature = [=](int64_t i) HWY_ATTR { return hn::LoadU(tag, x + i * stride); };
  const auto mean = compute_feature_mean(tag, layer.output_size, load_feature);
  const auto variance = compute_feature_mean(tag, layer.output_size, [&](int64_t i) HWY_ATTR {
    return (load_feature(i) - mean) * (load_feature(i) - mean);
  });
  const auto inverse_stddev =
      hn::Set(tag, 1.0F) / hn::Sqrt(variance + hn::Set(tag, kLayerNormEpsilon));
  const DenseLayer args = layer;  // a local copy, which stores cannot alias
  for (int64_t i = 0; i < args.output_size; ++i) {
    const auto normalized = (load_feature(i) - mean) * inverse_stddev;
    hn::StoreU(normalized, tag, x + i * stride);
    const auto out =
        hn::MulAdd(normalized, hn::Set(tag, args.gain[i]), hn::Set(tag, args.shift[i]));
    hn::StoreU(args.relu ? relu(out) : out, tag, y + i * stride);
  }
  return inverse_stddev;
}

// From `output_grad`, taken before the ReLU, computes `input_grad` of the pre-activations.
HWY_INLINE void layer_norm_backward(const DenseLayer& layer, const float* normalized,
                                    Vector inverse_stddev, const float* output_grad,
                                    float* input_grad) {
  const float* gain = layer.gain;
  const int64_t feature_count = layer.output_size;
  const auto load_x = [=](int64_t i)
                          HWY_ATTR { return hn::Load(kTag, normalized + i * kPanelWidth); };
  const auto load_dx = [=](int64_t i) HWY_ATTR {
    return hn::Load(kTag, output_grad + i * kPanelWidth) * splat(gain[i]);
  };
  const Vector mean = compute_feature_mean(kTag, feature_count, load_dx);
  const Vector projection = compute_feature_mean(
      kTag, feature_count, [&](int64_t i) HWY_ATTR { return load_dx(i) * load_x(i); });
  for (int64_t i = 0; i < feature_count; ++i) {
    hn::Store(hn::NegMulAdd(load_x(i), projection, load_dx(i) - mean) * inverse_stddev, kTag,
              input_grad + i * kPanelWidth);
  }
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
