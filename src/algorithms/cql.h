#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "agent/imitation_loss.h"
#include "agent/replay_agent.h"
#include "replay/log_buffer.h"

// Conservative Q-learning (Kumar and others, 2020) adds to DQN's loss
//   alpha * (logsumexp Q(s, .) - Q(s, a)),
// which suppresses the actions that a log does not take.
namespace dqn {

// Updates on demonstrations before the first online batch.
constexpr int64_t kPretrainingUpdates = 2000;

// Q is divided by the rewards' deviation, so that alpha has no unit.
inline Tensor compute_cql_penalty(const Backend& backend, const Head& head, const Tensor& outputs,
                                  const Transitions& batch,
                                  const ScaledHyperparameters& hyperparameters) {
  const Tensor q = head.compute_values(outputs);
  const double deviation = hyperparameters.reward_stddev;
  // A cross-entropy constrains the mean less than a squared error does, by the variance of the
  // returns. Their deviation is taken to be a tenth of the support.
  const auto support = head.get_support();
  const double scale = support ? std::min(std::pow(10 * deviation / support->width(), 2), 1.0) : 1;
  const Tensor alpha = batch.penalty_weight.mul(head.get_loss_term_count() * scale);
  return compute_imitation_loss(backend, deviation == 1 ? q : q.div(deviation), batch.action,
                                batch.weight.defined() ? alpha.mul(batch.weight) : alpha);
}

// Batches from a log, with each transition's alpha as its penalty_weight. If there is an `online`
// buffer, its batches alternate with those, and have no penalty.
class CqlSource final : public ExperienceSource {
 public:
  CqlSource(const AgentContext& context, ReplayBuffer* online)
      : log_(context.log, context.spec, context.config.replay),
        online_(online),
        fixed_alpha_(context.config.agent.penalty_weight),
        batch_size_(context.config.replay.batch.size),
        batch_((online != nullptr ? *online : log_.buffer()).batch()),
        slots_(make_host_tensor(batch_.reward.sizes(), at::kLong)),
        alpha_factors_(compute_alpha_factors(context.log)) {
    Transitions log_batch = batch_;
    log_batch.slot = slots_;
    log_.buffer().share_batch(log_batch);
    batch_.penalty_weight = make_host_tensor(batch_.reward.sizes());
  }

  void add_penalty(Learner& learner, const Backend& backend) const {
    if (fixed_alpha_ != 0.0) learner.set_penalty(std::bind_front(compute_cql_penalty, backend));
  }

  [[nodiscard]] ReplayBuffer& log_buffer() { return log_.buffer(); }
  [[nodiscard]] const ReplayBuffer& log_buffer() const { return log_.buffer(); }

  [[nodiscard]] const Transitions& batch() const override { return batch_; }

  void sample(double progress) override {
    const bool is_online =
        is_online_batch_ == 0 && online_ != nullptr && online_->size() >= batch_size_;
    is_online_batch_ = is_online ? 1 : 0;
    // Alpha decays from mostly imitation to just enough to suppress the actions that the log lacks.
    constexpr double kInitialAlpha = 10;
    constexpr double kFinalAlpha = 0.003;
    // Online experience corrects overestimates, so there alpha falls in half the run.
    const double exponent = std::min(online_ != nullptr ? 2 * progress : progress, 1.0);
    const double alpha =
        fixed_alpha_.value_or(kInitialAlpha * std::pow(kFinalAlpha / kInitialAlpha, exponent));
    std::fill_n(data(batch_.penalty_weight), batch_.penalty_weight.numel(), is_online ? 0 : alpha);
    if (batch_.weight.defined()) std::fill_n(data(batch_.weight), batch_.weight.numel(), 1.0F);
    (is_online ? *online_ : log_.buffer()).sample(progress);
    for (int64_t i = 0; !alpha_factors_.empty() && i < slots_.numel(); ++i)
      data(batch_.penalty_weight)[i] *= alpha_factors_[data<int64_t>(slots_)[i]];
  }

  TdErrorCallback make_td_error_callback() override {
    return is_online_batch_ != 0 ? online_->make_td_error_callback() : TdErrorCallback();
  }

  void visit(StateVisitor& state) {
    log_.visit(state);
    state.visit_indices("own_turn", {&is_online_batch_, 1}, 0, online_ != nullptr ? 2 : 1);
  }

 private:
  // In states with few logged rows, the policy keeps closer to them (Laroche and others, 2019).
  // They are seldom sampled, so only a large factor on alpha outweighs the extrapolation from other
  // rows. If there are many, the factors are scaled down, or they would dominate the loss.
  static std::vector<float> compute_alpha_factors(const LogSubset& log) {
    constexpr float kMinInverseCount = 0.1F;
    constexpr double kMaxFactor = 100;
    constexpr double kMaxMeanFactor = 0.01;
    std::vector<float> factors = log.inverse_counts;
    std::ranges::replace_if(factors, [](float factor) { return factor <= kMinInverseCount; }, 0.0F);
    const double sum = std::accumulate(factors.begin(), factors.end(), 1e-9);
    const double scale =
        std::min(kMaxFactor, kMaxMeanFactor * static_cast<double>(factors.size()) / sum);
    for (float& factor : factors) factor = static_cast<float>(1 + scale * factor);
    // With ratings, the penalty favours the best action of each state, and not every logged one.
    if (!log.ratings.empty()) factors.resize(log.ratings.size(), 1);
    for (size_t slot = 0; slot < log.ratings.size(); ++slot) {
      if (log.ratings[slot] != ActionRating::kBest) factors[slot] = 0;
    }
    return factors;
  }

