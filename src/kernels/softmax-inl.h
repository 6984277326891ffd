// Reductions and softmax of one row. Included once per Highway target.
#if defined(DQN_KERNELS_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DQN_KERNELS_SOFTMAX_INL_H
#undef DQN_KERNELS_SOFTMAX_INL_H
#else
#define DQN_KERNELS_SOFTMAX_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <limits>
#include <numbers>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {

constexpr float kNegativeInfinity = -std::numeric_limits<float>::infinity();

HWY_INLINE Vector load_padded(const float* source, int64_t count) {
  return count >= kLanes ? hn::LoadU(kTag, source)
                         : hn::LoadNOr(splat(kNegativeInfinity), kTag, source, count);
}

HWY_INLINE float find_max(const float* values, int64_t count) {
  Vector max_value = splat(kNegativeInfinity);
  for (int64_t i = 0; i < count; i += kLanes)
    max_value = hn::Max(max_value, load_padded(values + i, count - i));
  return hn::ReduceMax(kTag, max_value);
}

HWY_INLINE float sum_row(const float* values, int64_t count) {
  Vector sums = hn::Zero(kTag);
  for (int64_t i = 0; i < count; i += kLanes) sums += load(values + i, count - i);
  return hn::ReduceSum(kTag, sums);
}

// Smaller powers of e are negligible in a softmax, and would cause denormals downstream.
constexpr float kMinExponent = -40;

// e^x for x <= 0, and 0 for x < kMinExponent.
HWY_INLINE Vector exp_nonpositive(Vector x) {
  const auto is_negligible = x < splat(kMinExponent);
  return hn::IfThenZeroElse(is_negligible, hn::Exp(kTag, hn::IfThenZeroElse(is_negligible, x)));
}

// e^max(x, kMinExponent) for x <= 0, in half the operations of exp_nonpositive. Its relative error
// is about 3e-7 + 1e-7 |x|, which suffices for the terms of a softmax.
HWY_INLINE Vector exp_clamped(Vector x) {
  // e^x = 2^n 2^f, with an integer n and |f| <= 1/2. Adding kRoundingOffset rounds to an integer,
  // and leaves the biased exponent of 2^n in the low bits.
  constexpr float kRoundingOffset = 0x1.8p23F + 127;
  const Vector log2_e = splat(std::numbers::log2e_v<float>);
  x = hn::Max(splat(kMinExponent), x);  // this argument order propagates NaN on x86
  const Vector rounded = hn::MulAdd(x, log2_e, splat(kRoundingOffset));
  const Vector fraction = hn::MulAdd(x, log2_e, splat(kRoundingOffset) - rounded);
  // The Taylor series of 2^f, whose coefficients are ln(2)^k / k!, from k = 6 down.
  constexpr float kCoefficients[] = {
      1.5403530e-4F, 1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F, 2.4022651e-1F, 6.9314718e-1F, 1};
  Vector series = splat(kCoefficients[0]);
  DQN_UNROLL
  for (int k = 1; k < 7; ++k) series = hn::MulAdd(series, fraction, splat(kCoefficients[k]));
  const hn::RebindToUnsigned<Tag> bits_tag;
  return series * hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(bits_tag, rounded)));
}

// The log of the softmax denominator is max_logit + log(sum).
struct SoftmaxNormalizer {
  float max_logit;
  float sum;
};

HWY_INLINE SoftmaxNormalizer softmax_row(const float* logits, int64_t count, float* out) {
  const float max_value = find_max(logits, count);
  Vector sums = hn::Zero(kTag);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector term = exp_nonpositive(load_padded(logits + i, count - i) - splat(max_value));
    store(term, out + i, count - i);
    sums += term;
  }
  const float sum = hn::ReduceSum(kTag, sums);
  for (int64_t i = 0; i < count; i += kLanes)
    store(load(out + i, count - i) * splat(1 / sum), out + i, count - i);
  return {max_value, sum};
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
