#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include "ops/tensor.h"

// Only this header and autograd.cpp depend on LibTorch's autograd internals.
namespace dqn {

using torch::autograd::variable_list;
using NodePointer = decltype(torch::autograd::Edge::function);

// The backward pass of a fused operator. A plain Node costs a third of a torch::autograd::Function.
class FusedNode : public torch::autograd::Node {
 public:
  explicit FusedNode(const char* name) : name_(name) {}

  std::string name() const final { return name_; }

  // Makes the backward pass throw if `tensor` is modified in place first, as stock operators do.
  void track_version(const Tensor& tensor) {
    const c10::VariableVersion& counter = torch::autograd::impl::version_counter(tensor);
    versions_.emplace_back(counter, counter.current_version());
  }

 private:
  variable_list apply(variable_list&& grads) final;
  virtual variable_list backward(const Tensor& output_grad) = 0;

  const char* name_;
  c10::SmallVector<std::pair<c10::VariableVersion, uint32_t>, 4> versions_;
};

// Makes a node the backward function of `output`, with an edge to each of `inputs`.
// callback(contiguous output_grad, node) returns a gradient for each input `i` with
// node.should_compute_output(i). `output` owns the node, so `callback` must not capture it.
template <class Pointer = NodePointer, class Callback>
FusedNode& record_node(const char* name, const Tensor& output, c10::ArrayRef<const Tensor*> inputs,
                       Callback callback) {
  struct CallbackNode final : FusedNode {
    CallbackNode(const char* name, Callback&& callback)
        : FusedNode(name), callback(std::move(callback)) {}
    variable_list backward(const Tensor& grad) override { return callback(grad, *this); }
    Callback callback;
  };
  Pointer node;
  // LibTorch 2.11 holds nodes by std::shared_ptr, and 2.13 by c10::intrusive_ptr.
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    node = std::make_shared<CallbackNode>(name, std::move(callback));
  } else {
    node = c10::make_intrusive<CallbackNode>(name, std::move(callback));
  }
  node->next_edges().reserve(inputs.size());
  for (const Tensor* input : inputs)
    node->add_next_edge(torch::autograd::impl::gradient_edge(*input));
  auto& fused_node = static_cast<FusedNode&>(*node);
  const uint32_t output_index = node->add_input_metadata(output);
  torch::autograd::impl::set_gradient_edge(output, {std::move(node), output_index});
  return fused_node;
}

}  // namespace dqn
