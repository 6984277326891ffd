#include "eval/policy_baseline.h"

#include "agent/actor.h"
#include "core/thread_pool.h"
#include "env/batch_wrapper.h"
#include "env/frame_stack.h"
#include "env/history.h"

namespace dqn {
namespace {

// Keeps a copy of the latest results of a batch.
class RecordingBatch final : public BatchWrapper {
 public:
  explicit RecordingBatch(std::unique_ptr<Batch> batch)
      : BatchWrapper(std::move(batch)), latest_(spec(), size()) {}

  void reset(uint64_t seed, Observations& out) override {
    inner().reset(seed, latest_.next);
    out = latest_.next;
  }
  void step(std::span<const int64_t> actions, Step& out) override {
    inner().step(actions, latest_);
    out = latest_;
  }
  [[nodiscard]] Step& get_latest() { return latest_; }

 private:
  Step latest_;
};

// `batch` gives the policy's inputs, and contains `source`, whose results are passed on.
class PolicyBaselineBatch final : public BatchWrapper {
 public:
  PolicyBaselineBatch(std::unique_ptr<Batch> batch, RecordingBatch& source,
                      const PolicyBaseline& baseline)
      : BatchWrapper(std::move(batch)),
        source_(source),
        inputs_(inner().spec(), size()),
        policy_(baseline.load(backend_, inner().spec())),
        actor_(backend_, inner().spec(), size()) {
    actor_.reset(*policy_);
  }

  [[nodiscard]] const Spec& spec() const override { return source_.spec(); }

  void reset(uint64_t seed, Observations& out) override {
    inner().reset(seed, inputs_.next);
    actor_.reset(*policy_);
    copy_observations(source_.get_latest().next, out);
  }

  void step(std::span<const int64_t> actions, Step& out) override {
    inner().step(actions, inputs_);
    actor_.reset(inputs_);
    copy_observations(source_.get_latest().next, out.next);
    copy_observations(source_.get_latest().last, out.last);
    std::ranges::copy(source_.get_latest().outcomes, out.outcomes.begin());
  }

  bool select_baseline_actions(std::span<int64_t> actions) override {
    // EnvRunner reduces each byte of a mask to 0 or 1, but only outside this wrapper.
    for (int64_t env = 0; env < size(); ++env) {
      for (uint8_t& is_legal : inputs_.next[env].mask) is_legal = is_legal != 0 ? 1 : 0;
    }
    const auto greedy_actions = actor_.select_greedy(*policy_, inputs_.next);
    for (int64_t i = 0; i < std::ssize(actions); ++i) {
      if (actions[i - i % spec().branch_count()] != kIdle) actions[i] = greedy_actions[i];
    }
    return true;
  }

  bool visit(StateVisitor& state) override {
    const auto scope = state.enter_scope("baseline");
    state.visit_component("inputs", inputs_.next);
    state.visit_component("actor", actor_);
    return inner().visit(state);
  }

 private:
  void copy_observations(Observations& source, Observations& out) const {
    std::copy_n(source.bytes(), size() * spec().observation_bytes(), out[0].bytes.data());
    std::copy_n(source.mask(), size() * spec().mask_size(), out[0].mask.data());
  }

  RecordingBatch& source_;
  Step inputs_;
  ThreadPool thread_pool_;
  Backend backend_{.fused = true, .thread_pool = &thread_pool_};
  std::unique_ptr<QFunction> policy_;
  Actor actor_;
};

}  // namespace

BatchMaker add_policy_baseline(BatchMaker make_batch, PolicyBaseline baseline) {
  return [make_batch = std::move(make_batch), baseline = std::move(baseline)](int64_t size) {
    auto source = std::make_unique<RecordingBatch>(make_batch(size));
    RecordingBatch& source_reference = *source;
    const BatchMaker take_source = [&](int64_t /*size*/) { return std::move(source); };
    const BatchMaker make_inputs =
        add_history(stack_frames(take_source, baseline.frame_stack), baseline.history.length,
                    baseline.history.max_step_index);
    return std::make_unique<PolicyBaselineBatch>(make_inputs(size), source_reference, baseline);
  };
}

}  // namespace dqn
