"""Writes logs of the untuned tasks from policies whose exact score is known."""

import csv
from pathlib import Path

import numpy as np

from ..untuned import TASKS
from ..untuned.mdp import Task, TaskEnv, Values

GAMMA = 0.99
POLICY_KINDS = ["random", "mediocre", "expert"]


def score_policy(task: Task, probabilities: Values) -> float:
    return task.normalize_return(task.compute_mean_return(lambda q: (q * probabilities).sum(1)))


def make_logging_policy(task: Task, kind: str, seed: int) -> Values:
    """Returns action probabilities, [state_count, action_count]."""
    one_hot = np.eye(task.action_count)
    best_actions = task.compute_q_values(lambda q: q.max(1), 1500, GAMMA).argmax(1)
    if kind != "mediocre":
        return (
            one_hot[best_actions]
            if kind == "expert"
            else np.full((len(best_actions), task.action_count), 1 / task.action_count)
        )
    # Prefers a fixed random action in 25% of the states, with epsilon = 0.3.
    rng = np.random.default_rng(seed)
    preferred_actions = np.where(
        rng.random(len(best_actions)) < 0.25,
        rng.integers(task.action_count, size=len(best_actions)),
        best_actions,
    )
    return np.asarray(0.7 * one_hot[preferred_actions] + 0.3 / task.action_count)


def write_log(path: Path, task_name: str, probabilities: Values, row_count: int, seed: int) -> None:
    task, env, rng = TASKS[task_name], TaskEnv(task_name), np.random.default_rng(seed)
    cumulative_probabilities = dict(
        zip(task.transition_table, probabilities.cumsum(1)[:, :-1], strict=True)
    )
    observation, episode, step = env.reset(seed=seed)[0], 0, 0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            [
                "episode",
                *(f"x{i}" for i in range(len(observation))),
                "action",
                "reward",
                "terminated",
            ]
        )
        for uniform_draw in rng.random(row_count):
            action = int(
                np.searchsorted(cumulative_probabilities[env.state], uniform_draw, side="right")
            )
            next_observation, reward, terminated, *_ = env.step(action)
            writer.writerow([episode, *observation, action, reward, int(terminated)])
            observation, step = next_observation, step + 1
            if terminated or step == task.time_limit:
                observation, episode, step = env.reset()[0], episode + 1, 0
