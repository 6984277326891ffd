#include "eval/best_policy_tracker.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/statistics.h"

namespace dqn {
namespace {

bool has_higher_rank(const Candidate& lhs, const Candidate& rhs) {
  return std::pair(lhs.score, lhs.step) > std::pair(rhs.score, rhs.step);
}

bool is_comparable(const Candidate& earlier, const Candidate& later) {
  return earlier.step > 0 && (earlier.time_limit == later.time_limit || earlier.time_limit == 0);
}

}  // namespace

std::vector<double> compute_paired_scores(std::span<const Candidate* const> candidates) {
  const Candidate& reference = **std::ranges::max_element(
      candidates, {}, [](const Candidate* candidate) { return candidate->returns.size(); });
  std::vector<double> scores;
  for (const Candidate* candidate : candidates) {
    const auto shared_returns = std::span(reference.returns).first(candidate->returns.size());
    const bool is_shorter =
        !shared_returns.empty() && shared_returns.size() < reference.returns.size();
    const double seed_luck =
        is_shorter ? compute_mean(shared_returns) - compute_mean(reference.returns) : 0;
    scores.push_back(candidate->score - seed_luck);
  }
  return scores;
}

BestPolicyTracker::BestPolicyTracker(PolicyFactory make_policy, int64_t capacity,
                                     int64_t member_count)
    : make_policy_(std::move(make_policy)), capacity_(capacity), member_count_(member_count) {
  candidates_.push_back({.policy = make_policy_(0)});
  // Checkpoints store these weights, so they must not depend on LibTorch's global generator.
  for (const NamedTensor& parameter : candidates_.front().policy->get_named_tensors())
    parameter.tensor.detach().zero_();
}

void BestPolicyTracker::add_candidate(Candidate candidate, const QFunction& policy) {
  const int64_t step = candidate.step;
  if (recovered_ && step > recovered_until_ && !is_comparable(*recovered_, candidate))
    recovered_.reset();
  candidate.policy = make_policy_(candidate.member_index);
  candidate.policy->copy_from(policy);
  std::erase_if(candidates_, [&](const auto& other) { return !is_comparable(other, candidate); });
  candidates_.push_back(std::move(candidate));
  std::ranges::sort(candidates_, has_higher_rank);
  if (std::ssize(candidates_) <= capacity_) return;
  std::vector<const Candidate*> pointers(candidates_.size());
  std::ranges::transform(candidates_, pointers.begin(),
                         [](const Candidate& other) { return &other; });
  const std::vector<double> scores = compute_paired_scores(pointers);
  // The first is the one to export so far, and the latest stays if there is room.
  size_t worst_index = 0;
  for (size_t i = 1; i < scores.size(); ++i) {
    if (capacity_ > 1 && candidates_[i].step == step) continue;
    if (worst_index == 0 || scores[i] <= scores[worst_index]) worst_index = i;
  }
  candidates_.erase(candidates_.begin() + static_cast<int64_t>(worst_index));
}

const Candidate* BestPolicyTracker::get_best() const {
  if (winner_ != nullptr) return winner_;
  if (!recovered_) return candidates_.front().step > 0 ? &candidates_.front() : nullptr;
  const auto successor = std::ranges::find_if(candidates_, [&](const Candidate& other) {
    return other.step > recovered_until_ && has_higher_rank(other, *recovered_);
  });
  return successor != candidates_.end() ? &*successor : &*recovered_;
}

std::vector<const Candidate*> BestPolicyTracker::list_candidates() const {
  std::vector<const Candidate*> result;
  for (const Candidate& candidate : candidates_) {
    if (candidate.step > 0) result.push_back(&candidate);
  }
  // An exact resume evaluates the recovered policy again, so avoid listing it twice.
  const auto is_recovered = [&](const Candidate* other) {
    return other->step == recovered_->step && other->score == recovered_->score;
  };
  if (recovered_ && std::ranges::none_of(result, is_recovered)) result.push_back(&*recovered_);
  std::ranges::stable_sort(result, {}, &Candidate::step);
  return result;
}

std::string BestPolicyTracker::to_json() const {
  const Candidate* const best = get_best();
  if (best == nullptr) return {};
  const int64_t compared_until = winner_ != nullptr ? list_candidates().back()->step : best->step;
  return nlohmann::json{{"step", best->step},
                        {"compared_until", std::max(compared_until, recovered_until_)},
                        {"best",
                         {{"score", best->score},
                          {"returns", best->returns},
                          {"mean_length", best->mean_length},
                          {"time_limit", best->time_limit},
                          {"member_index", best->member_index},
                          {"n_step", best->n_step}}}}
      .dump();
}

void BestPolicyTracker::recover_candidate(
    const std::string& json, const std::function<void(const Candidate&)>& load_weights) {
  const auto selection = nlohmann::json::parse(json);
  const nlohmann::json& best = selection.at("best");
  Candidate candidate{.step = selection.at("step"),
                      .score = best.at("score"),
                      .returns = best.value("returns", std::vector<double>()),
                      .mean_length = best.value("mean_length", 0.0),
                      .time_limit = best.value("time_limit", int64_t{0}),
                      .member_index = best.value("member_index", int64_t{0}),
                      .n_step = best.value("n_step", int64_t{0})};
  const int64_t compared_until = selection.value("compared_until", candidate.step);
  const int64_t best_step = candidates_.front().step;
  if (compared_until <= best_step && candidate.step == best_step) return;
  candidate.policy = make_policy_(candidate.member_index);
  load_weights(candidate);
  recovered_ = std::move(candidate);
  recovered_until_ = compared_until;
}

void BestPolicyTracker::visit(StateVisitor& visitor) {
  // Formats 1 to 4 store only the first candidate, and no key with the prefix "candidates.".
  candidate_count_ = visitor.restoring() ? 1 : std::ssize(candidates_);
  visitor.visit_indices("candidates.count", {&candidate_count_, 1}, 1, capacity_ + 1);
  candidates_.resize(candidate_count_);
  for (int64_t index = 0; Candidate& candidate : candidates_) {
    const std::string indexed_prefix = fmt::format("candidates.{}.", index);
    const std::string origin_prefix = fmt::format("origins.{}.", index);
    const std::string prefix = index++ == 0 ? "" : indexed_prefix;
    visitor.visit_indices(origin_prefix + "member_index", {&candidate.member_index, 1}, 0,
                          member_count_);
    visitor.visit_count(origin_prefix + "n_step", candidate.n_step);
    if (visitor.restoring()) candidate.policy = make_policy_(candidate.member_index);
    visitor.visit_component(prefix + "best", *candidate.policy);
    visitor.value(prefix + "best_return", candidate.score);
    visitor.visit_count(prefix + "best_step", candidate.step);
    visitor.list(prefix + "choice.returns", candidate.returns);
    visitor.visit_count(prefix + "choice.time_limit", candidate.time_limit);
    visitor.value(indexed_prefix + "mean_length", candidate.mean_length);
  }
}

}  // namespace dqn
