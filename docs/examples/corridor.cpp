// A plug-in: fetch the key from one end of a corridor, then open the door at the other.
#include <dqn/plugin.h>

class Corridor : public dqn::plugin::Environment {
 public:
  dqn::plugin::Spec spec() const override {
    return {.shape = {2},
            .actions = 3,
            .time_limit = 60,
            .masked = true,
            .action_names = {"left", "right", "use"}};
  }

  void reset(uint64_t seed) override {
    place_ = static_cast<int>(seed % (kDoor + 1));
    has_key_ = false;
  }

  dqn::plugin::Outcome step(int64_t action) override {
    if (action == 2 && has_key_) return {.reward = 1, .terminated = true};
    if (action == 2) has_key_ = true;
    if (action < 2) place_ += action == 0 ? -1 : 1;
    return {.reward = -0.01};
  }

  void observe(float* out) const override {
    out[0] = static_cast<float>(place_);
    out[1] = has_key_ ? 1 : 0;
  }

  bool legal(int64_t action) const override {
    if (action == 2) return place_ == (has_key_ ? kDoor : 0);
    return action == 0 ? place_ > 0 : place_ < kDoor;
  }

  // Optional: with these two, a stopped run resumes exactly.
  std::optional<std::string> save() const override {
    return std::to_string(2 * place_ + (has_key_ ? 1 : 0));
  }
  void load(const std::string& state) override {
    place_ = std::stoi(state) / 2;
    has_key_ = std::stoi(state) % 2 == 1;
  }

 private:
  static constexpr int kDoor = 7;
  int place_ = 0;
  bool has_key_ = false;
};

DQN_EXPORT(Corridor)
