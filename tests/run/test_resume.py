import ctypes
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
import time
import tomllib

import google_crc32c
import numpy as np
import pytest
import torch
from conftest import (
    ROOT,
    SINGLE_LEARNER_ARGS,
    list_seed_directories,
    read_episodes,
    read_summary,
    wait_until,
)
from safetensors.numpy import load_file, save_file
from safetensors.torch import load_file as load_tensors

LATEST_CHECKPOINT, PREVIOUS_CHECKPOINT = "checkpoint.safetensors", "checkpoint-previous.safetensors"
SMALL_RUN_ARGS = ["grid", "--env", "cartpole", "--hidden", "16,16", "--capacity", 300]
FEATURE_FLAGS = [
    "--double true",
    "--dueling true",
    "--n-step 4",
    "--replay prioritized",
    "--noisy true",
    "--layer-norm true",
    "--munchausen true",
    "--normalize true",
    "--envs 4",
    "--target-every 70",
    "--train-every 3",
    "--optimizer rmsprop",
    "--epsilon-repeat 9",
    "--lr-schedule linear",
    "--normalize-returns true --huber-delta auto --v-min auto --v-max auto",
    "--weight-average 0.2",
]


def assert_same_run(actual_run, expected_run):
    for name in ["episodes.csv", "evaluations.csv"]:
        assert (actual_run / name).read_bytes() == (expected_run / name).read_bytes()
    actual, expected = (
        load_file(actual_run / LATEST_CHECKPOINT),
        load_file(expected_run / LATEST_CHECKPOINT),
    )
    assert actual.keys() == expected.keys()
    for name in actual.keys() - {"seconds", "checksum"}:
        assert actual[name].tobytes() == expected[name].tobytes(), name
    policies = [
        torch.jit.load(run / "policy.pt").parameters() for run in (actual_run, expected_run)
    ]
    assert all(map(torch.equal, *policies))
    assert read_summary(actual_run)["eval_return"] == read_summary(expected_run)["eval_return"]


def read_files(run):
    return {path.name.split(".tfevents")[0]: path.read_bytes() for path in run.iterdir()}


@pytest.mark.parametrize("trial", range(int(os.environ.get("DQN_RESUME_TRIALS", 6))))
@pytest.mark.multi_cpu
def test_randomly_interrupted_run_matches_uninterrupted_run(dqn, trial):
    rng = random.Random(trial)
    variant = [
        rng.choice(
            [
                "--env cartpole",
                "--env acrobot",
                "--env mountaincar",
                "--env catch --frame-stack 3",
                "--env tmaze --recurrent lstm --memory-size 8 --sequence-length 3 --train-every 16",
                "--env grid --grid-continuous true",
            ]
        ),
        rng.choice(["--head scalar", "--head categorical --atoms 11", "--head quantile --atoms 5"]),
        *rng.sample(FEATURE_FLAGS, rng.randint(0, 7)),
        "--kernels stock --steps 1500" if trial % 10 == 5 else "--steps 6000",
    ]
    options = [*SMALL_RUN_ARGS, *" ".join(variant).split(), "--seed", trial, "--eval-every", 500]
    uninterrupted = dqn.train(*options)
    run = dqn.directory / "broken"
    command = ["train", *options, "--out", run, "--checkpoint-every", rng.randint(300, 1400)]
    for attempt in range(3):
        (run / "summary.json").unlink(missing_ok=True)
        with dqn.start(*command) as process:
            wait_until((run / "summary.json").exists)
            time.sleep(rng.random() * read_summary(uninterrupted)["train_seconds"] / 3)
            interruption = rng.choice(
                [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "while saving"]
            )
            while interruption == "while saving" and process.poll() is None:
                if (run / f"{LATEST_CHECKPOINT}.partial").exists():
                    break
            signal_number = signal.SIGKILL if interruption == "while saving" else interruption
            process.send_signal(signal_number)
            process.communicate()
        # On a loaded machine, the run may finish before the signal.
        assert process.returncode in (
            0,
            -signal_number if signal_number == signal.SIGKILL else 128 + signal_number,
        )
        print(
            "stop",
            attempt,
            interruption,
            process.returncode,
            (run / f"{LATEST_CHECKPOINT}.partial").exists(),
        )
        command = ["resume", run]
    dqn(*command)
    assert_same_run(run, uninterrupted)


