"""Prints the health warnings of deliberately misconfigured runs and of healthy runs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .defaults import get_modules_by_task, train_and_score
from .measurement import ALL_CORES, print_header, print_row

NO_REWARDS_WARNING, TOO_SHORT_WARNING = "Next to no rewards", "--steps"
RANDOM_POLICY_WARNING, SUPPORT_WARNING = "no better than random", "--v-min auto"
DIVERGING_OPTIONS = (
    "--layer-norm false --lr-schedule constant --gamma 1 --tau 1 --double false --n-step 1 "
    "--head scalar"
)

# Task name, misconfigured options, and a substring expected in the first warning.
Case = tuple[str, str, str]
FAILING_RUNS = [
    ("mountaincar", "--epsilon-repeat 1 --steps 40000", NO_REWARDS_WARNING),
    ("grid", "--grid-size 300 --steps 20000 --epsilon-repeat 1", NO_REWARDS_WARNING),
    ("gym:FrozenLake8x8-v1", "--steps 2000", NO_REWARDS_WARNING),
    ("acrobot", "--steps 3000 --epsilon-repeat 1", NO_REWARDS_WARNING),
    ("cartpole", f"--steps 30000 {DIVERGING_OPTIONS}", "--gamma 0.99"),
    ("tmaze", "--steps 30000", "--recurrent"),
    ("gym:Taxi-v4", "--steps 12000", TOO_SHORT_WARNING),
    ("catch", "--steps 600", TOO_SHORT_WARNING),
    ("gym:LunarLander-v3", "--steps 20000", TOO_SHORT_WARNING),
    ("gym:Blackjack-v1", "--steps 20000 --lr 1e-8", "--lr"),
    ("warehouse", "--steps 50", "before learning began"),
    ("blood_bank", "--steps 30000 --lr 1e-7", "--lr"),
    ("turbine", "--steps 40000 --gamma 0", "--gamma"),
    ("fleet", "--steps 40000 --normalize-returns false --huber-delta 10", "--normalize-returns"),
    ("admission", "--steps 40000 --gamma 0", "--gamma"),
    ("servers", "--steps 30000 --lr 5 --layer-norm false", "too high"),
    ("airline", "--steps 40000 --head categorical --v-min -100 --v-max 100", SUPPORT_WARNING),
    ("quote", "--steps 40000 --huber-delta 1", "--huber-delta"),
    ("battery", "--steps 30000 --normalize-returns false", "--normalize-returns"),
    ("heating", "--steps 100", TOO_SHORT_WARNING),
    ("lawsuit", "--steps 40000 --huber-delta 10", "--huber-delta"),
    ("cargo", "--steps 60000 --huber-delta 10", "--huber-delta"),
    ("fishery", "--steps 40000 --gamma 0.3", "--gamma"),
    ("conveyor", "--steps 50000 --history 0", "--history 4"),
    ("puck", "--steps 50000 --history 0", "--history 1"),
    ("diver", "--steps 50000 --history 0", "--history 1"),
    ("convoy", "--steps 50000 --gamma 0.99 --head scalar", "--head gaussian"),
    ("", "trading --market random-walk", RANDOM_POLICY_WARNING),
]
HEALTHY_TASKS = ["cartpole", "acrobot", "mountaincar", "catch", "grid", "gym:FrozenLake-v1"]
HEALTHY_TASKS += ["gym:Blackjack-v1", "gym:Taxi-v4"]
HEALTHY_PRESETS = ["grid", "grid-hard", "tabular", "cartpole", "acrobot", "mountaincar"]
HEALTHY_PRESETS += ["rainbow", "trading"]


def train_case(task_name: str, options: str, seed: int) -> tuple[str, dict[str, Any]]:
    """Returns the formatted score and the summary. An empty `task_name` keeps the preset's env."""
    score, summary = train_and_score(task_name, options.split(), seed)
    if score is None:
        return f"{summary['eval_return']:.4g} against {summary['random_return']:.4g}", summary
    return f"{score:.2f}", summary


def format_history_gain(summary: dict[str, Any]) -> str:
    gain = summary.get("evidence", {}).get("history_gain", {})
    return f"{gain['mean']:.2f}" if gain.get("samples") else ""


def print_warnings(seed: int, name_filter: str) -> None:
    def train_cases(cases: Sequence[Case]) -> Iterator[tuple[Case, tuple[str, dict[str, Any]]]]:
        selected_cases = [case for case in cases if name_filter in f"{case[0]} {case[1]}"]
        results = pool.map(lambda case: train_case(case[0], case[1], seed), selected_cases)
        return zip(selected_cases, results, strict=True)

    default_cases = [(task_name, "", "") for task_name in [*get_modules_by_task(), *HEALTHY_TASKS]]
    default_cases += [("", preset, "") for preset in HEALTHY_PRESETS]
    with ThreadPoolExecutor(len(ALL_CORES)) as pool:
        print_header("Failed runs", ["Task", "Options", "Score", "Cause named first", "Warning"])
        for (task_name, options, expected_text), (score, summary) in train_cases(FAILING_RUNS):
            first_warning = next(iter(summary["warnings"]), "")
            print_row(task_name, options, score, expected_text in first_warning, first_warning)
        print_header(
            "Runs with default options or a preset", ["Task", "Score", "History gain", "Warnings"]
        )
        for (task_name, preset, _), (score, summary) in train_cases(default_cases):
            print_row(
                task_name or f"preset {preset}",
                score,
                format_history_gain(summary),
                " ".join(summary["warnings"]),
            )
