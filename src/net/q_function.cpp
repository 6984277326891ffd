#include "net/q_function.h"

#include <algorithm>
#include <cmath>

#include "net/network.h"
#include "net/q_table.h"

namespace dqn {

Tensor QFunction::denormalize(const Tensor& normalized_q) const {
  return value_normalization_ == ValueNormalization()
             ? normalized_q
             : normalized_q.mul(value_normalization_.scale).add_(value_normalization_.offset);
}

void QFunction::copy_from(const QFunction& other) {
  value_normalization_ = other.value_normalization_;
  const std::vector<NamedTensor> source = other.get_named_tensors();
  const std::vector<NamedTensor> destination = get_named_tensors();
  for (size_t i = 0; i < destination.size(); ++i)
    destination[i].tensor.detach().copy_(source.at(i).tensor.detach());
}

bool QFunction::is_finite() const {
  return std::ranges::all_of(get_named_tensors(), [](const NamedTensor& named_tensor) {
    const Tensor host_copy = named_tensor.tensor.detach().to(at::kCPU, at::kFloat);
    return std::all_of(data(host_copy), data(host_copy) + host_copy.numel(),
                       [](float value) { return std::isfinite(value); });
  });
}

void QFunction::visit(StateVisitor& state) {
  state.visit_component("unit", value_normalization_);
  for (const auto& [name, tensor] : get_named_tensors()) visit_tensor(state, name, tensor);
}

std::unique_ptr<QFunction> make_q_function(const Backend& backend, const NetworkConfig& config,
                                           const Spec& spec) {
  if (config.is_table()) return std::make_unique<QTable>(backend, config.table_bins, spec);
  return make_network(backend, config, spec);
}

}  // namespace dqn
