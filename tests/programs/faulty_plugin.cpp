// A plug-in that injects the fault named by env_kwargs.
#include <dqn/plugin.h>

#include <cmath>

class FaultyEnvironment : public dqn::plugin::Environment {
 public:
  explicit FaultyEnvironment(std::string fault) : fault_(std::move(fault)) {
    if (fault_ == "construct") throw std::runtime_error("no licence");
  }

  dqn::plugin::Spec spec() const override {
    return {.shape = {fault_ == "shape" ? 0 : 3}, .actions = 2, .time_limit = 10, .masked = true};
  }
  void reset(uint64_t /*seed*/) override {}
  dqn::plugin::Outcome step(int64_t /*action*/) override {
    if (++step_count_ == 500 && fault_ == "throw") throw std::runtime_error("the belt jammed");
    return {.reward = fault_ == "nan" ? NAN : 1};
  }
  void observe(float* out) const override {
    const int write_count =
        3 + static_cast<int>(fault_ == "long") - static_cast<int>(fault_ == "short");
    for (int i = 0; i < write_count; ++i) out[i] = 0;
  }
  bool legal(int64_t /*action*/) const override { return fault_ != "mask"; }

 private:
  std::string fault_;
  int step_count_ = 0;
};

DQN_EXPORT(FaultyEnvironment)
