// The vector type and helpers shared by all kernels. Included once per Highway target.
#if defined(DQN_KERNELS_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DQN_KERNELS_VECTOR_INL_H
#undef DQN_KERNELS_VECTOR_INL_H
#else
#define DQN_KERNELS_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

// An array of vectors stays in registers only if every loop over it is unrolled.
#define DQN_UNROLL HWY_UNROLL(16)

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
using Bf16Tag = hn::Repartition<hwy::bfloat16_t, Tag>;
constexpr Tag kTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);

constexpr int64_t ceil_div(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// Pointer arithmetic on an optional array: null stays null.
template <class T>
constexpr T* add_offset(T* array, int64_t offset) {
  return array != nullptr ? array + offset : nullptr;
}

// Loads min(count, lane count) floats and zeroes the other lanes.
template <class D>
HWY_INLINE hn::Vec<D> load(D tag, const float* source, int64_t count) {
  constexpr auto kMaxLanes = static_cast<int64_t>(hn::MaxLanes(D()));
  return count >= kMaxLanes ? hn::LoadU(tag, source) : hn::LoadN(tag, source, count);
}

template <class D>
HWY_INLINE void store(D tag, hn::Vec<D> values, float* destination, int64_t count) {
  constexpr auto kMaxLanes = static_cast<int64_t>(hn::MaxLanes(D()));
  count >= kMaxLanes ? hn::StoreU(values, tag, destination)
                     : hn::StoreN(values, tag, destination, count);
}

HWY_INLINE Vector load(const float* source, int64_t count) {
  return load(kTag, source, count);
}

HWY_INLINE void store(Vector values, float* destination, int64_t count) {
  store(kTag, values, destination, count);
}

HWY_INLINE Vector splat(float value) {
  return hn::Set(kTag, value);
}

template <class V>
HWY_INLINE V relu(V values) {
  return hn::Max(hn::Zero(hn::DFromV<V>()), values);  // this argument order propagates NaN on x86
}

// `gradient` where the ReLU's `output` is positive, else 0.
HWY_INLINE Vector mask_by_relu(Vector gradient, Vector output) {
  return hn::IfThenElseZero(output > hn::Zero(kTag), gradient);
}

// sum + a * b. With kBf16, each lane holds two bf16 values, and both products are added.
template <bool kBf16>
HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
  if constexpr (kBf16) {
    Vector odd_sum = hn::Zero(kTag);
    sum = hn::ReorderWidenMulAccumulate(kTag, hn::BitCast(Bf16Tag(), a), hn::BitCast(Bf16Tag(), b),
                                        sum, odd_sum);
    return hn::RearrangeToOddPlusEven(sum, odd_sum);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
