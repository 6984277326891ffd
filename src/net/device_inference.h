#pragma once

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <bit>
#include <cstring>
#include <map>

#include "core/random.h"
#include "ops/accelerator.h"
#include "ops/recurrent_state.h"

namespace dqn {

// Inference on an accelerator: one upload, one recorded forward pass and one download. Batches are
// padded to a power of two, so that evaluation's shrinking batches need few recorded graphs.
class DeviceInference {
 public:
  // Returns values [batch, width] and advances the recurrent state. All tensors are on the device.
  using ForwardFunction =
      std::function<Tensor(const Tensor& observations, Random* noise, RecurrentState* recurrent)>;

  // `is_recordable` means that the forward pass never synchronizes with the host.
  DeviceInference(Accelerator& accelerator, ForwardFunction forward, int64_t state_size,
                  bool is_recordable)
      : accelerator_(accelerator),
        forward_(std::move(forward)),
        state_size_(state_size),
        is_recordable_(is_recordable) {}

  // Larger batches are rare, and each recorded graph retains its activations.
  static bool supports_batch(const Tensor& observations, const RecurrentState* recurrent) {
    constexpr int64_t kMaxBatchSize = 1024;
    return observations.size(0) > 0 && observations.size(0) <= kMaxBatchSize &&
           (recurrent == nullptr || !recurrent->carry_mask.defined());
  }

  // The arguments and the result are host tensors.
  Tensor run(const Tensor& observations, Random* noise, RecurrentState* recurrent) {
    const int64_t batch_size = observations.size(0);
    const auto padded_size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(batch_size)));
    RecordedGraph& graph = graphs_[{padded_size, observations.scalar_type(), noise != nullptr}];
    if (!graph.run) record_graph(graph, observations, padded_size);
    graph.noise = noise;

    const int64_t state_bytes = 4 * padded_size * state_size_;
    const auto input_bytes = static_cast<int64_t>(observations.nbytes());
    const Tensor staging = accelerator_.allocate_staging_buffer(state_bytes + input_bytes);
    auto* const bytes = data<std::byte>(staging);
    std::memset(bytes, 0, state_bytes);
    const bool has_state = state_size_ > 0 && recurrent != nullptr;
    if (has_state)
      std::memcpy(bytes, data(recurrent->state.contiguous()), recurrent->state.nbytes());
    std::memcpy(bytes + state_bytes, data<std::byte>(observations.contiguous()), input_bytes);
    accelerator_.upload(graph.input_buffer.narrow(0, 0, staging.numel()), staging);
    graph.run();

    const Tensor outputs =
        graph.outputs.narrow(0, 0, batch_size).to(at::kCPU, at::kFloat, false, /*copy=*/true);
    const int64_t value_count = outputs.size(1) - state_size_;
    if (has_state) recurrent->state = outputs.narrow(1, value_count, state_size_).contiguous();
    return outputs.narrow(1, 0, value_count).contiguous();
  }

 private:
  struct RecordedGraph {
    Tensor input_buffer;  // bytes: the recurrent states, followed by the observations
    Tensor outputs;       // [padded batch, value count + state size]
    Random* noise = nullptr;
    std::function<void()> run;
  };
  void record_graph(RecordedGraph& graph, const Tensor& example_batch, int64_t padded_size) {
    const int64_t state_bytes = 4 * padded_size * state_size_;
    const int64_t row_bytes = static_cast<int64_t>(example_batch.nbytes()) / example_batch.size(0);
    graph.input_buffer = at::zeros({state_bytes + padded_size * row_bytes},
                                   at::TensorOptions(at::kByte).device(accelerator_.device()));
    std::vector<int64_t> shape = example_batch.sizes().vec();
    shape[0] = padded_size;
    const Tensor inputs = graph.input_buffer.slice(0, state_bytes);
    const Tensor observations = inputs.view(example_batch.scalar_type()).view(shape);
    Tensor state;
    if (state_size_ > 0)
      state = graph.input_buffer.narrow(0, 0, state_bytes).view(at::kFloat).view({padded_size, -1});
    // A recorded graph writes to the output memory of its last call, which `outputs` keeps alive.
    graph.run = [this, &graph, observations, state] {
      RecurrentState recurrent{state};
      const Tensor values = forward_(observations, graph.noise, &recurrent);
      graph.outputs =
          state.defined() ? at::cat({values, recurrent.state.to(at::kFloat)}, 1) : values;
    };
    if (is_recordable_) graph.run = accelerator_.capture_graph(graph.run);
  }

  Accelerator& accelerator_;
  ForwardFunction forward_;
  int64_t state_size_;
  bool is_recordable_;
  std::map<std::tuple<int64_t, at::ScalarType, bool>, RecordedGraph> graphs_;
};

}  // namespace dqn
