#include "agent/device_updater.h"

#include <ATen/ceil_div.h>
#include <ATen/ops/stack.h>

namespace dqn {

DeviceUpdater::DeviceUpdater(Accelerator& accelerator, ExperienceSource& source, Learner& learner,
                             bool is_capturable, DeviceFrames* frames)
    : accelerator_(accelerator),
      source_(source),
      learner_(learner),
      is_capturable_(is_capturable),
      frames_(frames),
      batch_(source.batch()),
      host_schedule_(make_host_tensor({2})),
      sums_(learner.online().weights().new_zeros({2})),
      td_errors_(sums_.new_zeros(batch_.reward.sizes())) {
  constexpr int64_t kAlignment = 256;
  Tensor schedule = host_schedule_;
  std::vector<Tensor*> columns{&schedule};
  std::ranges::copy_if(batch_.get_columns(), std::back_inserter(columns), &Tensor::defined);
  int64_t total_bytes = 0;
  for (const Tensor* column : columns) {
    staged_tensors_.emplace_back(*column, total_bytes);
    total_bytes += at::round_up(static_cast<int64_t>(column->nbytes()), kAlignment);
  }
  staging_buffer_ = sums_.new_empty({total_bytes}, at::kByte);
  for (auto it = staged_tensors_.begin(); Tensor* column : columns) {
    const Tensor bytes = staging_buffer_.narrow(0, it++->second, column->nbytes());
    *column = bytes.view(column->scalar_type()).view(column->sizes());
  }
  learner.optimizer().set_device_schedule(schedule);
  recapture_graph();
}

void DeviceUpdater::recapture_graph() {
  launch_update_ = [this] { enqueue_update(); };
  if (is_capturable_) launch_update_ = accelerator_.capture_graph(launch_update_);
}

void DeviceUpdater::run_update(double learning_rate) {
  if (frames_ != nullptr) frames_->upload_final_frames(source_.batch());
  learner_.optimizer().begin_step(learning_rate);
  learner_.optimizer().write_schedule(data(host_schedule_));
  const Tensor pinned = accelerator_.allocate_staging_buffer(staging_buffer_.numel());
  for (const auto& [tensor, offset] : staged_tensors_)
    std::memcpy(data<std::byte>(pinned) + offset, data<std::byte>(tensor), tensor.nbytes());
  accelerator_.upload(staging_buffer_, pinned);
  launch_update_();
  if (auto feedback = source_.make_td_error_callback())
    pending_feedback_.emplace_back(std::move(feedback), td_errors_.clone());
}

void DeviceUpdater::enqueue_update() {
  Transitions batch = batch_;
  if (frames_ != nullptr) {
    batch.observation = frames_->gather_observations(batch.observation);
    batch.next_observation = frames_->gather_observations(batch.next_observation);
  }
  const auto [loss, gradient_norm] = learner_.update(batch);
  sums_.add_(at::stack({loss.mean.detach(), gradient_norm}));
  td_errors_.copy_(loss.td_errors);
}

UpdateResult DeviceUpdater::collect_results() {
  const Tensor sums = sums_.to(at::kCPU, at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  sums_.zero_();
  for (const auto& [feedback, td_errors] : std::exchange(pending_feedback_, {}))
    feedback(td_errors.cpu());
  return {data(sums)[0], data(sums)[1]};
}

}  // namespace dqn
