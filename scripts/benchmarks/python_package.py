"""Compares the Python package with the command and with Stable-Baselines3 on the same env."""

import os
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median
from typing import Any

from .measurement import ALL_CORES, print_header, print_row, run_command, run_training

ROOT = Path(__file__).resolve().parents[2]
PYTHON_PATHS = [str(ROOT / "src/python"), str(ROOT / "scripts")]
BASELINES_POLICIES = {
    "CartPole-v1": "MlpPolicy",
    "benchmarks.spaces.tasks:Bits-v0": "MultiInputPolicy",
}
STEP_COUNT, BASELINES_STEP_COUNT = 100_000, 10_000
# Stable-Baselines3's default network, batch size and update interval.
BASELINES_OPTIONS: dict[str, Any] = {
    "hidden": "64,64",
    "batch_size": 32,
    "train_every": 4,
    "warmup": 100,
}
BASELINES_OPTIONS |= {"eval_every": 0, "final_episodes": 0, "report": False, "hindsight": False}


def time_call_microseconds(function: Any, round_count: int) -> float:
    return median(timeit.repeat(function, number=2000, repeat=round_count)) / 2000 * 1e6


def compare_interfaces(round_count: int) -> None:
    sys.path[:0] = PYTHON_PATHS
    os.environ["PYTHONPATH"] = ":".join(PYTHON_PATHS)
    script = "import time; t = time.perf_counter(); import dqn; print(time.perf_counter() - t)"
    import_seconds = [
        float(run_command([sys.executable, "-c", script], ALL_CORES)[1]) for _ in range(round_count)
    ]
    print(f"\n`import dqn` takes {median(import_seconds):.3f} s.")
    columns = ["Task", "Step, command", "Step, `dqn.train`", "Step, Stable-Baselines3"]
    print_header("µs", [*columns, "`predict`", "`predict`, Stable-Baselines3"])
    for env_id, baselines_policy in BASELINES_POLICIES.items():
        compare_on_task(env_id, baselines_policy, round_count)


def compare_on_task(env_id: str, baselines_policy: str, round_count: int) -> None:
    import dqn
    import gymnasium
    import stable_baselines3
    import torch
    from dqn.arguments import format_flags

    torch.set_num_threads(1)  # Stable-Baselines3's fastest setting at this network size
    env = gymnasium.make(env_id, disable_env_checker=True)
    options: Any = BASELINES_OPTIONS | {"steps": STEP_COUNT}
    step_seconds = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for index in range(round_count):
            command_seconds = run_training(
                ["--env", f"gym:{env_id}", *format_flags(options)]
            ).summary["train_seconds"]
            package_run = dqn.train(
                env, out=f"{temporary_directory}/{index}", verbose=False, **options
            )
            model = stable_baselines3.DQN(baselines_policy, env, device="cpu")
            baselines_seconds = timeit.timeit(lambda: model.learn(BASELINES_STEP_COUNT), number=1)  # noqa: B023
            step_seconds.append(
                (
                    command_seconds / STEP_COUNT,
                    package_run.summary["train_seconds"] / STEP_COUNT,
                    baselines_seconds / BASELINES_STEP_COUNT,
                )
            )
        policy = package_run.policy
    command_step_time, package_step_time, baselines_step_time = (
        1e6 * median(column) for column in zip(*step_seconds, strict=True)
    )
    observation = env.reset(seed=0)[0]
    predict_time = time_call_microseconds(lambda: policy.predict(observation), round_count)
    baselines_predict_time = time_call_microseconds(
        lambda: model.predict(observation, deterministic=True), round_count
    )
    print_row(
        env_id.rpartition(":")[2],
        f"{command_step_time:.1f}",
        f"{package_step_time:.1f} ({package_step_time / command_step_time - 1:+.0%})",
        f"{baselines_step_time:.0f}",
        f"{predict_time:.1f}",
        f"{baselines_predict_time:.1f} ({baselines_predict_time / predict_time:.1f}x)",
    )
