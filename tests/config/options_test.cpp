#include <doctest/doctest.h>

#include "config/option_toml.h"
#include "config/option_usage.h"
#include "core/error.h"
#include "run/presets.h"
#include "support/test_doubles.h"

namespace dqn::test {
namespace {

Options parse_toml_options(std::string_view text) {
  Options options;
  apply_toml(options, text, "a.toml");
  return options;
}

}  // namespace

TEST_CASE("every preset is valid and round-trips through TOML") {
  for (const Preset& entry : list_presets()) {
    CAPTURE(entry.name);
    const Options options = preset(entry.name);
    validate_options(options);
    CHECK(parse_toml_options(to_toml(options)) == options);
    CHECK(parse_toml_options(to_toml(options, true)) == options);
  }
}

TEST_CASE("floating-point and string options round-trip through TOML exactly") {
  Random rng(3, "options");
  for (int trial = 0; trial < 200; ++trial) {
    Options options;
    options.lr = std::exp(rng.uniform(-30, 0));
    options.v_min = -std::round(std::exp(rng.uniform(0, 20)));
    options.seed = rng.uniform_int(1'000'000'000'000'000);
    options.env = "a \"b\" \\ 'c' é\n# d";
    CHECK(parse_toml_options(to_toml(options)) == options);
  }
}

TEST_CASE("numbers and lists parse in alternative notations") {
  const Options expected = override_options({}, "steps=100000 hidden=32,16 gamma=1");
  CHECK(override_options({}, "steps=1e5 hidden=32,16 gamma=1.0") == expected);
  CHECK(override_options({}, "steps=100_000 hidden=32,16 gamma=+1") == expected);
  CHECK(parse_toml_options("steps = 1e5\nhidden = [32, 16]\ngamma = 1") == expected);
  CHECK(parse_toml_options("\xEF\xBB\xBFsteps = 100_000\r\nhidden = '32, 16'\r\ngamma = 1.0\r\n") ==
        expected);
}

TEST_CASE("of two mutually exclusive options, the later source wins") {
  const Options step_limited = override_options(preset("grid"), "steps=50 target_every=10");
  CHECK(step_limited.steps == 50);
  CHECK(!step_limited.episodes);
  CHECK(!step_limited.tau);
  CHECK(!override_options(step_limited, "tau=0.5").target_every);
  CHECK_THROWS_WITH_AS(override_options({}, "steps=5 episodes=5"), doctest::Contains("exclude"),
                       InputError);
  CHECK_THROWS_WITH_AS(parse_toml_options("tau = 0.1\ntarget_every = 5"),
                       doctest::Contains("line 2"), InputError);
}

TEST_CASE(
    "a version 1 config keeps what its checkpoint needs, and an unversioned one gets the "
    "defaults") {
  const Options version1_options =
      parse_toml_options("version = 1\nhuber_delta = 3\nnoisy = true\nmunchausen = true");
  CHECK_FALSE(version1_options.normalize_returns);
  CHECK(version1_options.weight_average == 0);
  for (const Options& entry : {version1_options, parse_toml_options("version = 2")})
    CHECK((entry.flatten_parts && entry.hindsight == false));
  CHECK(parse_toml_options(to_toml(version1_options)) == version1_options);
  CHECK(parse_toml_options("seed = 0") == Options());
  CHECK_THROWS_WITH_AS(parse_toml_options("version = 7"), doctest::Contains("version 7"),
                       InputError);
}

TEST_CASE("a stored config opens without the options that have been removed") {
  CHECK(parse_toml_options("version = 4\nepsilon_carry = true\nquantile_mean = false") ==
        Options());
  CHECK(parse_toml_options("version = 5\nhorizon_steps = 9\nhorizon_lr = false") == Options());
  CHECK(parse_toml_options("version = 5\nhorizon_steps = 9\nhorizon_lr = true").horizon_steps == 9);
}

TEST_CASE("the horizon that an earlier release wrote on resuming becomes the initial length") {
  Options options;
  apply_toml(options, "version = 4\nsteps = 90\nhorizon_steps = 9\nhorizon_lr = false", "a.toml",
             true);
  const ScheduleConfig schedule = resolve_config(options).schedule;
  CHECK(schedule.initial_length == RunLength{.steps = 9});
  CHECK(schedule.horizon == RunLength());
}

TEST_CASE("each choice of an option resolves to the enumerator of the same name") {
  const auto resolve = [](const char* overrides) {
    return resolve_config(override_options({}, overrides));
  };
  CHECK(resolve("agent=tabular").agent.algorithm == AlgorithmKind::tabular);
  CHECK(resolve("precision=bf16").compute.precision == Precision::bf16);
  CHECK(resolve("optimizer=sgd").learner.optimizer.kind == OptimizerKind::sgd);
  CHECK(resolve("optimizer=rmsprop").learner.optimizer.kind == OptimizerKind::rmsprop);
  CHECK(resolve("channels=last").learner.network.channels == ChannelOrder::last);
  CHECK(resolve("recurrent=lstm").learner.network.cell == CellKind::lstm);
  CHECK(resolve("head=gaussian").learner.network.head.kind == HeadKind::gaussian);
  CHECK(resolve("torso=unstrided").learner.network.torso == TorsoKind::unstrided);
  CHECK(resolve("torso=mine.pt").learner.network.torso == TorsoKind::user);
}

TEST_CASE("migration removes the normalizing wrappers that version 4 skipped") {
  const auto migrate_wrappers = [](const std::string& wrappers) {
    return parse_toml_options("version = 4\nenv_wrappers = '" + wrappers + "'").env_wrappers;
  };
  CHECK(migrate_wrappers("NormalizeObservation, NormalizeReward(gamma=0.9)").empty());
  CHECK(migrate_wrappers("NormalizeReward,TimeLimit(9),NormalizeObservation") == "TimeLimit(9)");
  CHECK(migrate_wrappers("mine.NormalizeReward") == "mine.NormalizeReward");
}

TEST_CASE("a member that the library's caller assigns counts as given") {
  Options options = preset("grid");
  options.head = "gaussian";  // The preset's huber_delta becomes unused.
  CHECK_NOTHROW(check_options_take_effect(options));
  options.huber_delta = 3;
  CHECK_THROWS_WITH_AS(check_options_take_effect(options), doctest::Contains("huber_delta"),
                       InputError);
}

TEST_CASE("an invalid value is rejected with the option's name") {
  for (const std::string setting :
       {"gamma=1.5", "gamma=nan", "gamma=0,9", "gamma=", "tau=5", "tau=0", "lr=-1", "lr=inf",
        "steps=0", "steps=1.5", "steps=10k", "seed=-1", "hidden=64,0", "hidden=64,,64",
        "double=yes", "loss=l1"}) {
    CAPTURE(setting);
    CHECK_THROWS_WITH_AS(
        override_options({}, setting),
        doctest::Contains((setting.substr(0, setting.find('=')) + " must be").c_str()), InputError);
  }
  CHECK_THROWS_WITH_AS(override_options({}, "gamam=1"), doctest::Contains("did you mean gamma?"),
                       InputError);
  CHECK_THROWS_WITH_AS(parse_toml_options("seed = 1\n\nbatch-size = 3"),
                       "a.toml: line 3: unknown option \"batch-size\"; did you mean batch_size?",
                       InputError);
  CHECK_THROWS_WITH_AS(parse_toml_options("seed = 1\nlr = = 3"), doctest::Contains("line 2"),
                       InputError);
  CHECK_THROWS_WITH_AS(parse_toml_options("[train]\nseed = 1"), doctest::Contains("flat"),
                       InputError);
}

TEST_CASE("incompatible options are rejected") {
  const auto check_rejected = [](const char* overrides, const char* expected_text) {
    CHECK_THROWS_WITH_AS(validate_options(override_options({}, overrides)),
                         doctest::Contains(expected_text), InputError);
  };
  check_rejected("batch_size=100 capacity=99", "batch_size");
  check_rejected("warmup=100 steps=100", "warmup");
  check_rejected("head=categorical v_min=1 v_max=1", "v_min");
  check_rejected("head=quantile loss=squared", "expectiles");
  check_rejected("kernels=stock precision=bf16", "bf16");
  check_rejected("agent=tabular env=cartpole", "grid only");
  check_rejected("target_return=1 eval_every=0", "eval_every");

  Options assigned_options;
  assigned_options.gamma = 2;
  CHECK_THROWS_WITH_AS(validate_options(assigned_options), doctest::Contains("gamma"), InputError);
}

}  // namespace dqn::test
