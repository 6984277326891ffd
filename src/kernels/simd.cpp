#include "kernels/simd.h"

#include <algorithm>
#include <chrono>

#include "core/error.h"
#include "core/text.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {

int64_t get_target_id() {
  return HWY_TARGET;
}

bool has_native_bf16() {
  return HWY_NATIVE_DOT_BF16 != 0;
}

// Returns the FLOP count. `seed` is read and written to prevent dead-code elimination.
template <bool kBf16>
double run_multiply_adds(float& seed) {
  constexpr int kChainCount = 12;
  constexpr int kIterationCount = 200'000;
  const Vector factor = hn::Set(kTag, seed);
  Vector sums[kChainCount];
  for (int i = 0; i < kChainCount; ++i) sums[i] = hn::Set(kTag, seed * static_cast<float>(i));
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
    DQN_UNROLL
    for (Vector& sum : sums) sum = multiply_add<kBf16>(factor, kBf16 ? factor : sum, sum);
  }
  Vector total = hn::Zero(kTag);
  DQN_UNROLL
  for (const Vector& sum : sums) total += sum;
  seed = hn::GetLane(total);
  return (kBf16 ? 4.0 : 2.0) * kLanes * kChainCount * kIterationCount;
}

double run_peak_benchmark(bool bf16, float& seed) {
  return bf16 ? run_multiply_adds<true>(seed) : run_multiply_adds<false>(seed);
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {
namespace {

// Cached, because after a target is selected Highway reports only that one.
const std::vector<int64_t>& get_available_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

HWY_EXPORT(get_target_id);
HWY_EXPORT(has_native_bf16);
HWY_EXPORT(run_peak_benchmark);

std::vector<std::string> list_simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : get_available_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

std::string get_simd_target() {
  return hwy::TargetName(HWY_DYNAMIC_DISPATCH(get_target_id)());
}

void set_simd_target(std::string_view name) {
  const std::vector<std::string> names = list_simd_targets();
  const auto it = std::ranges::find(names, name);
  if (it == names.end()) throw InputError(format_unknown_name("SIMD target", name, names));
  hwy::DisableTargets(~get_available_targets()[it - names.begin()]);
}

bool has_bf16() {
  return HWY_DYNAMIC_DISPATCH(has_native_bf16)();
}

double measure_peak_gflops(bool bf16) {
  double max_gflops = 0;
  for (int trial = 0; trial < 100; ++trial) {
    float seed = 1e-6F * static_cast<float>(trial + 1);
    const auto start = std::chrono::steady_clock::now();
    const double operation_count = HWY_DYNAMIC_DISPATCH(run_peak_benchmark)(bf16, seed);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    max_gflops = std::max(max_gflops, operation_count / elapsed.count() / 1e9);
  }
  return max_gflops;
}

}  // namespace dqn::kernels
#endif
