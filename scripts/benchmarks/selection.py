"""The regret of the exported policy: how far it is below the best one that its run evaluated."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from .defaults import resolve_env_name
from .measurement import ALL_CORES, DQN, print_header, print_row, run_command

RESCORING_EPISODES = 200
# A constant learning rate without weight averaging makes a run unstable.
UNSTABLE_OPTIONS = {"lr_schedule": "constant", "weight_average": 0}
CASES: dict[str, dict[str, Any]] = {
    "LunarLanderContinuous, 5x5 actions": {
        "env": "gym:LunarLanderContinuous-v3",
        "env_wrappers": "DiscretizeAction(bins=5, multidiscrete=True)",
    },
    "LunarLander, unstable": {"env": "gym:LunarLander-v3", **UNSTABLE_OPTIONS},
    "Pendulum, unstable": {
        "env": "gym:Pendulum-v1",
        "env_wrappers": "DiscretizeAction(bins=5)",
        "steps": 100_000,
        **UNSTABLE_OPTIONS,
    },
    "CartPole, unstable": {"env": "cartpole", "layer_norm": False, **UNSTABLE_OPTIONS},
    "Acrobot, unstable": {"env": "acrobot", "layer_norm": False, **UNSTABLE_OPTIONS},
    "MountainCar, unstable": {"env": "mountaincar", **UNSTABLE_OPTIONS},
    "FrozenLake8x8, unstable": {"env": "gym:FrozenLake8x8-v1", **UNSTABLE_OPTIONS},
    "airline, unstable": {"env": "airline", **UNSTABLE_OPTIONS},
    "turbine": {"env": "turbine"},
    "house": {"env": "house"},
}


def rescore_run(options: dict[str, Any], executable: Path, episode_count: int) -> dict[str, Any]:
    """Trains, and returns the output of tests/programs/regret.cpp."""
    settings = options | {"env": resolve_env_name(options["env"])}
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        config.writelines(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        config.flush()
        return dict(json.loads(run_command([executable, config.name, episode_count], ALL_CORES)[1]))


def compute_regret(result: dict[str, Any]) -> float:
    """Returns the regret as a fraction of the best score minus the random policy's return."""
    scores = {policy["step"]: fmean(policy["returns"]) for policy in result["policies"]}
    best_score = max(scores.values())
    return float(
        (best_score - scores[result["policy_step"]]) / (best_score - result["random_return"])
    )


def print_regrets(first_seed: int, seed_count: int, name_filter: str) -> None:
    print_header(
        f"Regret over {RESCORING_EPISODES} fresh episodes, {seed_count} seeds from {first_seed}",
        ["Task", "Mean regret", "Worst regret", "Most evaluation steps per training step"],
    )

    def print_results(name: str, results: list[dict[str, Any]]) -> None:
        regrets = list(map(compute_regret, results))
        evaluation_step_ratio = max(
            result["evaluation_steps"] / result["training_steps"] for result in results
        )
        print_row(
            name, f"{fmean(regrets):.1%}", f"{max(regrets):.1%}", f"{evaluation_step_ratio:.3f}"
        )

    executable = DQN.with_name("regret")
    all_results: list[dict[str, Any]] = []
    with ThreadPoolExecutor(len(ALL_CORES)) as pool:
        for name in (name for name in CASES if name_filter in name):
            futures = [
                pool.submit(
                    rescore_run, CASES[name] | {"seed": seed}, executable, RESCORING_EPISODES
                )
                for seed in range(first_seed, first_seed + seed_count)
            ]
            results = [future.result() for future in futures]
            print_results(name, results)
            all_results += results
    print_results(f"All {len(all_results)} runs", all_results)
