#pragma once

#include <limits>
#include <optional>

#include "config/config.h"
#include "core/value_normalization.h"
#include "replay/hindsight.h"
#include "replay/sequences.h"
#include "replay/sum_tree.h"

namespace dqn {

// Samples batches from a RingBuffer, with replacement. Prioritized replay (Schaul and others, 2016)
// samples transition i with probability P_i proportional to |td_error_i|^alpha, and weights its
// loss by (min P / P_i)^beta. Hindsight goals are sampled independently, so the weights stay valid.
class ReplayBuffer final : public ExperienceSource {
 public:
  // If `by_reference`, batches hold frame references: see Frames::is_by_reference.
  // With a `writer`, this buffer samples that one's transitions, and keeps only its own priorities
  // and random stream. Call each of `start` and `add` on the writer first.
  ReplayBuffer(const Spec& spec, const ReplayConfig& config, bool by_reference = false,
               const ReplayBuffer* writer = nullptr);

  static double estimate_bytes(const Spec& spec, const ReplayConfig& config);

  ReplayBuffer(const ReplayBuffer&) = delete;  // sequence_reader_ holds a reference to rule_
  ReplayBuffer& operator=(const ReplayBuffer&) = delete;

  void start(const Observations& initial_observations);
  // New transitions get the maximum priority seen so far.
  void add(std::span<const int64_t> actions, const Step& step, const float* states = nullptr);
  // Call after each `add`. Does nothing unless the spec has goals.
  void relabel(const HindsightRelabeler::GoalRewardFunction& compute_rewards) {
    if (hindsight_ && is_writer_) hindsight_->relabel(compute_rewards);
  }
  [[nodiscard]] int64_t size() const { return ring_->size(); }
  void set_normalization(const ValueNormalization& normalization) {
    rule_.reward_factor = ring_->reward_scale() / normalization.scale;
    rule_.value_offset = normalization.offset / normalization.scale;
  }
  [[nodiscard]] const ReturnRule& return_rule() const { return rule_; }
  // Restricts uniform sampling to the latest `transition_count` transitions.
  void set_sampling_window(int64_t transition_count) { sampling_window_ = transition_count; }
  // Does not affect sequences, whose layout is fixed at construction.
  void set_n_step(int64_t n_step) { n_step_ = n_step; }
  [[nodiscard]] int64_t get_n_step() const { return n_step_; }

  [[nodiscard]] const Transitions& batch() const override { return batch_; }
  // Makes `sample` fill the tensors of `batch`, which must have the same shapes as batch().
  void share_batch(const Transitions& batch) { batch_ = batch; }
  // `progress` anneals beta.
  void sample(double progress) override;
  void read_transitions(std::span<const int64_t> slots);  // fills the batch without sampling
  // The callback updates the priorities. It is empty for uniform replay.
  TdErrorCallback make_td_error_callback() override;

  [[nodiscard]] const RingBuffer& ring() const { return *ring_; }
  [[nodiscard]] const HindsightRelabeler* hindsight() const { return hindsight_.get(); }
  // The slots of the latest batch; empty until this process has sampled one.
  [[nodiscard]] std::span<const int64_t> sampled_slots() const { return sampled_slots_; }

  void visit(StateVisitor& state);
  // Replaces `visit` for a uniform buffer whose contents can be rebuilt.
  void visit_rng(StateVisitor& state) { state.visit_component("random", rng_); }

 private:
  void read_sampled_slots();
  void relabel_batch();
  void sample_by_priority(SumTree& priorities, double progress);

  bool is_writer_;
  std::shared_ptr<RingBuffer> ring_;
  std::shared_ptr<HindsightRelabeler> hindsight_;  // may be null
  int64_t sampling_window_ = std::numeric_limits<int64_t>::max();
  int64_t batch_size_;
  int64_t n_step_;
  ReturnRule rule_;
  float alpha_;
  double initial_beta_;
  Random rng_;
  std::optional<SumTree> priorities_;  // raised to alpha
  float max_priority_ = 1;
  std::optional<SequenceReader> sequence_reader_;
  Transitions batch_;
  std::vector<int64_t> sampled_slots_;
  std::vector<float> weights_;  // per sample: priorities, or importance weights after `sample`
  std::vector<double> double_targets_;  // used above SumTree::kMaxLeavesForFloat
  // Scratch for `add`: the row just written, followed by the evicted row.
  std::vector<int64_t> changed_slots_;
  std::vector<float> changed_priorities_;
};

}  // namespace dqn