  LogBuffer log_;
  ReplayBuffer* online_;
  std::optional<double> fixed_alpha_;
  int64_t batch_size_;
  Transitions batch_;
  Tensor slots_;                      // of the last batch from the log
  std::vector<float> alpha_factors_;  // for each slot, or empty
  int64_t is_online_batch_ = 0;
};

// Offline: learns from the log alone.
class CqlAgent final : public NetworkAgent {
 public:
  explicit CqlAgent(const AgentContext& context)
      : NetworkAgent(context, make_target_network), source_(context, nullptr) {
    source_.add_penalty(learner(), context.backend);
    add_buffer(source_.log_buffer());
    set_source(source_);
  }

  [[nodiscard]] const ReplayBuffer* replay() const override { return &source_.log_buffer(); }

  void start_offline() override {
    const RingBuffer& log = source_.log_buffer().ring();
    Frames first(context().spec, 1);
    log.copy_observation(log.slot(0), first, 0);
    initialize_inputs(first.observations());
    fit_normalizers(log, kPretrainingUpdates);
  }

  // The log does not change, but the values may outgrow a support.
  void begin_offline_step(StepRange steps) override {
    const RingBuffer& log = source_.log_buffer().ring();
    if (context().config.learner.network.head.has_auto_support() &&
        return_normalizer()->is_update_due(log, steps))
      update_return_normalization(log, steps.after, nullptr);
  }

  void visit(StateVisitor& state) override {
    NetworkAgent::visit(state);
    state.visit_component("logged", source_);
  }

 private:
  CqlSource source_;
};

// Online, with a log as demonstrations: pretrains on it, and then takes every second batch from it.
class DemonstrationAgent final : public ReplayAgent {
 public:
  explicit DemonstrationAgent(const AgentContext& context)
      : ReplayAgent(context, make_target_network), source_(context, &buffer()) {
    source_.add_penalty(learner(), context.backend);
    add_buffer(source_.log_buffer());
    set_source(source_);
  }

  [[nodiscard]] int64_t count_due_updates(StepRange steps) const override {
    return steps.before == 0 ? kPretrainingUpdates : ReplayAgent::count_due_updates(steps);
  }

  void visit(StateVisitor& state) override {
    ReplayAgent::visit(state);
    state.visit_component("logged", source_);
  }

 private:
  void on_first_reset() override {
    fit_normalizers(source_.log_buffer().ring(), kPretrainingUpdates);
  }

  CqlSource source_;
};

// DQN whose first steps a baseline plays. Few steps cannot rank the other actions, so the
// conservative penalty keeps the policy on the actions in replay. Like a prior, its weight falls as
// the steps grow, counted in horizons of 1 / (1 - gamma). So the member of a population with the
// longest horizon imitates the baseline longest, and is there for evaluation to fall back on.
class GuidedAgent final : public ReplayAgent {
 public:
  explicit GuidedAgent(const AgentContext& context) : ReplayAgent(context, make_target_network) {
    Transitions batch = buffer().batch();
    batch.penalty_weight = make_host_tensor(batch.reward.sizes());
    buffer().share_batch(batch);
    learner().set_penalty(std::bind_front(compute_cql_penalty, context.backend));
    set_source(buffer());
  }

  void observe(std::span<const int64_t> actions, const Tensor& states, const Step& step,
               StepRange steps) override {
    ReplayAgent::observe(actions, states, step, steps);
    step_count_ = steps.after;
  }

  void update(double learning_rate, double progress) override {
    constexpr double kUnitWeightHorizons = 3;
    constexpr double kMaxWeight = 10;
    constexpr double kMinWeight = 0.003;
    const double horizon = 1 / std::clamp(1 - context().config.replay.gamma, 0.001, 0.01);
    const double weight = std::min(
        std::pow(kUnitWeightHorizons * horizon / static_cast<double>(step_count_), 2), kMaxWeight);
    const Tensor& weights = buffer().batch().penalty_weight;
    std::fill_n(data(weights), weights.numel(), weight < kMinWeight ? 0 : weight);
    // An update that a device has recorded keeps its penalty, with the weight 0.
    if (weight < kMinWeight && context().accelerator == nullptr) learner().set_penalty({});
    ReplayAgent::update(learning_rate, progress);
  }

  void visit(StateVisitor& state) override {
    ReplayAgent::visit(state);
    state.visit_count("guided_steps", step_count_);
  }

 private:
  int64_t step_count_ = 0;
};

}  // namespace dqn
