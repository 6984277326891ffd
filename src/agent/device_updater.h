#pragma once

#include "agent/device_frames.h"
#include "agent/updater.h"

namespace dqn {

// Enqueues updates on an accelerator. Each host-sampled batch is uploaded in a single transfer.
class DeviceUpdater final : public Updater {
 public:
  // `is_capturable`: the update never synchronizes with the host, so it can be a CUDA graph.
  // `frames` is required if `source` samples frame indices.
  DeviceUpdater(Accelerator& accelerator, ExperienceSource& source, Learner& learner,
                bool is_capturable, DeviceFrames* frames = nullptr);

  void run_update(double learning_rate) override;
  UpdateResult collect_results() override;
  void recapture_graph() override;

 private:
  void enqueue_update();

  Accelerator& accelerator_;
  ExperienceSource& source_;
  Learner& learner_;
  bool is_capturable_;
  DeviceFrames* frames_;
  std::vector<std::pair<Tensor, int64_t>> staged_tensors_;  // host tensor, staging byte offset
  Tensor staging_buffer_;
  Transitions batch_;  // Views of `staging_buffer_`.
  Tensor host_schedule_;
  Tensor sums_;  // [sum of losses, sum of gradient norms]
  Tensor td_errors_;
  std::vector<std::pair<ExperienceSource::TdErrorCallback, Tensor>> pending_feedback_;
  std::function<void()> launch_update_;
};

}  // namespace dqn