def test_repeated_extension_preserves_intervals(dqn):
    options = [
        *SMALL_RUN_ARGS,
        "--envs",
        4,
        "--train-every",
        6,
        "--target-every",
        90,
        "--eval-every",
        250,
    ]
    run = dqn.train(*options, "--steps", 1000)
    for steps in (1234, 1500, 2001, 2002, 3000):
        dqn("resume", run, "--steps", steps)
    assert read_summary(run)["updates"] == 3000 // 6 - 28 // 6
    config = tomllib.loads((run / "config.toml").read_text())
    assert (config["steps"], config.get("horizon_steps")) == (3000, None)
    assert read_summary(run)["horizon_steps"] == 1000
    unbroken = dqn.train(run / "config.toml", "--horizon-steps", 1000)
    assert_same_run(run, unbroken)


def test_extending_episode_run_by_steps_preserves_schedule(dqn):
    run = dqn.train("grid", "--episodes", 100)
    previous = read_episodes(run)
    dqn("resume", run, "--steps", 5000)
    assert read_episodes(run)[:100] == previous
    assert float(read_episodes(run)[150]["epsilon"]) == pytest.approx(
        0.05 + 0.95 * np.exp(-6), rel=1e-5
    )
    assert read_summary(run)["steps"] == 5000
    dqn.assert_rejected("resume", run, "--steps", 100, expected_text=["steps", "5000"])
    dqn.assert_rejected("resume", run, "--lr", 1, expected_text="--lr")
    dqn.assert_rejected("resume", "nowhere", expected_text="config.toml")


def test_extension_rescales_lr_schedule_unless_horizon_is_set(dqn):
    def do_weights_change(*horizon_args):
        options = ["--env", "cartpole", "--steps", 2000, "--lr-end", 0, *SINGLE_LEARNER_ARGS]
        run = dqn.train(*options, *horizon_args)
        previous = load_file(run / LATEST_CHECKPOINT)["online.torso.0.linear.weight"]
        dqn("resume", run, "--steps", 4000)
        assert float(read_episodes(run)[-1]["epsilon"]) < 0.03
        return (
            load_file(run / LATEST_CHECKPOINT)["online.torso.0.linear.weight"] != previous
        ).any()

    assert do_weights_change()
    assert not do_weights_change("--horizon-steps", 2000)


@pytest.mark.parametrize(
    "env_args",
    ["cartpole --envs 3", "gym:CartPole-v1 --envs 3 --eval-envs 0"],
)
def test_resumable_option_changes_keep_latest_checkpoint(dqn, env_args):
    overrides = {
        "--eval-envs": [0, 2, 0],
        "--target-return": [1000],
        "--threads": [2],
        "--checkpoint-every": [250],
        "--final-episodes": [0, 2],
        "--report": ["false", "true"],
        "--device": ["cpu"],
        "--env": env_args.split()[:1],
        "--env-timeout": [100],
        "--env-module": [ROOT / "tests/support"],
        "--python": [sys.executable],
        "--metrics": ["absent"],
        "--baseline": ["none"],
    }
    # test_sharing.py covers --data and --prices.
    resume_flags = set(
        re.findall(r"^ +(--[a-z-]+) VALUE", dqn("resume", "--help").stdout, re.MULTILINE)
    )
    assert resume_flags == {*overrides, "--steps", "--episodes", "--data", "--prices"}
    run = dqn.train("--env", *env_args.split(), "--steps", 600, "--eval-every", 200, "--hidden", 8)
    for flag, values in overrides.items():
        # The Gymnasium run gets only the flags that configure an environment.
        is_gym_flag = flag in ("--env-module", "--python", "--metrics")
        is_shared_flag = flag in ("--eval-envs", "--env", "--env-timeout")
        if not is_shared_flag and is_gym_flag != ("gym:" in env_args):
            continue
        for value in values:
            previous, steps = read_episodes(run), read_summary(run)["steps"] + 300
            dqn.resume_from_latest(run, flag, value, "--steps", steps)
            assert (
                read_episodes(run)[: len(previous)] == previous
                and read_summary(run)["steps"] == steps
            )
    episode_count = len(read_episodes(run)) + 5
    dqn.resume_from_latest(run, "--episodes", episode_count)
    assert read_summary(run)["episodes"] >= episode_count


