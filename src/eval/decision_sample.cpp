#include "eval/decision_sample.h"

#include <algorithm>

#include "net/observations.h"

namespace dqn {
namespace {

int64_t get_sample_capacity(const Spec& spec) {
  constexpr int64_t kMaxRows = 4096;
  constexpr int64_t kMaxValues = int64_t{1} << 21;
  return std::clamp<int64_t>(kMaxValues / (spec.observation_size() + spec.actions), 2, kMaxRows);
}

}  // namespace

Decisions Decisions::select_rows(const Tensor& indices) const {
  const auto select = [&](const Tensor& tensor) {
    return tensor.defined() ? tensor.index_select(0, indices) : tensor;
  };
  return {select(observations), select(masks), select(states)};
}

Tensor Decisions::compute_values(QFunction& policy, const Spec& spec) const {
  Tensor inputs = observations;
  if (spec.type != ObservationType::mixed) inputs = inputs.view(get_batch_shape(spec, size()));
  if (spec.type == ObservationType::uint8) inputs = inputs.to(at::kByte);
  RecurrentState state{states};
  const Tensor values = policy.compute_normalized_values(inputs, nullptr, &state);
  return masks.defined() ? values.masked_fill(masks.logical_not(), -INFINITY) : values.clone();
}

DecisionSample::DecisionSample(const Spec& spec, int64_t state_size)
    : spec_(spec), frames_(spec, get_sample_capacity(spec)) {
  if (state_size > 0) states_ = make_host_tensor({frames_.row_count(), state_size});
}

void DecisionSample::add_decision(const Actor& actor, const Observations& observations,
                                  int64_t env) {
  const int64_t row =
      seen_count_ < frames_.row_count() ? seen_count_ : rng_.uniform_int(seen_count_ + 1);
  ++seen_count_;
  if (row >= frames_.row_count()) return;
  frames_.copy_rows(row, observations, env);
  if (!states_.defined()) return;
  const int64_t width = states_.size(1);
  std::copy_n(data(actor.input_states()) + actor.get_row(env) * width, width,
              data(states_) + row * width);
}

void DecisionSample::add_replay(const RingBuffer& ring) {
  for (seen_count_ = 0; seen_count_ < std::min(frames_.row_count(), ring.size()); ++seen_count_) {
    const int64_t slot =
        ring.sample_unskipped([&] { return ring.slot(rng_.uniform_int(ring.size())); });
    ring.copy_observation(slot, frames_, seen_count_);
    if (states_.defined())
      std::ranges::copy(ring.state(slot), data(states_) + seen_count_ * states_.size(1));
  }
}

Decisions DecisionSample::get_decisions() const {
  const auto get_filled_rows = [&](const Tensor& tensor) {
    return tensor.defined() ? tensor.slice(0, 0, seen_count_) : tensor;
  };
  return {convert_to_float(get_filled_rows(frames_.observations()), spec_).flatten(1).contiguous(),
          get_filled_rows(frames_.masks()), get_filled_rows(states_)};
}

}  // namespace dqn
