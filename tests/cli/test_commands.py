import json
import os
import pty
import re
import subprocess
import tomllib

import pytest
from conftest import list_seed_directories, read_episodes, read_summary


def test_train_without_arguments_runs_tutorial_and_prints_grid(dqn):
    output = dqn("train").stdout
    (run,) = (dqn.directory / "runs").iterdir()
    assert re.search(r"0\.7\d\d +0\.7\d\d +0\.8\d\d +0\.8\d\d +[→↓] [→↓] [→↓] ↓", output)
    assert "→ → → G" in output
    rows = read_episodes(run)
    assert list(rows[0]) == ["episode", "step", "return", "length", "epsilon", "loss"]
    assert len(rows) == read_summary(run)["episodes"] == 400
    assert (
        sum(int(row["length"]) for row in rows)
        == int(rows[-1]["step"])
        == read_summary(run)["steps"]
    )
    assert read_summary(run)["eval_return"] == pytest.approx(0.95)


def test_stored_config_reproduces_run_bitwise(dqn):
    first = dqn.train("--env", "cartpole", "--steps", 6000, "--seed", 3, "--lr", 1 / 777)
    repeated = dqn.train(first / "config.toml")
    for name in ["config.toml", "episodes.csv", "evaluations.csv", "policy.pt"]:
        assert (first / name).read_bytes() == (repeated / name).read_bytes()


def test_flags_override_file_and_file_overrides_defaults(dqn):
    (dqn.directory / "mine.toml").write_text("episodes = 9\ngamma = 0.5\nlr = 0.25\ntau = 0.5\n")
    run = dqn.train("mine.toml", "--steps", 3000, "--gamma=0.75", "--target-every", 7)
    config = tomllib.loads((run / "config.toml").read_text())
    expected = tomllib.loads(dqn("presets", "default").stdout)
    del expected["tau"]
    assert config == expected | {"steps": 3000, "gamma": 0.75, "lr": 0.25, "target_every": 7}


