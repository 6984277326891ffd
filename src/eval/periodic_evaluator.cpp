#include "eval/periodic_evaluator.h"

#include <fmt/format.h>

#include "eval/successive_rejects.h"
#include "replay/replay_buffer.h"

namespace dqn {
namespace {

// Interleaves the values of all ranks, truncated to the smallest rank's count.
std::vector<double> all_gather_interleaved(const std::vector<double>& local, Communicator& ranks) {
  const auto min_count =
      static_cast<size_t>(-ranks.all_reduce_max(-static_cast<double>(local.size())));
  std::vector<double> values(min_count * ranks.size());
  for (size_t i = 0; i < min_count; ++i) values[i * ranks.size() + ranks.rank()] = local[i];
  ranks.all_reduce_sum(values);
  return values;
}

EpisodeResults run_and_count_steps(EvaluationRunner& runner, QFunction& policy,
                                   std::string_view stream_name, Evaluator::Request request) {
  EpisodeResults results;
  request.after_episode = [&](const Episode& episode) { results.step_count += episode.length; };
  results.returns = runner.run_episodes(policy, stream_name, request).list_returns();
  return results;
}

}  // namespace

PeriodicEvaluator::PeriodicEvaluator(const Backend& backend, const Config& config, const Spec& spec,
                                     Agent& agent, EvaluationRunner* runner,
                                     std::shared_ptr<const Scoring> scoring,
                                     const TrainingCounters& counters, Communicator& ranks)
    : backend_(backend),
      config_(config.evaluation),
      spec_(spec),
      agent_(agent),
      runner_(runner),
      scoring_(std::move(scoring)),
      counters_(counters),
      ranks_(ranks) {
  if (config_.interval == 0) return;
  // A task's own score is deterministic, so candidates need no second evaluation.
  tracker_ = std::make_unique<BestPolicyTracker>(
      [this, config](int64_t member_index) {
        return make_q_function(backend_, config.get_member(member_index).learner.network, spec_);
      },
      scoring_ ? 1 : BestPolicyTracker::kMaxCandidates, config.count_members());
}

bool PeriodicEvaluator::is_due() const {
  const StepRange elapsed{evaluated_step_, counters_.step_count()};
  if (config_.interval == 0 || elapsed.count_multiples(config_.interval) == 0) return false;
  const bool is_ready = runner_ == nullptr || runner_->is_ready(std::ssize(agent_.list_members()));
  return ranks_.all_reduce_max(is_ready ? 0 : 1) == 0;
}

void PeriodicEvaluator::evaluate(Recorder& recorder, bool is_last, double progress) {
  const std::vector<int64_t> member_indices = agent_.list_members();
  const Evaluator::Request request =
      scoring_ ? Evaluator::Request()
               : runner_->make_periodic_request(/*is_only=*/is_last && evaluated_step_ == 0,
                                                std::ssize(member_indices));
  std::vector<Candidate> candidates;
  std::optional<double> validation_return;
  for (const int64_t member_index : member_indices) {
    QFunction& policy = agent_.get_member(member_index).evaluation_policy();
    std::optional<Candidate> candidate;
    if (scoring_) {
      const auto validation = scoring_->run_validation(policy, backend_);
      candidate = {.score = validation.selection_score};
      validation_return = validation.reported_return;
    } else {
      candidate = evaluate_candidate(policy, request);
    }
    if (!candidate) return;
    ranks_.all_reduce_sum(std::span(&candidate->score, 1));
    candidate->score /= ranks_.size();
    candidate->member_index = member_index;
    candidates.push_back(std::move(*candidate));
  }
  std::vector<const Candidate*> pointers(candidates.size());
  std::ranges::transform(candidates, pointers.begin(),
                         [](const Candidate& candidate) { return &candidate; });
  const std::vector<double> scores = compute_paired_scores(pointers);
  Candidate& best = candidates[std::ranges::max_element(scores) - scores.begin()];
  Agent& member = agent_.get_member(best.member_index);
  best.step = evaluated_step_ = counters_.step_count();
  best.n_step = member.replay() != nullptr ? member.replay()->get_n_step() : 0;
  const std::optional<double> mean_return = scoring_ ? validation_return : best.score;
  tracker_->add_candidate(std::move(best), member.evaluation_policy());
  agent_.on_evaluation(scores, progress);
  if (mean_return)
    recorder.record(EvaluationRecord{evaluated_step_, counters_.episode_count(), *mean_return});
}

// Uses the same seeds each time, so that score differences are due to the policies.
std::optional<Candidate> PeriodicEvaluator::evaluate_candidate(QFunction& policy,
                                                               const Evaluator::Request& request) {
  EpisodeResults results;
  // If interrupted, every rank finds no returns.
  run_interruptibly(
      [&] { results = run_and_count_steps(*runner_, policy, "periodic evaluation", request); });
  Candidate candidate{.score = compute_mean(results.returns),
                      .returns = all_gather_interleaved(results.returns, ranks_)};
  if (candidate.returns.empty()) return std::nullopt;
  candidate.mean_length =
      static_cast<double>(results.step_count) / static_cast<double>(results.returns.size());
  if (spec_.time_limit == 0) candidate.time_limit = runner_->get_time_limit();
  return candidate;
}

HealthMetrics::ReturnDifference PeriodicEvaluator::select_final_policy() {
  if (get_best() == nullptr || scoring_ || has_reached_target()) return {};
  const SelectionResult result = run_successive_rejects(
      tracker_->list_candidates(),
      runner_->make_final_request(EvaluationRunner::kStageShare).step_budget,
      static_cast<double>(runner_->get_mean_episode_length()),
      [&](const Candidate& candidate, int64_t round, int64_t episode_count) {
        const std::string stream = fmt::format("policy selection, round {}", round + 1);
        return run_and_count_steps(*runner_, *candidate.policy, stream, {episode_count});
      });
  tracker_->set_winner(*result.winner);
  if (result.differences_from_last.empty()) return {};
  const SampleMean difference(result.differences_from_last);
  return {difference.value, difference.standard_error, difference.count};
}

bool PeriodicEvaluator::has_reached_target() const {
  const Candidate* const best = config_.target_return ? get_best() : nullptr;
  return best != nullptr && best->score >= config_.target_return &&
         counters_.step_count() >= best->step;
}

void PeriodicEvaluator::visit(StateVisitor& visitor) {
  if (tracker_) tracker_->visit(visitor);
  visitor.visit_count("evaluated_step", evaluated_step_);
}

}  // namespace dqn
