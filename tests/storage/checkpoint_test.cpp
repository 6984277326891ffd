#include <crc32c/crc32c.h>
#include <doctest/doctest.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "env/registry.h"
#include "run/presets.h"
#include "storage/safetensors.h"
#include "support/test_doubles.h"
#include "train/trainer.h"

namespace dqn::test {
namespace {

// Trains a small run for `step_count` steps, and holds its checkpoint in `bytes`.
class CheckpointFixture {
 public:
  explicit CheckpointFixture(const std::string& overrides, int64_t step_count)
      : options_(override_options(
            override_options(preset("grid"), "hidden=3 capacity=12 batch_size=4 eval_episodes=1"),
            overrides)) {
    const auto trainer = make_trainer();
    while (trainer->steps() < step_count) trainer->step();
    replace_file(
        path_, [&](OutputFile& out) { write_state(out, make_visit_function(*trainer), "about"); });
    bytes = read_file(path_, 1U << 30);
  }
  ~CheckpointFixture() { unlink(path_.c_str()); }

  [[nodiscard]] std::unique_ptr<Trainer> restore_trainer(const std::string& contents) const {
    std::ofstream(path_, std::ios::binary) << contents;
    StateFile reader(path_);
    auto trainer = make_trainer();
    reader.restore(make_visit_function(*trainer));
    return trainer;
  }

  // Whether `contents` can be restored and then trained for 30 steps without an error.
  bool can_resume(const std::string& contents) {
    try {
      const auto trainer = restore_trainer(contents);
      for (int step = 0; step < 30; ++step) trainer->step();
      return true;
    } catch (const std::runtime_error&) {
      return false;
    }
  }

  std::string bytes;

 private:
  static StateVisitFunction make_visit_function(Trainer& trainer) {
    return [&](StateVisitor& state) { trainer.visit(state); };
  }
  [[nodiscard]] std::unique_ptr<Trainer> make_trainer() const {
    return std::make_unique<Trainer>(resolve_config(options_),
                                     find_environment(resolve_config(options_).env), 1);
  }

  Options options_;
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("dqn-test-" + std::to_string(getpid()));
};

std::string repair_checksum(std::string contents) {
  const uint32_t checksum = crc32c::Crc32c(contents.data(), contents.size() - 4);
  std::memcpy(contents.data() + contents.size() - 4, &checksum, 4);
  return contents;
}

// Visits a temporary copy of its state, as a wrapper around a physics engine would.
class OpaqueStateEnvironment final : public Environment {
 public:
  [[nodiscard]] Spec spec() const override { return {.shape = {1}, .actions = 2}; }
  void reset(uint64_t /*seed*/, Observation out) override { out.values()[0] = position_ = 0; }
  Outcome step(int64_t /*action*/, Observation out) override {
    out.values()[0] = ++position_;
    return {};
  }
  bool visit(StateVisitor& state) override {
    position_copy_ = position_;
    state.value("position", position_copy_);
    position_ = std::exchange(position_copy_, -1);
    return true;
  }

