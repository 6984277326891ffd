#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>

#include "net/q_function.h"

namespace dqn {

struct Candidate {
  int64_t step = 0;
  double score = -std::numeric_limits<double>::infinity();
  std::vector<double> returns;  // Their mean is `score`. Empty if the task defines the score.
  double mean_length = 0;       // Mean episode length in steps, or 0 if unknown.
  int64_t time_limit = 0;       // 0 if none. Scores under different limits are not comparable.
  int64_t member_index = 0;     // See Config::get_member.
  int64_t n_step = 0;           // That the learner used at `step`; 0 if unknown.
  std::unique_ptr<QFunction> policy;
};

// The candidates played the same sequence of seeds, but unequal lengths of it. Each score is taken
// relative to the candidate that played most, so that the luck of the seeds cancels.
std::vector<double> compute_paired_scores(std::span<const Candidate* const> candidates);

// Stores the latest and the highest-scoring evaluated policies, and selects the one to export.
class BestPolicyTracker {
 public:
  static constexpr int64_t kMaxCandidates = 5;
  using PolicyFactory = std::function<std::unique_ptr<QFunction>(int64_t member_index)>;

  // With `capacity` 1, only the highest-scoring policy is stored.
  BestPolicyTracker(PolicyFactory make_policy, int64_t capacity, int64_t member_count = 1);

  // Stores `candidate` with a copy of `policy`.
  void add_candidate(Candidate candidate, const QFunction& policy);

  // The winner if set, else the highest score (latest on ties). Null before the first evaluation.
  [[nodiscard]] const Candidate* get_best() const;
  // Sorted by step.
  [[nodiscard]] std::vector<const Candidate*> list_candidates() const;
  // `winner` must come from list_candidates(). Training cannot continue after this call.
  void set_winner(const Candidate& winner) { winner_ = &winner; }

  // Serializes get_best() for the policy file, which may be newer than any checkpoint.
  [[nodiscard]] std::string to_json() const;
  // Restores a candidate from to_json() output. `load_weights` fills in its policy.
  void recover_candidate(const std::string& json,
                         const std::function<void(const Candidate&)>& load_weights);

  void visit(StateVisitor& visitor);

 private:
  PolicyFactory make_policy_;
  int64_t capacity_;
  int64_t member_count_;
  // Sorted best first. Holds one placeholder with step 0 until the first evaluation.
  std::vector<Candidate> candidates_;
  int64_t candidate_count_ = 1;  // A member, since `visit` needs memory that outlives the call.
  // Not checkpointed, so that checkpoints equal those of an uninterrupted run.
  std::optional<Candidate> recovered_;
  int64_t recovered_until_ = 0;  // `recovered_` outscored every policy up to this step.
  const Candidate* winner_ = nullptr;
};

}  // namespace dqn
