"""Measures training from a baseline, the interval of the comparison, and the explanations."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from ..defaults import compute_exact_score, resolve_env_name
from ..measurement import print_header, print_row, run_training

SHORT_STEP_COUNT = 5000
STEP_COUNTS = (1250, 2500, 5000, 10_000, 20_000, 40_000, 80_000)
TARGET_SCORE = 0.9
STOCK_TASKS = ("warehouse", "blood_bank", "spares")
QUIET_OPTIONS = ("--report", "false", "--tensorboard", "false", "--checkpoint", "false")


def train_exact_task(
    task_name: str, seed: int, options: Sequence[object]
) -> tuple[float, dict[str, Any]]:
    """Returns the exact score and the summary."""
    arguments = ["--env", resolve_env_name(task_name), "--seed", seed, *QUIET_OPTIONS, *options]
    with tempfile.TemporaryDirectory() as directory:
        summary = run_training(arguments, output_directory=Path(directory)).summary
        return compute_exact_score(task_name, Path(directory)), summary


class LearningCurve:
    """Each length is a run of its own, since the schedules follow the length."""

    def __init__(self, task_name: str, seeds: range, options: Sequence[object]) -> None:
        self.task_name, self.seeds, self.options = task_name, seeds, options
        self.medians: dict[int, float] = {}

    def measure_median(self, step_count: int) -> float:
        if step_count not in self.medians:
            options = [*self.options, "--steps", step_count]
            self.medians[step_count] = median(
                train_exact_task(self.task_name, seed, options)[0] for seed in self.seeds
            )
        return self.medians[step_count]

    def find_target_steps(self) -> int:
        """Returns twice the longest length if none reaches TARGET_SCORE."""
        reaching = (count for count in STEP_COUNTS if self.measure_median(count) >= TARGET_SCORE)
        return next(reaching, 2 * STEP_COUNTS[-1])


def compare_starts(first_seed: int, seed_count: int, name_filter: str) -> None:
    from ..untuned import TASKS
    from .rules import choose_mediocre_rule, write_rule

    seeds = range(first_seed, first_seed + seed_count)
    print_header(
        f"Training from a mediocre rule, medians of seeds {seeds[0]} to {seeds[-1]}",
        ["Task", "Rule", "At 5,000 steps", "Without it", "Steps to 0.9", "Without it"],
    )
    ratios = []
    for name, task in TASKS.items():
        if name_filter not in name:
            continue
        actions, rule_score = choose_mediocre_rule(task)
        with tempfile.TemporaryDirectory() as directory:
            baseline = write_rule(task, actions, Path(directory, "rule.py"))
            curves = [LearningCurve(name, seeds, o) for o in (["--baseline", baseline], [])]
            scores = [f"{curve.measure_median(SHORT_STEP_COUNT):.2f}" for curve in curves]
            step_counts = [curve.find_target_steps() for curve in curves]
        print_row(name, f"{rule_score:.2f}", *scores, *step_counts)
        ratios.append(step_counts[0] / step_counts[1])
    print(f"Steps to 0.9 with the rule over those without: median {median(ratios):.2f}")


def measure_coverage(first_seed: int, task_names: Sequence[str] = ()) -> None:
    """Both policies are scored exactly, so the true difference is known."""
    from ..untuned import TASKS
    from .rules import choose_mediocre_rule, write_rule

    seeds = range(first_seed, first_seed + 12)
    print_header(f"Intervals from 20 pairs, of {len(seeds)} runs", ["Task", "Hold the difference"])
    for name in task_names or TASKS:
        task, covered_count = TASKS[name], 0
        actions, rule_score = choose_mediocre_rule(task)
        with tempfile.TemporaryDirectory() as directory:
            baseline = write_rule(task, actions, Path(directory, "rule.py"))
            options = ["--baseline", baseline, "--steps", 1500, "--final-episodes", 20]
            for seed in seeds:
                score, summary = train_exact_task(name, seed, options)
                low, high = summary["baseline_difference_interval"]
                covered_count += (
                    low <= (score - rule_score) * (task.best_return - task.random_return) <= high
                )
        print_row(name, covered_count)


def train_and_explain(options: Sequence[object]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the explanation and the summary."""
    with tempfile.TemporaryDirectory() as directory:
        run = run_training([*options, *QUIET_OPTIONS], output_directory=Path(directory))
        return json.loads(Path(directory, "explanation.json").read_text()), run.summary


def score_explanations(first_seed: int, seed_count: int, step_count: int = 30_000) -> None:
    from . import planted

    seeds = range(first_seed, first_seed + seed_count)
    print_header(
        f"Relevant inputs among {planted.NOISE_COUNT} of noise, after {step_count} steps",
        ["Task", "Seeds on which they rank first", "Lowest of them over the highest noise"],
    )
    for name in planted.RELEVANT_COUNTS:
        ratios = []
        for seed in seeds:
            task_options = ["--env", f"gym:{planted.__name__}:{name}-v0", "--steps", step_count]
            explanation, _ = train_and_explain(
                [*task_options, "--env-kwargs", f"layout={seed}", "--seed", seed]
            )
            values = dict(enumerate(explanation["importance"].values()))
            lowest = min(map(values.pop, planted.list_relevant_indices(name, seed)))
            ratios.append(lowest / max(*values.values(), 1e-30))
        first_count = sum(ratio > 1 for ratio in ratios)
        print_row(name, f"{first_count} of {seed_count}", f"{min(ratios):.1f} at worst")
    print_header(
        "The tree's share of the policy's lead over random play, on three seeds",
        ["Task", "Median", "Worst", "Median agreement"],
    )
    for name in STOCK_TASKS:
        shares, agreements = [], []
        for seed in seeds[:3]:
            explanation, summary = train_and_explain(
                ["--env", resolve_env_name(name), "--steps", step_count, "--seed", seed]
            )
            tree, random_return = explanation["tree"], summary["random_return"]
            shares.append(
                (tree["return"] - random_return) / (tree["policy_return"] - random_return)
            )
            agreements.append(tree["agreement"])
        print_row(name, f"{median(shares):.3f}", f"{min(shares):.3f}", f"{median(agreements):.2f}")
