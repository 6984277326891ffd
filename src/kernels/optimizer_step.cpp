#include "kernels/optimizer_step.h"

#include <cmath>
#include <numeric>

#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizer_step.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kChunkSize = 512;
constexpr int64_t kMinParallelChunks = 16;

float sum_squares(const float* values, int64_t count) {
  Vector sums[4] = {hn::Zero(kTag), hn::Zero(kTag), hn::Zero(kTag), hn::Zero(kTag)};
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    DQN_UNROLL
    for (int chain = 0; chain < 4; ++chain) {
      const Vector value = hn::LoadU(kTag, values + i + chain * kLanes);
      sums[chain] = hn::MulAdd(value, value, sums[chain]);
    }
  }
  for (; i < count; i += kLanes) {
    const Vector value = load(values + i, count - i);
    sums[0] = hn::MulAdd(value, value, sums[0]);
  }
  return hn::ReduceSum(kTag, sums[0] + sums[1] + (sums[2] + sums[3]));
}

// A chunk that spans several segments is gathered first, so the summation order is fixed.
float sum_chunk_squares(std::span<const GradientSegment> segments, int64_t begin, int64_t end) {
  auto segment = std::ranges::upper_bound(segments, begin, {}, &GradientSegment::end);
  if (segment != segments.end() && segment->values != nullptr && segment->begin <= begin &&
      end <= segment->end) {
    return sum_squares(segment->values + (begin - segment->begin), end - begin);
  }
  HWY_ALIGN float gathered[kChunkSize] = {};
  for (; segment != segments.end() && segment->begin < end; ++segment) {
    if (segment->values == nullptr) continue;
    const int64_t range_begin = std::max(begin, segment->begin);
    std::copy_n(segment->values + (range_begin - segment->begin),
                std::min(end, segment->end) - range_begin, gathered + (range_begin - begin));
  }
  return sum_squares(gathered, end - begin);
}

// A dead unit's moments decay to denormals, which take about 100 cycles per operation on many CPUs.
// This floor prevents that, and is too small to affect a weight.
constexpr float kMomentFloor = 1e-30F;

// For x > 0: one Newton step on an estimate. About 1 ulp, in a third of the time of hn::Sqrt.
HWY_INLINE Vector approximate_sqrt(Vector x) {
  const Vector inverse_root = hn::ApproximateReciprocalSqrt(x);
  const Vector root = x * inverse_root;
  return hn::MulAdd(hn::NegMulAdd(root, root, x), splat(0.5F) * inverse_root, root);
}

template <int kMomentCount, bool kPolyak, bool kCentered = false>
void update_range(const StepRule& rule, float clip_scale, const StepBuffers& buffers,
                  GradientSegment segment) {
  const StepBuffers arrays = buffers;  // a local copy, which stores cannot alias
  const auto broadcast = [](double value) HWY_ATTR { return splat(static_cast<float>(value)); };
  const Vector learning_rate = broadcast(rule.learning_rate);
  const Vector beta1 = broadcast(rule.beta1);
  const Vector beta2 = broadcast(rule.beta2);
  const Vector first_moment_weight =
      broadcast((kMomentCount == 2 ? 1 - rule.beta1 : 1) * clip_scale);
  const Vector second_moment_weight = broadcast((1 - rule.beta2) * clip_scale * clip_scale);
  const Vector bias_correction = broadcast(rule.bias_correction);
  const Vector epsilon = broadcast(rule.epsilon);
  const Vector tau = broadcast(rule.tau);
  const auto update_vector = [&](int64_t i, int64_t lane_count) HWY_ATTR {
    const Vector gradient = load(segment.values + (i - segment.begin), lane_count);
    Vector direction = first_moment_weight * gradient;
    if constexpr (kMomentCount == 2) {
      direction = hn::MulAdd(beta1, load(arrays.first_moment + i, lane_count), direction);
      direction = hn::IfThenZeroElse(hn::Abs(direction) < splat(kMomentFloor), direction);
      store(direction, arrays.first_moment + i, lane_count);
    }
    if constexpr (kMomentCount >= 1) {
      Vector second_moment = beta2 * load(arrays.second_moment + i, lane_count);
      second_moment = hn::MulAdd(second_moment_weight * gradient, gradient, second_moment);
      second_moment = hn::Max(splat(kMomentFloor), second_moment);
      store(second_moment, arrays.second_moment + i, lane_count);
      if constexpr (kCentered) {
        const Vector variance = relu(hn::NegMulAdd(direction, direction, second_moment));
        direction = splat(clip_scale) * gradient / approximate_sqrt(variance + epsilon);
      } else {
        direction /= hn::MulAdd(approximate_sqrt(second_moment), bias_correction, epsilon);
      }
    }
    const Vector weight =
        hn::NegMulAdd(learning_rate, direction, load(arrays.weights + i, lane_count));
    store(weight, arrays.weights + i, lane_count);
    if constexpr (kPolyak) {
      const Vector target = load(arrays.target + i, lane_count);
      store(hn::MulAdd(tau, weight - target, target), arrays.target + i, lane_count);
    }
  };
  int64_t i = segment.begin;
  for (; i + kLanes <= segment.end; i += kLanes) {
    // Prefetch for writing: other cores hold these cache lines, and a store would stall on them.
    const int64_t prefetch_index = std::min(i + kChunkSize, segment.end - 1);
    __builtin_prefetch(arrays.weights + prefetch_index, /*rw=*/1);
    if constexpr (kPolyak) __builtin_prefetch(arrays.target + prefetch_index, /*rw=*/1);
    update_vector(i, kLanes);
  }
  if (i < segment.end) update_vector(i, segment.end - i);
}

