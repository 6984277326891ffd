"""Offline learning: exact scores, off-policy estimates, speed against d3rlpy, and loading time."""

import json
import os
import tempfile
import warnings
from pathlib import Path

from ..measurement import (
    ALL_CORES,
    DQN,
    print_header,
    print_row,
    run_command,
    run_peer,
    run_training,
)

ROW_COUNT = 50_000
TUNING_TASKS = ["warehouse", "turbine", "admission", "battery", "heating", "airline"]
HELD_OUT_TASKS = ["spares", "crossing", "generator", "blood_bank", "servers", "fleet"]


def print_scores(seed: int, name_filter: str) -> None:
    import torch

    from ..untuned import TASKS
    from .logs import GAMMA, POLICY_KINDS, make_logging_policy, score_policy, write_log

    columns = ["Task", "Log", "Its score", "Ours", "True return", "Interval", "Holds it"]
    print_header(f"Logs of {ROW_COUNT:,} rows, seed {seed}", columns)
    for name in (name for name in TUNING_TASKS + HELD_OUT_TASKS if name_filter in name):
        task = TASKS[name]
        for policy_kind in POLICY_KINDS:
            probabilities = make_logging_policy(task, policy_kind, seed)
            with tempfile.TemporaryDirectory() as temporary_directory:
                log_path, output_directory = (
                    Path(temporary_directory, "log.csv"),
                    Path(temporary_directory, "run"),
                )
                write_log(log_path, name, probabilities, ROW_COUNT, seed)
                interval = run_training(
                    ["--data", log_path, "--seed", seed], output_directory=output_directory
                ).summary["estimated_interval"]
                with warnings.catch_warnings(action="ignore"):
                    policy = torch.jit.load(output_directory / "policy.pt")
            actions = policy.act(torch.from_numpy(task.observations)).numpy()
            true_return = task.compute_mean_return(
                lambda q, actions=actions: q[range(len(q)), actions],  # type: ignore[misc]
                GAMMA,
            )
            estimate_cells = ["none", ""]
            if interval:
                estimate_cells = [
                    "{:.5g} to {:.5g}".format(*interval),
                    "yes" if interval[0] <= true_return <= interval[1] else "no",
                ]
            score_cells = [
                f"{score_policy(task, probabilities):.3f}",
                f"{task.score_actions(actions):.3f}",
                f"{true_return:.5g}",
            ]
            print_row(name, policy_kind, *score_cells, *estimate_cells)


def compare_with_d3rlpy(seed: int) -> None:
    """The logging policy is an early-stopped DQN with epsilon = 0.1."""
    columns = ["Task", "The log's return", "d3rlpy", "Seconds", "dqn", "Seconds", "Ratio"]
    print_header("Greedy returns over 100 episodes, and the whole process's time", columns)
    for gym_id, step_count in [("CartPole-v1", 6000), ("LunarLander-v3", 60_000)]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            log_path, teacher_directory, output_directory = (
                Path(temporary_directory, name) for name in ("log.csv", "teacher", "run")
            )
            env_options = ["--env", f"gym:{gym_id}"]
            run_training(
                [*env_options, "--steps", step_count, "--seed", seed],
                output_directory=teacher_directory,
            )
            recording_run = run_peer(
                "record_log",
                [gym_id, teacher_directory / "policy.pt", log_path, ROW_COUNT],
                ALL_CORES,
            )
            d3rlpy_summary = run_peer(
                "d3rlpy_cql", [gym_id, log_path, seed], ALL_CORES, os.environ["D3RLPY_PYTHON"]
            ).summary
            dqn_run = run_training(
                ["--data", log_path, "--seed", seed], output_directory=output_directory
            )
            eval_result = json.loads(
                run_command([DQN, "eval", output_directory, *env_options, "--json"], ALL_CORES)[1]
            )
        results = [
            recording_run.summary["return"],
            d3rlpy_summary["return"],
            d3rlpy_summary["seconds"],
        ]
        results += [
            eval_result["mean_return"],
            dqn_run.seconds,
            d3rlpy_summary["seconds"] / dqn_run.seconds,
        ]
        print_row(gym_id, *(f"{result:.1f}" for result in results))


def time_log_loading() -> None:
    import numpy as np

    print_header("A log of 12 columns, to its first update", ["Rows", "MB", "Seconds", "Peak MB"])
    rng = np.random.default_rng(0)
    observation_rows = [
        "{:.5f},{:.5f},{:.5f},{:.5f},{:.5f},{:.5f},{:.5f},{:.5f}".format(*row)
        for row in rng.normal(size=(997, 8))
    ]
    for row_count in (100_000, 1_000_000, 10_000_000):
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
            file.write("episode,step,a,b,c,d,e,f,g,h,action,reward\n")
            file.writelines(
                f"{i // 200},{i % 200},{observation_rows[i % 997]},{i % 3},{i % 7}\n"
                for i in range(row_count)
            )
            file.flush()
            options = ["--steps", 1, "--eval-every", 0, "--final-episodes", 0, "--report", "false"]
            measurement = run_training(["--data", file.name, *options])
            megabytes = Path(file.name).stat().st_size / 1e6
        print_row(
            f"{row_count:,}",
            f"{megabytes:.0f}",
            f"{measurement.seconds:.1f}",
            f"{measurement.peak_megabytes:.0f}",
        )
