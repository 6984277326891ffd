// A plug-in with an observation of two parts and an action of two choices. A camera shows which row
// of a room is in use, and a switch shows the level that is wanted. Light that row at that level.
#include <dqn/plugin.h>

#include <algorithm>
#include <random>

class Lights final : public dqn::plugin::Environment {
 public:
  dqn::plugin::Spec spec() const override {
    dqn::plugin::Spec spec;
    spec.parts = {{"camera", {kSide, kSide}, /*bytes=*/true},
                  {"level", {1}, /*bytes=*/false, /*categories=*/3, /*first=*/1}};
    spec.choices = {{kSide, /*first=*/0}, {3, /*first=*/1}};
    return spec;
  }

  void reset(uint64_t seed) override {
    std::mt19937_64 random(seed);
    row_ = static_cast<int64_t>(random() % kSide);
    level_ = static_cast<int64_t>(1 + random() % 3);
  }

  dqn::plugin::Outcome step_choices(const std::vector<int64_t>& action) override {
    return {(action[0] == row_ ? 0.5 : 0) + (action[1] == level_ ? 0.5 : 0), /*terminated=*/true};
  }

  void observe_parts(const dqn::plugin::Parts& out) const override {
    uint8_t* const camera = out.bytes("camera");
    std::fill_n(camera, kSide * kSide, 0);
    std::fill_n(camera + row_ * kSide, kSide, 255);
    *out.floats("level") = static_cast<float>(level_);
  }

 private:
  static constexpr int64_t kSide = 8;
  int64_t row_ = 0;
  int64_t level_ = 1;
};

DQN_EXPORT(Lights)
