// A one-dimensional walk to a goal that allows only one instance at a time. env_kwargs is
// "FAULT STEP". The fault is injected at that step only if the file "armed" exists in the
// working directory.
#include <dqn/plugin.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>

namespace {

int instance_count = 0;

}  // namespace

class Simulator : public dqn::plugin::Environment {
 public:
  explicit Simulator(const std::string& settings) {
    std::istringstream(settings) >> fault_ >> fault_step_;
    if (instance_count > 0) throw std::runtime_error("the licence is in use");
    ++instance_count;
  }
  ~Simulator() override { --instance_count; }
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;

  dqn::plugin::Spec spec() const override { return {.shape = {1}, .actions = 3, .time_limit = 20}; }
  void reset(uint64_t seed) override { position_ = static_cast<int>(seed % 9) - 4; }
  dqn::plugin::Outcome step(int64_t action) override {
    if (++step_count_ == fault_step_ && access("armed", F_OK) == 0) return trigger_fault();
    position_ = std::clamp(position_ + static_cast<int>(action) - 1, -5, 5);
    return {.reward = position_ == 5 ? 1 : -0.02, .terminated = position_ == 5};
  }
  void observe(float* out) const override { out[0] = static_cast<float>(position_); }
  std::optional<std::string> save() const override { return std::to_string(position_); }
  void load(const std::string& state) override { position_ = std::stoi(state); }

 private:
  dqn::plugin::Outcome trigger_fault() {
    unlink("armed");
    if (fault_ == "raise") throw std::runtime_error("the simulator went away");
    if (fault_ == "exit") std::_Exit(3);
    while (fault_ == "sleep") pause();
    // Spends most of its time inside the allocator, where a thread cannot be stopped safely.
    while (fault_ == "hang") scratch_ = std::string(100'000 + ++step_count_ % 999, 'x');
    return {.reward = NAN};
  }

  std::string fault_;
  int64_t fault_step_ = 0;
  int64_t step_count_ = 0;
  int position_ = 0;
  std::string scratch_;
};

DQN_EXPORT(Simulator)
