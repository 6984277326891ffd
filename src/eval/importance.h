#pragma once

#include "env/input_names.h"
#include "eval/decision_sample.h"

// How a policy's decisions depend on its inputs, measured by replacing one input at a time.
namespace dqn {

// Permutation importance (Breiman, 2001): the input takes its value from another decision.
struct InputImportance {
  // The mean Q-value that the changed decisions lose, in reward units. A change between actions of
  // nearly equal value counts for little, so an input that only breaks ties ranks low.
  double value_loss = 0;
  double change_rate = 0;  // the fraction of the decisions that change
};
std::vector<InputImportance> measure_importance(QFunction& policy, const Spec& spec,
                                                std::span<const NamedInput> inputs,
                                                const Decisions& decisions);

// Up to 32 values that `input` takes in `decisions`, evenly spaced in rank; none for an array.
std::vector<float> list_typical_values(const NamedInput& input, const Decisions& decisions);

struct DecisionExplanation {
  struct Input {
    // The part of `margin` that goes, on average, if this input takes its typical values instead.
    double contribution = 0;
    // The nearest typical value that changes the action, if any does, and that action.
    std::optional<float> tipping_value;
    std::vector<int64_t> tipped_action;
  };

  std::vector<int64_t> action;  // as for Batch::step
  double margin = 0;            // its Q-value minus that of the next best legal action
  std::vector<Input> inputs;
};
// `decision` has one row, and `typical_values` a list for each of `inputs`.
DecisionExplanation explain_decision(QFunction& policy, const Spec& spec,
                                     std::span<const NamedInput> inputs,
                                     std::span<const std::vector<float>> typical_values,
                                     const Decisions& decision);

}  // namespace dqn
