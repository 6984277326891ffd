"""Scores the default options on Dict observations, MultiDiscrete actions and goals."""

import json
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from ..measurement import ALL_CORES, ONE_CORE, print_header, print_row, run_peer, run_training
from .success_criterion import EPISODE_COUNT, EVALUATION_INTERVAL, MAX_STEPS, MIN_SUCCESS_RATE

TASK_MODULE = "benchmarks.spaces.tasks"
TASK_OPTIONS = {
    "Beacon": f"gym:{TASK_MODULE}:Beacon-v0 --steps 20000",
    "Dials": f"gym:{TASK_MODULE}:Dials-v0",
    "Lock": f"gym:{TASK_MODULE}:Lock-v0",
    "Bits": f"gym:{TASK_MODULE}:Bits-v0",
    "MiniGrid DoorKey-5x5": "gym:minigrid:MiniGrid-DoorKey-5x5-v0 --ignore-parts mission",
    "POPGym MineSweeperEasy": (
        "gym:popgym:popgym-MineSweeperEasy-v0 --history 1 --recurrent gru --burn-in 0 --envs 32 "
        "--steps 1e6 --train-every 16 --capacity 200000 --epsilon-repeat 1 --gamma 0.99 "
        "--head scalar --eval-every 100000 --eval-episodes 200 --final-episodes 2000"
    ),
    "MiniGrid Empty-Random-5x5, in pixels": (
        "gym:minigrid:MiniGrid-Empty-Random-5x5-v0 --ignore-parts mission --steps 20000 "
        "--env-wrappers minigrid.wrappers.RGBImgPartialObsWrapper"
    ),
}
BIT_FLIPPING_KWARGS = {"BitFlipping-v0": {"n_bits": 15}, "Bits-v0": {"bit_count": 15}}


def print_scores(first_seed: int, seed_count: int, name_filter: str) -> None:
    columns = ["Task", "Median", "Worst", "Random play"]
    print_header(f"Returns on seeds {first_seed} to {first_seed + seed_count - 1}", columns)
    for name, task_options in TASK_OPTIONS.items():
        if name_filter not in name:
            continue
        shared_options = [
            "--env",
            *task_options.split(),
            "--threads",
            1,
            "--checkpoint",
            "false",
            "--seed",
        ]
        with ThreadPoolExecutor(len(ALL_CORES)) as pool:
            option_lists = (
                [*shared_options, seed] for seed in range(first_seed, first_seed + seed_count)
            )
            summaries = [
                measurement.summary for measurement in pool.map(run_training, option_lists)
            ]
        returns = [summary["eval_return"] for summary in summaries]
        print_row(
            name,
            f"{median(returns):.3f}",
            f"{min(returns):.3f}",
            f"{median(summary['random_return'] for summary in summaries):.2f}",
        )


def train_until_solved(env_id: str, env_kwargs: str, seed: int) -> dict[str, float]:
    """Finds the shortest default run that reaches MIN_SUCCESS_RATE. Evaluation is not timed."""
    options = [
        "--env",
        f"gym:{env_id}",
        "--env-kwargs",
        env_kwargs,
        "--seed",
        seed,
        "--eval-every",
        0,
    ]
    options += ["--horizon-steps", MAX_STEPS, "--final-episodes", EPISODE_COUNT, "--steps"]
    for step_count in range(EVALUATION_INTERVAL, MAX_STEPS + 1, EVALUATION_INTERVAL):
        summary = run_training([*options, step_count], ONE_CORE).summary
        if summary["success_rate"] >= MIN_SUCCESS_RATE:
            break
    return {"steps": summary["steps"], "seconds": summary["train_seconds"]}


def compare_hindsight(first_seed: int, seed_count: int, name_filter: str) -> None:
    columns = ["Task", "Steps, dqn", "Seconds, dqn", "Steps, Stable-Baselines3"]
    last_seed = first_seed + seed_count - 1
    title = f"Flipping 15 bits on one core, medians of seeds {first_seed} to {last_seed}"
    print_header(title, [*columns, "Seconds, Stable-Baselines3"])
    for name, env_kwargs in BIT_FLIPPING_KWARGS.items():
        if name_filter not in name:
            continue
        env_id, kwargs_json = f"{TASK_MODULE}:{name}", json.dumps(env_kwargs)
        dqn_summaries, peer_summaries = [], []
        for seed in range(first_seed, first_seed + seed_count):
            dqn_summaries.append(train_until_solved(env_id, kwargs_json, seed))
            peer_summaries.append(
                run_peer("baselines_her", [env_id, kwargs_json, seed], ONE_CORE).summary
            )
        step_count, seconds, peer_step_count, peer_seconds = (
            median(summary[key] for summary in summaries)
            for summaries in (dqn_summaries, peer_summaries)
            for key in ("steps", "seconds")
        )
        peer_time_cell = f"{peer_seconds:.0f} ({peer_seconds / seconds:.0f}x)"
        print_row(name, f"{step_count:,}", f"{seconds:.1f}", f"{peer_step_count:,}", peer_time_cell)
