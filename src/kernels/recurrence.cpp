#include "kernels/recurrence.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrence.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Must follow highway.h, because it is compiled once per target.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dqn::kernels::HWY_NAMESPACE {
namespace {

// GRU: reset, update, candidate, the candidate's hidden projection, previous output.
// LSTM: input, forget, candidate, output, previous cell state, tanh of the new cell state.
constexpr int64_t kTapeValuesPerUnit = 6;

// A view of one vector in each part (gate or state component) of a row.
template <class T>
struct StridedVectors {
  T* base;
  int64_t stride;
  int64_t lane_count;

  HWY_INLINE Vector operator[](int64_t part) const {
    return load(base + part * stride, lane_count);
  }

  template <class... Vectors>
  HWY_INLINE void set(Vectors... values) const {
    int64_t part = 0;
    (store(values, base + stride * part++, lane_count), ...);
  }
};

HWY_INLINE Vector apply_sigmoid(Vector x) {
  return hn::MulAdd(hn::Tanh(kTag, x * splat(0.5F)), splat(0.5F), splat(0.5F));
}

// Both derivatives take the activation's output `y`.
HWY_INLINE Vector compute_sigmoid_derivative(Vector y) {
  return hn::NegMulAdd(y, y, y);
}

HWY_INLINE Vector compute_tanh_derivative(Vector y) {
  return hn::NegMulAdd(y, y, splat(1));
}

// Calls callback(make_view, row) per vector of units; make_view(array, part_count) addresses it.
template <class Callback>
HWY_INLINE void for_each_vector(const Recurrence& cell, const Callback& callback) {
  for (int64_t row = 0; row < cell.hidden_layer.batch_size; ++row) {
    for (int64_t i = 0; i < cell.hidden_size; i += kLanes) {
      const auto make_view = [&]<class T>(T* array, int64_t part_count) HWY_ATTR {
        return StridedVectors<T>{array + row * part_count * cell.hidden_size + i, cell.hidden_size,
                                 cell.hidden_size - i};
      };
      callback(make_view, row);
    }
  }
}

// A range of sequences that one thread runs through all steps.
struct SequenceBlock : Recurrence {
  int64_t first_sequence = 0;
  int64_t sequence_count = 0;  // in the whole batch
  int64_t block_count = 0;     // in the whole batch
  float* tape = nullptr;  // per step: the layer's activations, then kTapeValuesPerUnit per unit
  int64_t activation_size = 0;
  int64_t step_tape_size = 0;

  int64_t gate_count() const { return is_lstm ? 4 : 3; }
  int64_t weight_count() const { return gate_count() * hidden_size * hidden_size; }
  int64_t unit_count() const { return hidden_layer.batch_size * hidden_size; }
  // Offset of this block's first row in an array of [step, sequence, part_count * hidden_size].
  int64_t get_offset(int64_t step, int64_t part_count) const {
    return (step * sequence_count + first_sequence) * part_count * hidden_size;
  }
  Vector load_carry_mask(int64_t step, int64_t row) const {
    const int64_t index = step * sequence_count + first_sequence + row;
    return splat(carry_mask != nullptr ? carry_mask[index] : 1);
  }
};

// The weight gradient is summed per block, so the blocks do not depend on the thread count. A cell
// too large for one core's cache has a single block, whose matrix products are parallelized.
SequenceBlock make_first_block(const Recurrence& cell) {
  constexpr int64_t kMaxBlocks = 8;
  constexpr int64_t kCacheCapacityFloats = 100'000;
  SequenceBlock block{cell};
  const int64_t batch_size = block.sequence_count = cell.hidden_layer.batch_size;
  if (block.weight_count() <= kCacheCapacityFloats &&
      block.weight_count() * batch_size * cell.step_count >= kMinParallelWork) {
    block.hidden_layer.batch_size =
        std::min(batch_size, round_up(ceil_div(batch_size, kMaxBlocks), 2 * kLanes));
  }
  block.block_count = ceil_div(batch_size, block.hidden_layer.batch_size);
  block.activation_size = get_dense_activation_size(block.hidden_layer);
  block.step_tape_size =
      block.activation_size + round_up(block.unit_count() * kTapeValuesPerUnit, kLanes);
  return block;
}

// Calls callback(block, index), in parallel.
template <class Callback>
void for_each_block(const SequenceBlock& first_block, float* tape, const Callback& callback) {
  ThreadPool& thread_pool = *first_block.hidden_layer.thread_pool;
  thread_pool.parallel_for(first_block.block_count, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t index = begin; index < end; ++index) {
      SequenceBlock block = first_block;
      int64_t& size = block.hidden_layer.batch_size;
      block.first_sequence = index * size;
      size = std::min(size, block.sequence_count - block.first_sequence);
      block.tape = add_offset(tape, index * block.step_count * block.step_tape_size);
      callback(block, index);
    }
  });
}

