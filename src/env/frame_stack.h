#pragma once

#include "env/batch.h"

namespace dqn {

// Concatenates the last `frame_count` observations, oldest first: along a new first dimension, or
// end to end if they have fields. An episode's first frame pads the stack.
BatchMaker stack_frames(BatchMaker make_batch, int64_t frame_count);

// Throws InputError if the observations are already stacks, or would become too large.
Spec make_stacked_spec(const Spec& frame_spec, int64_t frame_count);
Spec make_unstacked_spec(Spec spec, int64_t frame_count);

// Appends `frame` and drops the oldest one, or at an episode's start fills `stack` with `frame`.
void append_frame(std::span<std::byte> stack, std::span<const std::byte> frame, bool is_start);

}  // namespace dqn
