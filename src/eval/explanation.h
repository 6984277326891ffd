#pragma once

#include <nlohmann/json_fwd.hpp>

#include "eval/decision_sample.h"
#include "eval/evaluator.h"

// The contents of explanation.json, which docs/explain.md describes.
namespace dqn {

// The episodes on which a policy was measured, and a way to play their seeds again.
struct ExplanationEpisodes {
  const EvaluationResult& result;
  // Plays `policy` on the seeds of `result` or, to fill `decisions`, on others. The result is empty
  // if the budget of steps allows no episode.
  std::function<EvaluationResult(QFunction& policy, DecisionSample* decisions)> play;
};

// `decisions` are those of `policy`. Without `episodes`, the tree's return is not measured.
nlohmann::ordered_json explain_policy(QFunction& policy, const Spec& spec,
                                      const Decisions& decisions,
                                      const ExplanationEpisodes* episodes);

// The entry `decision` for another observation, from the typical values in `explanation`.
nlohmann::ordered_json explain_observation(QFunction& policy, const Spec& spec,
                                           const nlohmann::ordered_json& explanation,
                                           const Decisions& decision);

// The values of `importance`, in the order of list_inputs; empty if `explanation` is null.
std::vector<double> list_importances(const nlohmann::ordered_json& explanation);

std::string dump_explanation(const nlohmann::ordered_json& explanation);

}  // namespace dqn
