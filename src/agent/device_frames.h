#pragma once

#include "ops/accelerator.h"
#include "replay/replay_buffer.h"

namespace dqn {

// A device mirror of the replay ring's frames, so that a batch uploads only frame indices.
class DeviceFrames {
 public:
  // Whether there is an `accelerator`, and the mirror is worthwhile and fits in its memory.
  static bool should_mirror(const Accelerator* accelerator, const Spec& spec,
                            const ReplayConfig& config);

  // `replay` must sample frame indices instead of observations.
  DeviceFrames(Accelerator& accelerator, const Spec& spec, const ReplayBuffer& replay);

  // Call `upload_head` after the ring writes its head row, and `upload_all` after a restore.
  void upload_head() { upload_frames(ring_.head(), ring_.env_count()); }
  void upload_all();

  // Call before uploading `batch`. Uploads the episode-final frames that it references, which the
  // ring stores separately, and rewrites its indices to point at the device copies.
  void upload_final_frames(const Transitions& batch);
  // Returns the observations for `frame_indices`. Both tensors are on the device.
  [[nodiscard]] Tensor gather_observations(const Tensor& frame_indices) const;

 private:
  void upload_frames(int64_t first_slot, int64_t slot_count);

  Accelerator& accelerator_;
  Spec spec_;
  const RingBuffer& ring_;
  // The ring's frames, one frame of zeros, then the episode-final frames of the current batch.
  Tensor frames_;
};

}  // namespace dqn
