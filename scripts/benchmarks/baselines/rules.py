"""Mediocre rules for the exact tasks, as tables from a state to an action."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..untuned.mdp import Task

TARGET_SCORE = 0.6
Actions: TypeAlias = NDArray[np.int64]  # one for each row of Task.observations


def iterate_flawed_rules(task: Task) -> Iterator[Actions]:
    """Yields rules that are constant, myopic, biased or blind to one input."""
    observations = task.observations
    for action in range(task.action_count):
        yield np.full(len(observations), action)
    for gamma in (0, 0.5, 0.8):
        yield task.compute_q_values(lambda q: q.max(1), 30, gamma).argmax(1)
    best_actions = task.compute_q_values(lambda q: q.max(1), task.time_limit, 1).argmax(1)
    for shift in (-2, -1, 1, 2):
        yield np.clip(best_actions + shift, 0, task.action_count - 1)
    for column in range(observations.shape[1]):
        for quantile in (0.1, 0.5, 0.9):
            frozen = observations.copy()
            frozen[:, column] = np.quantile(observations[:, column], quantile)
            distances = np.abs(frozen[:, None] - observations[None]).sum(2)
            yield best_actions[distances.argmin(1)]


def choose_mediocre_rule(task: Task) -> tuple[Actions, float]:
    """Returns the flawed rule whose exact score is nearest to TARGET_SCORE, and that score."""
    scored_rules = ((rule, task.score_actions(rule)) for rule in iterate_flawed_rules(task))
    return min(scored_rules, key=lambda pair: abs(pair[1] - TARGET_SCORE))


def write_rule(task: Task, actions: Actions, path: Path) -> str:
    """Writes the rule as a module, and returns its value of --baseline."""
    table = dict(zip(map(tuple, task.observations.tolist()), actions.tolist(), strict=True))
    path.write_text(
        f"TABLE = {table}\n\ndef act(observation):\n    return TABLE[tuple(observation.tolist())]\n"
    )
    return f"{path}:act"