def test_printed_preset_trains_identically_to_preset(dqn):
    assert {"grid", "grid-hard"} <= {line.split()[0] for line in dqn("presets").stdout.splitlines()}
    (dqn.directory / "edit.toml").write_text(dqn("presets", "grid").stdout)
    assert read_episodes(dqn.train("edit.toml")) == read_episodes(dqn.train("grid"))


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("train --gama 0.9", ["--gama", "--gamma"]),
        ("train --batch_size=8", "--batch-size"),
        ("train --gamma 1.5", ["gamma", "1.5"]),
        ("train --tau 5", "tau"),
        ("train --lr -1", "lr"),
        ("train --gamma", "--gamma"),
        ("train --double", ["--double", "true or false"]),
        ("train --dueling --noisy true", ["--dueling", "true or false"]),
        ("train --hidden 64 64 64", "commas"),
        ("train --config mine.toml", "dqn train FILE.toml"),
        ("train ALE/Pong-v5", "--env gym:ALE/Pong-v5"),
        ("train gym:Taxi-v4", "--env gym:Taxi-v4"),
        ("train acme.csv", "--prices acme.csv"),
        ("train pong", ["Choose from", "atari"]),
        ("train --batch-size 6000", ["batch_size", "capacity"]),
        ("train --steps 100 --warmup 200", "warmup"),
        ("train --episodes 2 --warmup 200", "warmup"),
        ("train --steps 5 --episodes 5", ["steps", "episodes"]),
        ("train --capacity 1e10 --env synthetic --synthetic-inputs 9999", ["bytes", "capacity"]),
        ("train --hidden 65536,65536,65536,65536,65536", ["bytes", "hidden"]),
        ("train --env cartpol", "cartpole"),
        ("train --env CARTPOLE", "did you mean cartpole?"),
        ("train gird", "did you mean grid?"),
        ("train grid extra", "extra"),
        ("train missing.toml", "missing.toml"),
        ("train /dev/null", "empty"),
        ("train broken.toml", ["broken.toml", "line 2"]),
        ("train --out used", ["used", "in use"]),
        ("train --out broken.toml", "in use"),
        ("train --out broken.toml/inside", "out"),
        ("trian", "did you mean train?"),
        ("presets gird", "grid"),
        ("eval used", "policy.pt"),
        ("eval broken.toml", "TorchScript"),
        ("eval used --episodes 0", "--episodes"),
        ("export used --out policy.xyz", ".pt"),
        ("export used", "--out"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(dqn, arguments, expected_text):
    (dqn.directory / "broken.toml").write_text("seed = 1\ngamma 0.9\n")
    (dqn.directory / "used").mkdir()
    (dqn.directory / "used" / "notes.txt").write_text("mine")
    dqn.assert_rejected(*arguments.split(), expected_text=expected_text)


def test_bf16_is_rejected_without_cpu_support(dqn):
    baseline_target = json.loads(dqn("machine").stdout)["simd_targets"][-1]
    env = os.environ | {"DQN_SIMD": baseline_target}
    dqn.assert_rejected(
        "train", "--precision", "bf16", expected_text=["bf16", baseline_target], env=env
    )


def test_eval_runs_policy_on_stored_or_overridden_env(dqn):
    run = dqn.train("grid")
    result = json.loads(dqn("eval", run, "--episodes", 3, "--json").stdout)
    assert result["returns"] == pytest.approx([0.95] * 3)
    assert dqn("eval", run, "--render").stdout.count("A") == 6
    large_grid_result = json.loads(dqn("eval", run, "--grid-size", 5, "--json").stdout)
    assert large_grid_result["mean_return"] == pytest.approx(0.93)
    dqn.assert_rejected("eval", run, "--env", "cartpole", expected_text=["[4]", "[2]"])


def test_eval_is_deterministic_per_seed(dqn):
    run = dqn.train("grid", "--env", "cartpole", "--steps", 2000)
    results = [json.loads(dqn("eval", run, "--seed", seed, "--json").stdout) for seed in (1, 1, 2)]
    assert results[0]["returns"] == results[1]["returns"] != results[2]["returns"]


@pytest.mark.multi_cpu
def test_each_seed_matches_standalone_run(dqn):
    options = ["grid", "--env", "cartpole", "--steps", 3000, "--noisy", "true"]
    multi_seed_run = dqn.train(*options, "--seed", 5, "--seeds", 4)
    assert [run.name for run in list_seed_directories(multi_seed_run)] == [
        "seed-5",
        "seed-6",
        "seed-7",
        "seed-8",
    ]
    standalone_run = dqn.train(*options, "--seed", 7)
    for name in ["config.toml", "episodes.csv", "policy.pt"]:
        assert (multi_seed_run / "seed-7" / name).read_bytes() == (
            standalone_run / name
        ).read_bytes()
    scores = sorted(
        read_summary(run)["eval_return"] for run in list_seed_directories(multi_seed_run)
    )
    assert read_summary(multi_seed_run)["eval_return"] == pytest.approx((scores[1] + scores[2]) / 2)
    low, high = read_summary(multi_seed_run)["eval_return_interval"]
    assert scores[0] <= low < high <= scores[3]
    dqn.assert_rejected("eval", multi_seed_run, expected_text="several runs")


def test_progress_bar_is_shown_only_on_terminal(dqn):
    assert "\r" not in dqn("train", "--steps", 30000).stderr
    reader, terminal = pty.openpty()
    subprocess.run(
        dqn.build_command("train", "--steps", 30000), cwd=dqn.directory, stderr=terminal, check=True
    )
    terminal_output = os.read(reader, 1 << 16).decode()
    assert re.search(
        r"\[=+>? *\] +\d+%  step \d+  \d+/s  0:\d\d left  return 0\.\d+ *\r", terminal_output
    )


def test_short_help_is_subset_of_full_help(dqn):
    def parse_flags(text):
        return set(re.findall(r"^ +--([a-z-]+) VALUE", text, re.MULTILINE))

    short_help, full_help = (dqn("train", flag).stdout for flag in ("--help", "--help-all"))
    assert set() < parse_flags(short_help) < parse_flags(full_help)
    assert len(parse_flags(short_help)) <= 12
    assert "--help-all" in short_help
    names = re.findall(r"^\| `(\w+)`", dqn("options").stdout, re.MULTILINE)
    assert parse_flags(full_help) == {name.replace("_", "-") for name in names}
