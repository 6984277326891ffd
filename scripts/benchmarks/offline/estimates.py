"""Measures the coverage of off-policy intervals on tasks whose values are known exactly."""

import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from ..measurement import ALL_CORES, print_header, print_row, run_training
from ..untuned import TASKS
from ..untuned.mdp import Values
from . import HELD_OUT_TASKS, TUNING_TASKS, validation_tasks
from .logs import GAMMA, make_logging_policy, write_log
from .sepsis import STATE_COUNT, SepsisMdp

BEHAVIOUR_KINDS = ["uniform", "skewed", "near-greedy"]
SEPSIS_TASKS = ["sepsis", "sepsis_vital_signs"]
VALIDATION_TASKS = [
    name for name in TASKS if TASKS[name].outcomes.__module__ == validation_tasks.__name__
]
ROW_COUNT = 200_000  # about the row count of a sepsis log


@dataclass
class Problem:
    observations: Values
    best_policy: Values  # like every policy here: probabilities, [state_count, action_count]
    compute_return: Callable[[Values, float], float]
    write_log: Callable[[Path, Values, int], None]
    logging_policy: Values | None = None  # if set, replaces the "skewed" behaviour


@dataclass
class RunResult:
    task: str
    behaviour: str
    summary: dict[str, Any]
    true_return: float
    true_gain: float
    undiscounted_return: float
    value_range: float  # optimal return minus the uniform policy's return

    def is_covered(self) -> bool:
        low, high = self.summary["estimated_interval"]
        return bool(low <= self.true_return <= high)

    def is_gain_covered(self) -> bool:
        low, high = self.summary["gain_interval"]
        return bool(low <= self.true_gain <= high)

    def get_half_width(self) -> float:
        """Returns the smallest significant estimated gain, as a fraction of `value_range`."""
        if not self.summary["gain_interval"]:
            return float("inf")
        margin = self.summary["estimated_gain"] - self.summary["gain_interval"][0]
        return float(margin / self.value_range)


@cache
def load_problem(name: str) -> Problem:
    if name in SEPSIS_TASKS:
        mdp = SepsisMdp()
        observations = (
            np.arange(STATE_COUNT)[:, None] * 1.0 if name == "sepsis" else mdp.vital_signs
        )
        return Problem(
            observations,
            mdp.find_best_policy(GAMMA),
            mdp.compute_return,
            lambda path, policy, seed: mdp.write_log(path, policy, observations, seed),
            mdp.clinician_policy,
        )
    task = TASKS[name]
    return Problem(
        task.observations.astype(np.float64),
        make_logging_policy(task, "expert", 0),
        lambda policy, gamma: task.compute_mean_return(lambda q: (q * policy).sum(1), gamma),
        lambda path, policy, seed: write_log(path, name, policy, ROW_COUNT, seed),
    )


def make_behaviour(problem: Problem, kind: str, seed: int) -> Values:
    uniform_policy = np.full_like(problem.best_policy, 1 / problem.best_policy.shape[1])
    if kind == "skewed" and problem.logging_policy is not None:
        return problem.logging_policy
    if kind == "skewed":
        # Probabilities are independent per state, so no model of the observation predicts them.
        generator = np.random.default_rng(seed)
        return (
            0.9 * generator.dirichlet(np.ones(uniform_policy.shape[1]), len(uniform_policy))
            + 0.1 * uniform_policy
        )
    return uniform_policy if kind == "uniform" else 0.9 * problem.best_policy + 0.1 * uniform_policy


def measure_run(name: str, kind: str, seed: int) -> RunResult:
    import torch

    problem = load_problem(name)
    logging_policy = make_behaviour(problem, kind, seed)
    with tempfile.TemporaryDirectory() as temporary_directory:
        log_path, output_directory = (
            Path(temporary_directory, "log.csv"),
            Path(temporary_directory, "run"),
        )
        problem.write_log(log_path, logging_policy, seed)
        options = ["--data", log_path, "--seed", seed, "--threads", 1, "--report", "false"]
        summary = run_training(options, output_directory=output_directory).summary
        with warnings.catch_warnings(action="ignore"):
            module = torch.jit.load(output_directory / "policy.pt")
    actions = module.act(torch.from_numpy(problem.observations).float()).numpy()
    policy = np.eye(logging_policy.shape[1])[actions]

    def compute_return(evaluated_policy: Values) -> float:
        return problem.compute_return(evaluated_policy, GAMMA)

    true_return = compute_return(policy)
    return RunResult(
        name,
        kind,
        summary,
        true_return,
        true_return - compute_return(logging_policy),
        problem.compute_return(policy, 1),
        compute_return(problem.best_policy) - compute_return(make_behaviour(problem, "uniform", 0)),
    )


def print_results(name: str, results: list[RunResult]) -> None:
    estimated_results = [result for result in results if result.summary["estimated_interval"]]
    improved_results = [
        result for result in estimated_results if result.summary["gain_interval"][0] > 0
    ]
    half_widths = [result.get_half_width() for result in results if result.behaviour == "uniform"]
    print_row(
        name,
        len(results),
        f"{sum(map(RunResult.is_covered, estimated_results))} of {len(estimated_results)}",
        f"{sum(map(RunResult.is_gain_covered, estimated_results))} of {len(estimated_results)}",
        f"{sum(result.true_gain <= 0 for result in improved_results)} of {len(improved_results)}",
        f"{sum(half_width < 0.1 for half_width in half_widths)} of {len(half_widths)}",
        f"{median(half_widths):.3f}",
    )


def print_coverage(first_seed: int, seed_count: int, name_filter: str) -> None:
    columns = ["Task", "Runs", "Interval holds the return", "Holds the gain", '"Better" is false']
    columns += ["Uniform logs that can show a tenth of the range", "Their median half width"]
    print_header(f"Off-policy estimates, {seed_count} seeds from {first_seed}", columns)
    seeds = range(first_seed, first_seed + seed_count)
    survival_rates = []
    with ProcessPoolExecutor(len(ALL_CORES)) as pool:
        for group in (TUNING_TASKS + HELD_OUT_TASKS + SEPSIS_TASKS, VALIDATION_TASKS):
            group_results: list[RunResult] = []
            for name in (name for name in group if name_filter in name):
                futures = [
                    pool.submit(measure_run, name, *case)
                    for case in product(BEHAVIOUR_KINDS, seeds)
                ]
                results = [future.result() for future in futures]
                print_results(name, results)
                group_results += results
            if group_results:
                print_results("All of the above", group_results)
            for result in group_results:
                if (result.task, result.behaviour) == ("sepsis", "skewed"):
                    survival_rates.append(f"{result.undiscounted_return:.4f}")
    if survival_rates:
        print("\nsepsis, undiscounted values from the clinicians' logs:", *survival_rates)
