#include "export/history_policy.h"

#include <ATen/ops/where.h>

#include "env/choices.h"
#include "env/history.h"
#include "net/observations.h"

namespace dqn {
namespace {

// The counterpart of the wrapper in env/history.cpp, in tensor operators that can be traced.
class HistoryPolicy final : public QFunction {
 public:
  HistoryPolicy(std::unique_ptr<QFunction> network, const Spec& spec)
      : network_(std::move(network)),
        env_spec_(remove_history(spec)),
        history_(spec.history),
        frame_size_(spec.observation_size() / spec.frames) {
    set_value_normalization(network_->value_normalization());
    if (!spec.numbered) return;
    const int64_t choice_count = std::ssize(spec.choices);
    choice_strides_ = make_host_tensor({choice_count});
    for (int64_t i = choice_count - 1, stride = 1; i >= 0; stride *= spec.choices[i--].count)
      data(choice_strides_)[i] = static_cast<float>(stride);
  }

  Tensor compute_normalized_values(const Tensor& observations, Random* noise,
                                   RecurrentState* recurrent) override {
    Tensor state = recurrent != nullptr
                       ? recurrent->state
                       : make_host_tensor({observations.size(0), state_size()}).zero_();
    if (recurrent != nullptr && recurrent->carry_mask.defined())
      state = state.mul(recurrent->carry_mask.reshape({state.size(0), 1}));
    const int64_t cell_size = network_->state_size();
    const int64_t stack_size = history_.length * frame_size_;
    const Tensor step_index = state.narrow(1, cell_size + stack_size, 1);
    const Tensor action =
        state.narrow(1, cell_size + stack_size + 1, get_env_action_size(env_spec_));
    const Tensor is_start = step_index.eq(0);
    const Tensor frame = make_frame(observations, action, step_index, is_start);
    const Tensor earlier_frames = at::where(is_start, frame.repeat({1, history_.length}),
                                            state.narrow(1, cell_size, stack_size));
    const Tensor stack = at::cat({earlier_frames, frame}, 1);

    RecurrentState cell;
    if (cell_size > 0) cell.state = state.narrow(1, 0, cell_size).contiguous();
    Tensor values = network_->compute_normalized_values(stack, noise, &cell);
    if (recurrent == nullptr) return values;
    std::vector<Tensor> next_state{
        stack.narrow(1, frame_size_, stack_size),
        step_index.add(1).clamp_max(static_cast<double>(history_.max_step_index)), action};
    if (cell_size > 0) next_state.insert(next_state.begin(), cell.state);
    recurrent->state = at::cat(next_state, 1);
    return values;
  }

  int64_t state_size() const override {
    return network_->state_size() + history_.length * frame_size_ + 1 +
           get_env_action_size(env_spec_);
  }
  std::vector<NamedTensor> get_named_tensors() const override {
    return network_->get_named_tensors();
  }
  const UserTorso* user_torso() const override { return network_->user_torso(); }

 private:
  Tensor make_frame(const Tensor& observations, const Tensor& action, const Tensor& step_index,
                    const Tensor& is_start) const {
    const Tensor branch_values =
        choice_strides_.defined() ? action.mul(choice_strides_).sum(1, /*keepdim=*/true) : action;
    const bool is_float = observations.scalar_type() == at::kFloat;
    return at::cat(
        {branch_values.masked_fill(is_start, kNoPreviousAction),
         step_index.div(static_cast<double>(history_.max_step_index)),
         (is_float ? observations : convert_to_float(observations, env_spec_)).flatten(1)},
        1);
  }

  std::unique_ptr<QFunction> network_;
  Spec env_spec_;
  History history_;
  int64_t frame_size_;
  Tensor choice_strides_;  // of each choice in a numbered action; otherwise undefined
};

}  // namespace

std::unique_ptr<QFunction> add_history_state(std::unique_ptr<QFunction> network, const Spec& spec) {
  if (spec.history.length == 0) return network;
  return std::make_unique<HistoryPolicy>(std::move(network), spec);
}

void write_history_action(const Spec& spec, std::span<const int64_t> action,
                          std::span<float> state) {
  const std::vector<int64_t> env_action = to_env_action(spec, action);
  const std::span<float> entries = state.last(env_action.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    const int64_t first = spec.choices.empty() ? spec.first_action : spec.choices[i].first;
    entries[i] = static_cast<float>(env_action[i] - first);
  }
}

}  // namespace dqn
