"""Scores the default options on tasks without a preset, and at several reward scales."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from .measurement import ONE_CORE, print_header, print_row, run_peer, run_training

# Each module that exists is one table. A package's __init__.py imports its modules.
TITLES_BY_MODULE = {
    "untuned.tuning_tasks": "Exact tasks that the defaults were tuned on",
    "untuned.held_out_tasks": "Exact tasks that were written after tuning",
    "structure.tuning_tasks": "Structured tasks that the defaults were tuned on",
    "structure.held_out_tasks": "Structured tasks that were written after tuning",
}
PEER_STEP_COUNT = 200_000


def get_modules_by_task() -> dict[str, str]:
    """Returns the name of the module that defines each task with a known score."""
    from . import structure, untuned

    return {name: untuned.get_task_module(name) for name in untuned.TASKS} | {
        name: task.module_name for name, task in structure.TASKS.items()
    }


def resolve_env_name(task_name: str) -> str:
    """Returns the --env value of a scored task, or `task_name` unchanged for any other task."""
    module_name = get_modules_by_task().get(task_name)
    return f"gym:{module_name}:{task_name}-v0" if module_name else task_name


def compute_exact_score(task_name: str, run_directory: Path) -> float:
    import torch

    from .untuned import TASKS

    with warnings.catch_warnings(action="ignore"):
        policy = torch.jit.load(run_directory / "policy.pt")
    return TASKS[task_name].score_actions(
        policy.act(torch.from_numpy(TASKS[task_name].observations)).numpy()
    )


def train_and_score(
    task_name: str, options: Sequence[object], seed: int
) -> tuple[float | None, dict[str, Any]]:
    """Returns the score (None for a task without one) and the summary.

    1 is the optimum or a strong rule. 0 is random play on an exact task, and a naive rule on a
    structured one. `options` override the options that a structured task declares.
    """
    from . import structure, untuned

    task = structure.TASKS.get(task_name)
    declared_options = task.options if task else {}
    arguments = [*options, "--seed", seed]
    if task_name:
        arguments += ["--env", resolve_env_name(task_name)]
    for option, value in declared_options.items():
        if option not in options:
            arguments += [option, value]
    with tempfile.TemporaryDirectory() as output_directory:
        summary = run_training(arguments, output_directory=Path(output_directory)).summary
        if task_name in untuned.TASKS:
            return compute_exact_score(task_name, Path(output_directory)), summary
    return task.normalize_return(summary["eval_return"]) if task else None, summary


def print_scores(
    preset: str, first_seed: int, seed_count: int, with_peer: bool, name_filter: str
) -> None:
    seeds = range(first_seed, first_seed + seed_count)
    for module_suffix, title in TITLES_BY_MODULE.items():
        task_names = [
            task_name
            for task_name, module_name in get_modules_by_task().items()
            if module_name.endswith(module_suffix) and name_filter in f"{module_name}:{task_name}"
        ]
        if not task_names:
            continue
        has_peer_column = with_peer and module_suffix.startswith("untuned")
        print_header(
            f"{title}, seeds {seeds[0]} to {seeds[-1]}",
            ["Task", "Median", "Worst", "Runs with a warning"]
            + ["Stable-Baselines3"] * has_peer_column,
        )
        for task_name in task_names:
            results = [train_and_score(task_name, [preset], seed) for seed in seeds]
            scores = [score for score, _ in results if score is not None]
            warned_run_count = sum(bool(summary["warnings"]) for _, summary in results)
            cells = [f"{median(scores):.3f}", f"{min(scores):.3f}", warned_run_count]
            if has_peer_column:
                peer_run = run_peer(
                    "baselines_defaults", [task_name, PEER_STEP_COUNT, first_seed], ONE_CORE
                )
                cells.append(f"{peer_run.summary['score']:.2f}")
            print_row(task_name, *cells)


def compare_reward_scales(first_seed: int) -> None:
    print_header(
        "Rewards multiplied by a wrapper; returns in the original units",
        ["Task", "x0.001", "x1", "x1000"],
    )
    for gym_id in ("Taxi-v4", "CartPole-v1"):
        cells = []
        for reward_scale in (0.001, 1, 1000):
            wrapper = f"benchmarks.untuned.mdp.ScaledReward({reward_scale})"
            options = ["--env", f"gym:{gym_id}", "--env-wrappers", wrapper, "--seed", first_seed]
            cells.append(f"{run_training(options).summary['eval_return'] / reward_scale:.2f}")
        print_row(gym_id, *cells)
