"""Scores the presets in Gymnasium, and compares their wall time with RL Baselines3 Zoo's."""

import tempfile
import warnings
from pathlib import Path
from statistics import median

from .measurement import ALL_CORES, ONE_CORE, print_header, print_row, run_peer, run_training

GYMNASIUM_IDS = {
    "cartpole": "CartPole-v1",
    "acrobot": "Acrobot-v1",
    "mountaincar": "MountainCar-v0",
    "lunarlander": "LunarLander-v3",
}
LUNAR_LANDER_ENV = "gym:LunarLander-v3"


def evaluate_in_gymnasium(
    policy_file: Path, gym_id: str, seed: int, episode_count: int = 100
) -> float:
    # Imported lazily, because a child process's ru_maxrss includes this process's memory.
    import gymnasium
    import numpy as np
    import torch

    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        policy = torch.jit.load(policy_file)
    envs = [gymnasium.make(gym_id) for _ in range(episode_count)]
    active_observations = {
        env: env.reset(seed=seed * episode_count + i)[0] for i, env in enumerate(envs)
    }
    total_reward = 0.0
    while active_observations:
        actions = policy.act(
            torch.from_numpy(np.stack(list(active_observations.values())))
        ).tolist()
        for env, action in zip(list(active_observations), actions, strict=True):
            active_observations[env], reward, terminated, truncated, _ = env.step(action)
            total_reward += float(reward)
            if terminated or truncated:
                del active_observations[env]
    return total_reward / episode_count


def print_scores(
    task_names: list[str], first_seed: int, seed_count: int, preset: str | None
) -> None:
    last_seed = first_seed + seed_count - 1
    title = f"policy.pt over 100 episodes in Gymnasium, seeds {first_seed} to {last_seed}"
    print_header(title, ["Preset", "Task", "Median", "Worst", "Second worst", "Best"])
    for task_name in task_names:
        with tempfile.TemporaryDirectory() as output_directory:
            task_options = (
                [preset, "--env", task_name if task_name != "lunarlander" else LUNAR_LANDER_ENV]
                if preset
                else [task_name]
            )
            run_training(
                [*task_options, "--seed", first_seed, "--seeds", seed_count],
                output_directory=Path(output_directory),
            )
            returns = sorted(
                evaluate_in_gymnasium(
                    Path(output_directory, f"seed-{seed}", "policy.pt"),
                    GYMNASIUM_IDS[task_name],
                    seed,
                )
                for seed in range(first_seed, first_seed + seed_count)
            )
        return_statistics = (median(returns), returns[0], returns[1], returns[-1])
        print_row(
            preset or task_name,
            GYMNASIUM_IDS[task_name],
            *(f"{statistic:.1f}" for statistic in return_statistics),
        )


def compare_with_zoo(task_names: list[str], first_seed: int) -> None:
    columns = [
        "Task",
        "dqn, s",
        "Steps",
        "Return",
        "Stable-Baselines3, s",
        "Steps",
        "Return",
        "Ratio",
    ]
    print_header("Whole process; for dqn, medians over 9 seeds", columns)
    for task_name in task_names:
        probe_arguments = [
            "--hidden",
            "256,256",
            "--batch",
            64 if task_name == "cartpole" else 128,
            "--steps",
            1500,
        ]
        cores = min(
            (ONE_CORE, ALL_CORES),
            key=lambda candidate_cores: (
                run_peer("baselines_dqn", probe_arguments, candidate_cores).microseconds_per_update
            ),
        )
        zoo_run = run_peer("zoo_dqn", [GYMNASIUM_IDS[task_name]], cores)
        dqn_runs = [run_training([task_name, "--seed", first_seed + i]) for i in range(9)]
        seconds = median(run.seconds for run in dqn_runs)
        print_row(
            GYMNASIUM_IDS[task_name],
            f"{seconds:.2f}",
            f"{median(run.summary['steps'] for run in dqn_runs):,}",
            f"{median(run.summary['eval_return'] for run in dqn_runs):.1f}",
            f"{zoo_run.seconds:.1f}",
            f"{zoo_run.summary['steps']:,}",
            f"{zoo_run.summary['eval_return']:.1f}",
            f"1/{zoo_run.seconds / seconds:.0f}",
        )
