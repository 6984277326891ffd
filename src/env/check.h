#pragma once

#include "env/batch.h"

namespace dqn {

constexpr int64_t kMaxCheckSteps = 64;

void check_spec(const Spec& spec);  // throws InputError
// Derives the shape, type and action count from spec.fields and spec.choices, then checks the spec.
Spec complete_spec(Spec spec);

struct CheckedEnvironment {
  Spec spec;
  bool has_baseline = false;
};
// Takes random steps on a new instance and, if `checks_baseline`, asks any baseline for its action
// before each. Throws InputError on any failure.
CheckedEnvironment check_environment(const BatchMaker& make_batch, bool checks_baseline = false);

}  // namespace dqn