def test_multi_seed_directory_resumes(dqn):
    options = [*SMALL_RUN_ARGS, "--steps", 6000, "--seeds", 5]
    uninterrupted, run = dqn.train(*options), dqn.directory / "broken"
    with dqn.start("train", *options, "--out", run) as process:
        wait_until((run / "seed-2/summary.json").exists)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 143
    dqn("resume", run)
    for actual, expected in zip(
        list_seed_directories(run), list_seed_directories(uninterrupted), strict=True
    ):
        assert_same_run(actual, expected)
    assert (
        read_summary(run)["eval_return_interval"]
        == read_summary(uninterrupted)["eval_return_interval"]
    )


def test_run_without_checkpoint_restarts(dqn):
    uninterrupted = dqn.train("grid")
    run = shutil.copytree(
        uninterrupted, dqn.directory / "copy", ignore=shutil.ignore_patterns("check*")
    )
    assert "starts again" in dqn("resume", run).stderr
    (backup_policy,) = run.glob("policy-*.pt")
    assert backup_policy.read_bytes() == (uninterrupted / "policy.pt").read_bytes()
    assert_same_run(run, uninterrupted)


def test_run_directory_is_locked_against_second_process(dqn):
    # assert_rejected compares directory listings, so the active run must create no files.
    no_output_args = ["--eval-every", 0, "--report", "false"]
    with dqn.start("train", "--steps", 10**9, *no_output_args, "--out", "busy") as process:
        wait_until((dqn.directory / "busy/summary.json").exists)
        try:
            dqn.assert_rejected("resume", "busy", expected_text="another process")
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    assert process.returncode == 130
    assert read_summary(dqn.directory / "busy")["status"] == "stopped"


def update_checksum(data):
    return data[:-4] + google_crc32c.value(data[:-4]).to_bytes(4, "little")


def set_huge_shape(data):
    length = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + length])
    header["replay.ring.last_observations"]["shape"][0] = 10**15
    text = json.dumps(header).encode()
    return update_checksum(len(text).to_bytes(8, "little") + text + data[8 + length :])


CORRUPTIONS = {
    "truncated": lambda data: data[: len(data) // 2],
    "checksum": lambda data: data[:-99] + bytes([data[-99] ^ 4]) + data[-98:],
    'version "7"': lambda data: update_checksum(data.replace(b'"version":"6"', b'"version":"7"')),
    "another run": lambda data: update_checksum(data.replace(b'seed\\": 0', b'seed\\": 9')),
    "last_observations": set_huge_shape,
    "not a dqn checkpoint": None,
}


@pytest.mark.parametrize("reason", CORRUPTIONS)
def test_corrupt_checkpoint_is_rejected_and_previous_is_used(dqn, reason):
    uninterrupted = dqn.train(*SMALL_RUN_ARGS, "--steps", 1000, "--checkpoint-every", 300)
    run = shutil.copytree(uninterrupted, dqn.directory / "damaged")
    if corrupt := CORRUPTIONS[reason]:
        (run / LATEST_CHECKPOINT).write_bytes(corrupt((run / LATEST_CHECKPOINT).read_bytes()))
    else:
        save_file({"weight": np.zeros(3)}, run / LATEST_CHECKPOINT)
    corrupt_bytes = (run / LATEST_CHECKPOINT).read_bytes()
    run_without_fallback = shutil.copytree(
        run, dqn.directory / "alone", ignore=shutil.ignore_patterns(PREVIOUS_CHECKPOINT)
    )

    stderr = dqn("resume", run).stderr
    for fragment in (
        f"refused {run / LATEST_CHECKPOINT}",
        reason,
        f"falling back to {run / PREVIOUS_CHECKPOINT}",
    ):
        assert fragment in stderr
    assert_same_run(run, uninterrupted)
    assert (run / f"{LATEST_CHECKPOINT}.refused").read_bytes() == corrupt_bytes
    assert (run / PREVIOUS_CHECKPOINT).read_bytes() == (
        uninterrupted / PREVIOUS_CHECKPOINT
    ).read_bytes()

    previous = read_files(run_without_fallback)
    dqn.assert_rejected("resume", run_without_fallback, expected_text=[LATEST_CHECKPOINT, reason])
    assert read_files(run_without_fallback) == previous


def test_full_disk_preserves_existing_files(dqn):
    options = [*SMALL_RUN_ARGS, "--capacity", 9000, "--horizon-steps", 9000, "--eval-every", 1000]
    run = dqn.train(*options, "--steps", 1000)
    previous = read_files(run)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    stderr = dqn("resume", run, "--steps", 9000, status=1, preexec_fn=limit_file_size).stderr
    assert f"cannot write {run / LATEST_CHECKPOINT}" in stderr
    current = read_files(run)
    # These two describe the final policy of the shorter run, which the longer one may replace.
    assert current.keys() == previous.keys() - {"final_episodes.csv", "explanation.json"}
    assert current[LATEST_CHECKPOINT] == previous[LATEST_CHECKPOINT]
    dqn("eval", run, "--episodes", 1)
    dqn("resume", run)
    assert_same_run(run, dqn.train(*options, "--steps", 9000))


def test_read_only_directory_is_rejected(dqn):
    def drop_dac_override():
        pr_capbset_drop, cap_dac_override = 24, 1
        ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)

    run = dqn.train("grid", "--episodes", 5)
    run.chmod(0o555)
    for command in (["resume", run, "--steps", 5000], ["train", "--out", run / "inside"]):
        dqn.assert_rejected(
            *command, expected_text="Permission denied", preexec_fn=drop_dac_override
        )
    run.chmod(0o755)