void forward_block(const SequenceBlock& cell, const float* all_gates, float* all_states,
                   float* all_outputs) {
  const int64_t gate_count = cell.gate_count();
  const int64_t state_part_count = cell.is_lstm ? 2 : 1;
  const ScratchBuffer previous_output(cell.unit_count());
  const ScratchBuffer hidden_gates(cell.unit_count() * gate_count);
  float* const states = all_states + cell.get_offset(0, state_part_count);
  for (int64_t step = 0; step < cell.step_count; ++step) {
    const float* const gates = all_gates + cell.get_offset(step, gate_count);
    float* const outputs = all_outputs + cell.get_offset(step, 1);
    float* const step_tape = add_offset(cell.tape, step * cell.step_tape_size);
    for_each_vector(cell, [&](const auto& make_view, int64_t row) HWY_ATTR {
      const Vector output = make_view(states, state_part_count)[0];
      make_view(previous_output.data(), 1).set(output * cell.load_carry_mask(step, row));
    });
    dense_forward(cell.hidden_layer, previous_output.data(), hidden_gates.data(), step_tape);
    for_each_vector(cell, [&](const auto& make_view, int64_t row) HWY_ATTR {
      const auto x = make_view(gates, gate_count);
      const auto y = make_view(hidden_gates.data(), gate_count);
      const auto state = make_view(states, state_part_count);
      const auto record_tape = [&](auto... values) HWY_ATTR {
        if (step_tape != nullptr)
          make_view(step_tape + cell.activation_size, kTapeValuesPerUnit).set(values...);
      };
      if (cell.is_lstm) {
        const Vector input = apply_sigmoid(x[0] + y[0]);
        const Vector forget = apply_sigmoid(x[1] + y[1]);
        const Vector candidate = hn::Tanh(kTag, x[2] + y[2]);
        const Vector output = apply_sigmoid(x[3] + y[3]);
        const Vector previous_state = state[1] * cell.load_carry_mask(step, row);
        const Vector cell_state = hn::MulAdd(forget, previous_state, input * candidate);
        const Vector tanh_cell_state = hn::Tanh(kTag, cell_state);
        state.set(output * tanh_cell_state, cell_state);
        record_tape(input, forget, candidate, output, previous_state, tanh_cell_state);
      } else {
        const Vector reset = apply_sigmoid(x[0] + y[0]);
        const Vector update = apply_sigmoid(x[1] + y[1]);
        const Vector candidate = hn::Tanh(kTag, hn::MulAdd(reset, y[2], x[2]));
        const Vector previous_state = make_view(previous_output.data(), 1)[0];
        state.set(hn::MulAdd(update, previous_state - candidate, candidate));
        record_tape(reset, update, candidate, y[2], previous_state);
      }
      make_view(outputs, 1).set(state[0]);
    });
  }
}