 private:
  float position_ = 0;
  float position_copy_ = -1;
};

constexpr const char* kAllFeatureOverrides =
    "env=cartpole steps=500 envs=2 replay=prioritized n_step=3 normalize=true epsilon_repeat=4";

}  // namespace

TEST_CASE("an environment's state is saved with the values that it had during visit") {
  const auto make_batch = in_series([] { return std::make_unique<OpaqueStateEnvironment>(); });
  const auto make_visit_function = [](EnvRunner& runner) {
    return [&](StateVisitor& state) { runner.visit(state); };
  };
  const std::array<int64_t, 1> action{};
  EnvRunner original_runner(make_batch(1), 0);
  for (int step = 0; step < 3; ++step) original_runner.step(action);
  const auto path =
      std::filesystem::temp_directory_path() / ("dqn-test-" + std::to_string(getpid()));
  replace_file(path, [&](OutputFile& out) {
    write_state(out, make_visit_function(original_runner), "about");
  });
  EnvRunner restored_runner(make_batch(1), 0);
  StateFile(path).restore(make_visit_function(restored_runner));
  std::filesystem::remove(path);
  CHECK(*reinterpret_cast<const float*>(restored_runner.step(action).next.bytes(0)) == 4);
}

TEST_CASE("resumed at step 1,000 of 2,000, epsilon is 0.525 and the run ends at step 2,000") {
  const CheckpointFixture checkpoint(
      "steps=2000 capacity=5000 epsilon_schedule=linear epsilon_decay=1", 1000);
  const auto trainer = checkpoint.restore_trainer(checkpoint.bytes);
  CHECK(trainer->schedules().get_epsilon() == doctest::Approx(0.525));
  CHECK(StateSnapshot(*trainer).get_blocks().at("replay.ring.reward").size() ==
        1000 * sizeof(float));
  trainer->run();
  CHECK(trainer->steps() == 2000);
}

TEST_CASE("resumed at 150, the target holds step 100's weights, and the next copy is at 200") {
  const auto resume_at_step = [](int64_t step_count) {
    const CheckpointFixture checkpoint("steps=1000 target_every=100", step_count);
    return checkpoint.restore_trainer(checkpoint.bytes);
  };
  const auto step_100_weights = StateSnapshot(*resume_at_step(100)).get_blocks("online.");
  const auto trainer = resume_at_step(150);
  for (; trainer->steps() < 200; trainer->step()) {
    REQUIRE(StateSnapshot(*trainer).get_blocks("target.") == step_100_weights);
  }
  CHECK(StateSnapshot(*trainer).get_blocks("target.") ==
        StateSnapshot(*trainer).get_blocks("online."));
}

TEST_CASE("a checkpoint that is truncated or has a flipped bit is rejected") {
  CheckpointFixture checkpoint(kAllFeatureOverrides, 100);
  REQUIRE(checkpoint.can_resume(checkpoint.bytes));
  Random rng(1, "damage");
  for (size_t offset = 0; offset < checkpoint.bytes.size();
       offset += offset < 16 ? 1 : 1 + rng.uniform_int(12)) {
    CAPTURE(offset);
    std::string corrupted = checkpoint.bytes;
    corrupted[offset] = static_cast<char>(corrupted[offset] ^ (1 << rng.uniform_int(8)));
    REQUIRE(!checkpoint.can_resume(corrupted));
    REQUIRE(!checkpoint.can_resume(checkpoint.bytes.substr(0, offset)));
  }
  CHECK(!checkpoint.can_resume(checkpoint.bytes + '\0'));
}

// The checksum is repaired, so that the corruption reaches the header parser and the components. A
// crash, a sanitizer's report or a huge allocation (std::bad_alloc is not caught) fails the test.
TEST_CASE("fuzzing the checkpoint reader") {
  const char* const round_count_text = std::getenv("DQN_FUZZ_ROUNDS");
  const int round_count = round_count_text != nullptr ? std::stoi(round_count_text) : 2000;
  for (const char* overrides : {kAllFeatureOverrides, "steps=500 agent=tabular"}) {
    CheckpointFixture checkpoint(overrides, 100);
    const int64_t file_size = std::ssize(checkpoint.bytes);
    const auto data_begin = int64_t{8} + static_cast<uint8_t>(checkpoint.bytes[0]) +
                            256 * static_cast<uint8_t>(checkpoint.bytes[1]);
    Random rng(2, "fuzz");
    int accepted_count = 0;
    for (int round = 0; round < round_count; ++round) {
      CAPTURE(round);
      std::string contents = checkpoint.bytes;
      for (int64_t edit_count = 1 + rng.uniform_int(3); edit_count > 0; --edit_count) {
        const int64_t header_offset = rng.uniform_int(data_begin);
        const int64_t data_offset =
            data_begin + rng.uniform_int((file_size - data_begin - 8) / 4) * 4;
        const std::array<int64_t, 6> edge_values{
            -1, -2, 13, int64_t{1} << 40, INT64_MIN, static_cast<int64_t>(rng.next_bits())};
        if (round % 4 == 0) {
          contents[header_offset] = static_cast<char>(rng.next_bits());
        } else if (const size_t digit_offset = contents.find_first_of("0123456789", header_offset);
                   round % 4 == 1 && digit_offset < contents.size()) {
          contents[digit_offset] = "0123456789-e"[rng.uniform_int(12)];
        } else {
          std::memcpy(contents.data() + data_offset, &edge_values.at(rng.uniform_int(6)),
                      round % 4 == 2 ? 8 : 4);
        }
      }
      accepted_count += checkpoint.can_resume(repair_checksum(contents)) ? 1 : 0;
    }
    CHECK(accepted_count > round_count / 20);
    CHECK(accepted_count < round_count * 19 / 20);
  }
}

}  // namespace dqn::test