def test_divergence_keeps_last_finite_checkpoint_and_policy(dqn):
    divergent_args = ["--optimizer", "sgd", "--lr", 10, "--clip-norm", 0, "--loss", "squared"]
    options = [
        *SMALL_RUN_ARGS,
        *divergent_args,
        "--steps",
        5000,
        "--warmup",
        100,
        "--checkpoint-every",
        1,
    ]
    stderr = dqn("train", *options, "--out", "run", status=1).stderr
    tensors = load_file(dqn.directory / "run" / LATEST_CHECKPOINT)
    assert f"step {tensors['rollout.steps'] + 1}: " in stderr
    assert "not finite" in stderr
    assert "learning rate" in stderr
    assert read_summary(dqn.directory / "run")["status"] == "failed"
    assert all(np.isfinite(array).all() for name, array in tensors.items() if "online" in name)
    policy = torch.jit.load(dqn.directory / "run/policy.pt")
    assert all(parameter.isfinite().all() for parameter in policy.parameters())


def test_checkpoint_is_valid_safetensors_with_crc32c(dqn):
    run = dqn.train("grid", "--eval-every", 0)
    data, tensors = (run / LATEST_CHECKPOINT).read_bytes(), load_tensors(run / LATEST_CHECKPOINT)
    assert update_checksum(data) == data
    x = obs = torch.rand(5, 2)
    for layer in range(3):
        weight, bias = (
            tensors[f"online.torso.{layer}.linear.{part}"] for part in ("weight", "bias")
        )
        x = torch.nn.functional.linear(x.relu() if layer else x, weight, bias)
    torch.testing.assert_close(x, torch.jit.load(run / "policy.pt")(obs))


def test_run_that_reached_target_can_be_extended(dqn):
    run = dqn.train("cartpole", "--target-return", 100, "--lr-schedule", "constant")
    original_summary = read_summary(run)
    dqn("resume", run)
    assert (read_summary(run)["status"], read_summary(run)["steps"]) == (
        "reached_target",
        original_summary["steps"],
    )
    initial_steps = tomllib.loads((run / "config.toml").read_text())["steps"]
    assert "target_return" in dqn("resume", run, "--steps", original_summary["steps"] + 6400).stderr
    assert (read_summary(run)["status"], read_summary(run)["steps"]) == (
        "finished",
        original_summary["steps"] + 6400,
    )
    unbroken = dqn.train(run / "config.toml", "--horizon-steps", initial_steps)
    assert read_episodes(unbroken) == read_episodes(run)
