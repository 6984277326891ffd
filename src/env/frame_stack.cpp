#include "env/frame_stack.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "env/batch_wrapper.h"
#include "env/check.h"

namespace dqn {
namespace {

class FrameStack final : public BatchWrapper {
 public:
  FrameStack(std::unique_ptr<Batch> batch, int64_t frame_count)
      : BatchWrapper(std::move(batch)),
        spec_(make_stacked_spec(inner().spec(), frame_count)),
        inner_step_(inner().spec(), inner().size()),
        stacks_(spec_, inner().size()) {}

  [[nodiscard]] const Spec& spec() const override { return spec_; }

  void reset(uint64_t seed, Observations& out) override {
    inner().reset(seed, inner_step_.next);
    for (int64_t env = 0; env < size(); ++env)
      push_frame(env, inner_step_.next[env], true, out[env]);
  }

  void step(std::span<const int64_t> actions, Step& out) override {
    inner().step(actions, inner_step_);
    for (int64_t env = 0; env < size(); ++env) {
      if (actions[env * spec_.branch_count()] == kIdle) continue;
      out.outcomes[env] = inner_step_.outcomes[env];
      if (out.has_ended(env)) push_frame(env, inner_step_.last[env], false, out.last[env]);
      push_frame(env, inner_step_.next[env], out.has_ended(env), out.next[env]);
    }
  }

  bool visit(StateVisitor& state) override {
    state.visit_component("stacks", stacks_);
    return inner().visit(state);
  }

 private:
  void push_frame(int64_t env, Observation frame, bool is_start, Observation out) {
    append_frame(stacks_[env].bytes, frame.bytes, is_start);
    std::ranges::copy(stacks_[env].bytes, out.bytes.begin());
    std::ranges::copy(frame.mask, out.mask.begin());
  }

  Spec spec_;
  Step inner_step_;
  Observations stacks_;
};

}  // namespace

void append_frame(std::span<std::byte> stack, std::span<const std::byte> frame, bool is_start) {
  auto end = std::shift_left(stack.begin(), stack.end(), std::ssize(is_start ? stack : frame));
  while (end != stack.end()) end = std::ranges::copy(frame, end).out;
}

Spec make_stacked_spec(const Spec& frame_spec, int64_t frame_count) {
  if (frame_count == 1) return frame_spec;
  if (frame_spec.frames > 1) {
    throw InputError(
        fmt::format("frame_stack must be 1, since this environment stacks {} frames itself",
                    frame_spec.frames));
  }
  Spec spec = frame_spec;
  spec.frames = frame_count;
  if (frame_spec.fields.empty()) {
    spec.shape.insert(spec.shape.begin(), frame_count);
  } else {
    spec.shape.front() *= frame_count;
    spec.fields.clear();
    for (int64_t age = frame_count - 1; age >= 0; --age) {
      for (Field field : frame_spec.fields) {
        if (age > 0) field.name += fmt::format(", {} back", age);
        spec.fields.push_back(field);
      }
    }
  }
  check_spec(spec);
  return spec;
}

Spec make_unstacked_spec(Spec spec, int64_t frame_count) {
  if (frame_count == 1) return spec;
  spec.frames = 1;
  if (spec.fields.empty()) {
    spec.shape.erase(spec.shape.begin());
  } else {
    spec.shape.front() /= frame_count;
    spec.fields.erase(spec.fields.begin(),
                      spec.fields.end() - std::ssize(spec.fields) / frame_count);
  }
  return spec;
}

BatchMaker stack_frames(BatchMaker make_batch, int64_t frame_count) {
  if (frame_count == 1) return make_batch;
  return [make_batch = std::move(make_batch), frame_count](int64_t size) {
    return std::make_unique<FrameStack>(make_batch(size), frame_count);
  };
}

}  // namespace dqn
