#include "ops/tensor.h"

namespace dqn {
namespace {

ElementType to_element_type(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return ElementType::f32;
    case at::kDouble:
      return ElementType::f64;
    case at::kLong:
      return ElementType::i64;
    default:
      TORCH_CHECK(at::elementSize(type) == 1, "unsupported dtype for a checkpoint tensor: ", type);
      return ElementType::u8;
  }
}

}  // namespace

Tensor make_index_tensor(std::span<const int64_t> values, at::Device device) {
  const Tensor cpu_tensor = make_host_tensor({std::ssize(values)}, at::kLong);
  std::ranges::copy(values, data<int64_t>(cpu_tensor));
  return cpu_tensor.to(device);
}

void visit_tensor(StateVisitor& state, std::string_view name, const Tensor& tensor) {
  if (!tensor.defined()) return;
  if (!tensor.is_cpu()) {
    const auto cpu_tensor = std::make_shared<Tensor>(tensor.detach().cpu());
    state.keep_alive(cpu_tensor);
    visit_tensor(state, name, *cpu_tensor);
    if (state.restoring()) tensor.detach().copy_(*cpu_tensor);
    return;
  }
  TORCH_CHECK(tensor.is_contiguous(), "checkpoint tensor '", name, "' is not contiguous");
  state.visit_block(name, to_element_type(tensor.scalar_type()),
                    {tensor.sizes().data(), tensor.sizes().size()},
                    {data<std::byte>(tensor), tensor.nbytes()});
}

}  // namespace dqn
