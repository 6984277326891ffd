#include "agent/device_frames.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

namespace dqn {

bool DeviceFrames::should_mirror(const Accelerator* accelerator, const Spec& spec,
                                 const ReplayConfig& config) {
  // Smaller observations are cheaper to upload with each batch than to mirror on the device.
  constexpr int64_t kMinObservationBytes = 1024;
  // Hindsight rewrites observations on the host.
  return accelerator != nullptr && !spec.goals && config.may_keep_frames_on_device &&
         spec.observation_bytes() >= kMinObservationBytes &&
         ReplayBuffer::estimate_bytes(spec, config) < accelerator->get_free_bytes() / 2;
}

DeviceFrames::DeviceFrames(Accelerator& accelerator, const Spec& spec, const ReplayBuffer& replay)
    : accelerator_(accelerator),
      spec_(spec),
      ring_(replay.ring()),
      frames_(at::zeros({ring_.slot_count() + 1 + replay.batch().observation.size(0),
                         spec.observation_bytes() / spec.frames},
                        at::TensorOptions(at::kByte).device(accelerator.device()))) {}

void DeviceFrames::upload_all() {
  const int64_t chunk_size = 1 + (int64_t{64} << 20) / spec_.observation_bytes();
  for (int64_t first_slot = 0; first_slot < ring_.used_slot_count(); first_slot += chunk_size) {
    upload_frames(first_slot, std::min(chunk_size, ring_.used_slot_count() - first_slot));
    frames_[0].cpu();  // Synchronizes, so that chunks do not accumulate in pinned memory.
  }
}

void DeviceFrames::upload_frames(int64_t first_slot, int64_t slot_count) {
  const Tensor pinned = accelerator_.allocate_staging_buffer(slot_count * frames_.size(1));
  std::memcpy(data<std::byte>(pinned), ring_.get_frame(first_slot), pinned.nbytes());
  accelerator_.upload(frames_.narrow(0, first_slot, slot_count).view(-1), pinned);
}

void DeviceFrames::upload_final_frames(const Transitions& batch) {
  std::vector<int64_t> final_indices;
  for (const Tensor& column : {batch.observation, batch.next_observation}) {
    for (int64_t& frame_index : std::span(data<int64_t>(column), column.numel())) {
      if (frame_index <= ring_.slot_count()) continue;
      final_indices.push_back(frame_index);
      frame_index = ring_.slot_count() + std::ssize(final_indices);
    }
  }
  if (final_indices.empty()) return;
  const Tensor destination = frames_.narrow(0, ring_.slot_count() + 1, std::ssize(final_indices));
  const Tensor pinned = accelerator_.allocate_staging_buffer(destination.numel());
  for (std::byte* frame = data<std::byte>(pinned); const int64_t frame_index : final_indices)
    frame = std::copy_n(ring_.get_frame(frame_index), frames_.size(1), frame);
  accelerator_.upload(destination.view(-1), pinned);
}

Tensor DeviceFrames::gather_observations(const Tensor& frame_indices) const {
  if (!frame_indices.defined()) return frame_indices;
  const Tensor bytes = frames_.index_select(0, frame_indices.view(-1));
  return (spec_.type == ObservationType::float32 ? bytes.view(at::kFloat) : bytes)
      .view(get_batch_shape(spec_, frame_indices.size(0)));
}

}  // namespace dqn