void backward_block(const SequenceBlock& cell, const float* outputs_grad, float* gates_grad) {
  const int64_t gate_count = cell.gate_count();
  const int64_t unit_count = cell.unit_count();
  const ScratchBuffer hidden_grad(unit_count * gate_count);
  // Gradients from the next step: through the hidden layer, and through the direct state path.
  const ScratchBuffer next_step_grads(2 * unit_count);
  float* const recurrent_grad = next_step_grads.data();
  float* const direct_grad = recurrent_grad + unit_count;
  std::fill_n(next_step_grads.data(), 2 * unit_count, 0.0F);
  for (int64_t step = cell.step_count - 1; step >= 0; --step) {
    float* const step_tape = cell.tape + step * cell.step_tape_size;
    for_each_vector(cell, [&](const auto& make_view, int64_t row) HWY_ATTR {
      const auto saved = make_view(step_tape + cell.activation_size, kTapeValuesPerUnit);
      // Gradients of the input and hidden projections, x and y in forward_block.
      const auto x_grad = make_view(gates_grad + cell.get_offset(step, gate_count), gate_count);
      const auto y_grad = make_view(hidden_grad.data(), gate_count);
      const Vector carry_mask = cell.load_carry_mask(std::min(step + 1, cell.step_count - 1), row);
      const Vector output_grad =
          hn::MulAdd(make_view(recurrent_grad, 1)[0], carry_mask,
                     make_view(outputs_grad + cell.get_offset(step, 1), 1)[0]);
      const Vector carried_grad = make_view(direct_grad, 1)[0] * carry_mask;
      if (cell.is_lstm) {
        const Vector cell_state_grad =
            hn::MulAdd(output_grad * saved[3], compute_tanh_derivative(saved[5]), carried_grad);
        x_grad.set(cell_state_grad * saved[2] * compute_sigmoid_derivative(saved[0]),
                   cell_state_grad * saved[4] * compute_sigmoid_derivative(saved[1]),
                   cell_state_grad * saved[0] * compute_tanh_derivative(saved[2]),
                   output_grad * saved[5] * compute_sigmoid_derivative(saved[3]));
        y_grad.set(x_grad[0], x_grad[1], x_grad[2], x_grad[3]);
        make_view(direct_grad, 1).set(cell_state_grad * saved[1]);
      } else {
        const Vector total_grad = output_grad + carried_grad;
        const Vector candidate_grad =
            total_grad * (splat(1) - saved[1]) * compute_tanh_derivative(saved[2]);
        x_grad.set(candidate_grad * saved[3] * compute_sigmoid_derivative(saved[0]),
                   total_grad * (saved[4] - saved[2]) * compute_sigmoid_derivative(saved[1]),
                   candidate_grad);
        y_grad.set(x_grad[0], x_grad[1], candidate_grad * saved[0]);
        make_view(direct_grad, 1).set(total_grad * saved[1]);
      }
    });
    dense_backward(cell.hidden_layer, step_tape, hidden_grad.data(),
                   step > 0 ? recurrent_grad : nullptr, /*accumulate=*/true);
  }
}

}  // namespace

ScratchBuffer forward_sequences(const Recurrence& cell, const float* gates, float* state,
                                float* outputs, bool record_tape) {
  const SequenceBlock first_block = make_first_block(cell);
  const int64_t tape_size = first_block.block_count * cell.step_count * first_block.step_tape_size;
  ScratchBuffer tape(record_tape ? tape_size : 0);
  for_each_block(first_block, tape.data(), [&](const SequenceBlock& block, int64_t) HWY_ATTR {
    forward_block(block, gates, state, outputs);
  });
  return tape;
}

void backward_sequences(const Recurrence& cell, const ScratchBuffer& tape,
                        const float* outputs_grad, float* gates_grad) {
  const SequenceBlock first_block = make_first_block(cell);
  const DenseLayer& hidden_layer = cell.hidden_layer.layers.front();
  // Block 0 accumulates into the layer's gradients; the others into `sums`, added afterwards.
  const int64_t gradient_size = first_block.weight_count() + hidden_layer.output_size;
  const ScratchBuffer sums((first_block.block_count - 1) * gradient_size);
  for_each_block(first_block, tape.data(), [&](SequenceBlock block, int64_t index) HWY_ATTR {
    DenseLayer layer = hidden_layer;
    if (index > 0) {
      layer.weight_grad = sums.data() + (index - 1) * gradient_size;
      layer.bias_grad = layer.weight_grad + first_block.weight_count();
      std::fill_n(layer.weight_grad, gradient_size, 0.0F);
    }
    block.hidden_layer.layers = {&layer, 1};
    backward_block(block, outputs_grad, gates_grad);
  });
  for (int64_t index = 1; index < first_block.block_count; ++index) {
    const float* sum = sums.data() + (index - 1) * gradient_size;
    for (int64_t i = 0; i < first_block.weight_count(); ++i) hidden_layer.weight_grad[i] += sum[i];
    for (int64_t i = 0; i < hidden_layer.output_size; ++i)
      hidden_layer.bias_grad[i] += sum[first_block.weight_count() + i];
  }
}

}  // namespace dqn::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dqn::kernels {

HWY_EXPORT(forward_sequences);
HWY_EXPORT(backward_sequences);

ScratchBuffer recurrence_forward(const Recurrence& cell, const float* gates, float* state,
                                 float* outputs, bool record_tape) {
  return HWY_DYNAMIC_DISPATCH(forward_sequences)(cell, gates, state, outputs, record_tape);
}

void recurrence_backward(const Recurrence& cell, const ScratchBuffer& tape,
                         const float* outputs_grad, float* gates_grad) {
  HWY_DYNAMIC_DISPATCH(backward_sequences)(cell, tape, outputs_grad, gates_grad);
}

}  // namespace dqn::kernels
#endif
