#include "ops/recurrence.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <functional>

#include "kernels/recurrence.h"
#include "ops/autograd.h"

namespace dqn {
namespace {

bool is_lstm(const DenseWeights& hidden_layer) {
  return hidden_layer.weight.sizes()[0] == 4 * hidden_layer.weight.sizes()[1];
}

// Cho et al., 2014.
Tensor step_gru(const DenseWeights& hidden_layer, const Tensor& gates, const Tensor& state) {
  const int64_t hidden_size = hidden_layer.weight.sizes()[1];
  const auto x = gates.split(hidden_size, 1);
  const auto y = forward_layer_stock(hidden_layer, {state}, nullptr).split(hidden_size, 1);
  const Tensor reset = (x[0] + y[0]).sigmoid();
  const Tensor update = (x[1] + y[1]).sigmoid();
  const Tensor candidate = (x[2] + reset * y[2]).tanh();
  return candidate + update * (state - candidate);
}

// Hochreiter and Schmidhuber, 1997. `state` is the output followed by the cell state.
Tensor step_lstm(const DenseWeights& hidden_layer, const Tensor& gates, const Tensor& state) {
  const int64_t hidden_size = hidden_layer.weight.sizes()[1];
  const auto parts = state.split(hidden_size, 1);
  const auto x =
      (gates + forward_layer_stock(hidden_layer, {parts[0]}, nullptr)).split(hidden_size, 1);
  const Tensor cell_state = x[1].sigmoid() * parts[1] + x[0].sigmoid() * x[2].tanh();
  return at::cat({x[3].sigmoid() * cell_state.tanh(), cell_state}, 1);
}

Tensor forward_recurrent_stock(const DenseWeights& hidden_layer, const Tensor& gates,
                               RecurrentState& recurrent_state, int64_t step_count) {
  const bool use_lstm = is_lstm(hidden_layer);
  const auto step_gates = step_count == 1 ? std::vector{gates} : gates.chunk(step_count);
  std::vector<Tensor> outputs;
  auto [state, carry_mask] = recurrent_state;
  for (int64_t step = 0; step < step_count; ++step) {
    if (carry_mask.defined()) state = state * carry_mask[step].unsqueeze(1);
    state = (use_lstm ? step_lstm : step_gru)(hidden_layer, step_gates[step], state);
    outputs.push_back(use_lstm ? state.slice(1, 0, hidden_layer.weight.sizes()[1]) : state);
  }
  recurrent_state.state = state.detach();
  return step_count == 1 ? outputs.front() : at::cat(outputs);
}

// State shared by the forward and backward pass of one call.
struct RecurrenceContext {
  kernels::Recurrence make_cell() const {
    const kernels::DenseStack stack{{&layer, 1}, batch_size, backend.bf16, backend.thread_pool};
    return {is_lstm(*hidden_layer), step_count, layer.input_size, stack, data(carry_mask)};
  }

  variable_list backward(const Tensor& output_grad, const FusedNode& /*node*/) {
    variable_list grads{make_temporary({step_count * batch_size, layer.output_size}),
                        hidden_layer->leaf_grad.get(hidden_layer->leaf.numel())};
    std::fill_n(data(grads[1]), grads[1].numel(), 0.0F);  // accumulated over steps
    hidden_layer->bind_gradients(layer, grads[1]);
    kernels::recurrence_backward(make_cell(), tape, data(output_grad), data(grads[0]));
    return grads;
  }

  Backend backend;
  int64_t step_count = 0;
  int64_t batch_size = 0;
  std::shared_ptr<const DenseWeights> hidden_layer;
  kernels::DenseLayer layer;
  Tensor carry_mask;
  kernels::ScratchBuffer tape;
};

}  // namespace

Tensor forward_recurrent(const Backend& backend,
                         const std::shared_ptr<const DenseWeights>& hidden_layer,
                         const Tensor& gates, RecurrentState& recurrent_state) {
  auto& [state, carry_mask] = recurrent_state;
  const Tensor& leaf = hidden_layer->leaf;
  const int64_t step_count = carry_mask.defined() ? carry_mask.size(0) : 1;
  if (!leaf.defined())
    return forward_recurrent_stock(*hidden_layer, gates, recurrent_state, step_count);
  const kernels::DenseLayer layer = hidden_layer->make_kernel_layer();
  RecurrenceContext context{backend, step_count, state.size(0), hidden_layer, layer, carry_mask};
  TORCH_CHECK(backend.can_fuse(gates) &&
                  gates.sizes().equals({step_count * context.batch_size, layer.output_size}) &&
                  state.size(1) == layer.input_size * (is_lstm(*hidden_layer) ? 2 : 1),
              "recurrent state ", state.sizes(), " and gates ", gates.sizes(),
              " do not match hidden size ", layer.input_size, " and step count ", step_count);
  TORCH_CHECK(!needs_grad(state) && !needs_grad(carry_mask),
              "the fused recurrence has no gradient for its recurrent state; use kernels stock");
  const bool requires_grad = needs_grad(leaf) || needs_grad(gates);
  Tensor outputs = make_result_tensor({gates.size(0), layer.input_size}, requires_grad);
  const Tensor initial_state = std::exchange(state, make_temporary(state.sizes())).contiguous();
  std::copy_n(data(initial_state), initial_state.numel(), data(state));
  context.tape = kernels::recurrence_forward(context.make_cell(), data(*gates.expect_contiguous()),
                                             data(state), data(outputs), requires_grad);
  if (!requires_grad) return outputs;
  auto backward = std::bind_front(&RecurrenceContext::backward, std::move(context));
  record_node("RecurrenceBackward", outputs, {&gates, &leaf}, std::move(backward))
      .track_version(leaf);
  return outputs;
}

}  // namespace dqn
