#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace dqn::kernels {

// The instruction sets that were compiled in and that this CPU supports, best first.
std::vector<std::string> list_simd_targets();

// The active target: the best one, unless `set_simd_target` selected another.
std::string get_simd_target();

// Sets the process-wide target; no kernel may be running or have a pending backward pass. Throws
// InputError if `name` is not in list_simd_targets().
void set_simd_target(std::string_view name);

// Whether the active target has a native bf16 dot product.
bool has_bf16();

// Single-core peak throughput, measured with independent multiply-adds on registers.
double measure_peak_gflops(bool bf16);

}  // namespace dqn::kernels