// The Polyak update also applies to frozen weights.
void update_target_only(double tau, const StepBuffers& buffers, int64_t begin, int64_t end) {
  for (int64_t i = begin; tau > 0 && i < end; ++i)
    buffers.target[i] += static_cast<float>(tau) * (buffers.weights[i] - buffers.target[i]);
}

template <bool kPolyak>
auto select_update_function(const StepRule& rule, const StepBuffers& buffers) {
  if (rule.centered) return update_range<2, kPolyak, true>;
  if (buffers.first_moment != nullptr) return update_range<2, kPolyak>;
  return buffers.second_moment != nullptr ? update_range<1, kPolyak> : update_range<0, kPolyak>;
}

}  // namespace

float apply_step(const StepRule& rule, const StepBuffers& buffers, ThreadPool& thread_pool) {
  const int64_t chunk_count = ceil_div(buffers.size, kChunkSize);
  const bool is_large = chunk_count >= kMinParallelChunks;

  const ScratchBuffer squared_norms(chunk_count);
  thread_pool.parallel_for_if(is_large, chunk_count, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      const int64_t range_begin = chunk * kChunkSize;
      squared_norms.data()[chunk] = sum_chunk_squares(
          buffers.gradient, range_begin, std::min(range_begin + kChunkSize, buffers.size));
    }
  });
  const double norm =
      std::sqrt(std::accumulate(squared_norms.data(), squared_norms.data() + chunk_count, 0.0));
  const bool should_clip = rule.clip_norm > 0 && norm > rule.clip_norm;
  const auto clip_scale = static_cast<float>(should_clip ? rule.clip_norm / norm : 1);

  const auto update_segment = rule.tau > 0 ? select_update_function<true>(rule, buffers)
                                           : select_update_function<false>(rule, buffers);
  thread_pool.parallel_for_if(is_large, chunk_count, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (const GradientSegment& segment : buffers.gradient) {
      const int64_t range_begin = std::max(segment.begin, begin * kChunkSize);
      const int64_t range_end = std::min(segment.end, end * kChunkSize);
      if (range_begin >= range_end) continue;
      if (segment.values == nullptr) {
        update_target_only(rule.tau, buffers, range_begin, range_end);
      } else {
        update_segment(rule, clip_scale, buffers,
                       {range_begin, range_end, segment.values + (range_begin - segment.begin)});
      }
    }
  });
  return static_cast<float>(norm);
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(apply_step);

float step_optimizer(const StepRule& rule, const StepBuffers& buffers, ThreadPool& thread_pool) {
  return HWY_DYNAMIC_DISPATCH(apply_step)(rule, buffers, thread_pool);
}

}  // namespace dqn::kernels
#endif
