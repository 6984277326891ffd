// The trainer as a library: walk along a line to the point 5.
#include <dqn/dqn.h>

#include <iostream>

struct Walk : dqn::Environment {
  dqn::Spec spec() const override { return {.shape = {1}, .actions = 2, .time_limit = 30}; }
  void reset(uint64_t /*seed*/, dqn::Observation out) override { out.values()[0] = place = 0; }
  dqn::Outcome step(int64_t action, dqn::Observation out) override {
    out.values()[0] = place += action == 0 ? -1 : 1;
    return {.reward = -1, .terminated = place == 5};
  }
  float place = 0;
};

int main() {
  dqn::Options options;
  options.steps = 20'000;
  const dqn::Results results =
      dqn::train(options, dqn::in_series([] { return std::make_unique<Walk>(); }));
  std::cout << results.runs[0].eval_return.value_or(0) << " in " << results.folder << '\n';
}
