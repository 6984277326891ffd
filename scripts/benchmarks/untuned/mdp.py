"""A finite MDP, defined by its outcome function: a Gymnasium environment and an exact solver."""

import bisect
import itertools
import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from numpy.typing import NDArray

State = tuple[float, ...]  # also the observation, unnormalized
Outcome = tuple[float, State | None, float]  # probability, next state (None: terminal), reward
OutcomeFunction = Callable[[Any, int], Iterable[Outcome]]
Values: TypeAlias = NDArray[np.float64]


@dataclass
class Task:
    outcomes: OutcomeFunction
    start_states: list[State]  # sampled uniformly
    action_count: int
    time_limit: int
    reward_noise: float  # standard deviation of the Gaussian noise added to each reward

    @cached_property
    def transition_table(self) -> dict[State, list[list[Outcome]]]:
        """The outcomes of each action, in every state that can be reached."""
        transition_table: dict[State, list[list[Outcome]]] = {}
        pending_states = list(self.start_states)
        while pending_states:
            if (state := pending_states.pop()) in transition_table:
                continue
            transition_table[state] = [
                [outcome for outcome in self.outcomes(state, action) if outcome[0] > 0]
                for action in range(self.action_count)
            ]
            for outcomes in transition_table[state]:
                assert math.isclose(sum(p for p, _, _ in outcomes), 1), state
                pending_states += [
                    next_state for _, next_state, _ in outcomes if next_state is not None
                ]
        return transition_table

    @property
    def observations(self) -> NDArray[np.float32]:
        return np.array(list(self.transition_table), np.float32)

    def compute_q_values(
        self, reduce_actions: Callable[[Values], Values], step_count: int, gamma: float
    ) -> Values:
        """Uses backward induction. `reduce_actions` maps Q[state, action] to V[state]."""
        state_indices = {state: i for i, state in enumerate([*self.transition_table, None])}
        pair_indices, probability, next_indices, reward = map(
            np.array,
            zip(
                *(
                    (i, p, state_indices[next_state], outcome_reward)
                    for i, outcomes in enumerate(itertools.chain(*self.transition_table.values()))
                    for p, next_state, outcome_reward in outcomes
                ),
                strict=True,
            ),
        )
        values = np.zeros(len(state_indices))
        for _ in range(step_count):
            expected_values = np.bincount(
                pair_indices, probability * (reward + gamma * values[next_indices])
            )
            q = expected_values.astype(np.float64).reshape(-1, self.action_count)
            values[:-1] = reduce_actions(q)
        return q

    def compute_mean_return(
        self, reduce_actions: Callable[[Values], Values], gamma: float = 1
    ) -> float:
        values = dict(
            zip(
                self.transition_table,
                reduce_actions(self.compute_q_values(reduce_actions, self.time_limit, gamma)),
                strict=True,
            )
        )
        return float(np.mean([values[start_state] for start_state in self.start_states]))

    @cached_property
    def best_return(self) -> float:
        return self.compute_mean_return(lambda q: q.max(1))

    @cached_property
    def random_return(self) -> float:
        return self.compute_mean_return(lambda q: q.mean(1))

    def score_actions(self, actions: NDArray[np.int64]) -> float:
        """Scores one action per row of `observations`: 0 is the uniform policy, 1 the optimum."""
        return self.normalize_return(
            self.compute_mean_return(lambda q: q[np.arange(len(q)), actions])
        )

    def normalize_return(self, mean_return: float) -> float:
        return (mean_return - self.random_return) / (self.best_return - self.random_return)


class TaskEnv(gymnasium.Env[NDArray[np.float32], int]):
    def __init__(self, name: str) -> None:
        self.task = TASKS[name]
        observations = self.task.observations
        self.observations_by_state = dict(
            zip(self.task.transition_table, observations, strict=True)
        )
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, observations.shape[1:])
        self.action_space = gymnasium.spaces.Discrete(self.task.action_count)
        self.cumulative_probabilities = {
            state: [
                list(itertools.accumulate(p for p, _, _ in outcomes[:-1]))
                for outcomes in action_outcomes
            ]
            for state, action_outcomes in self.task.transition_table.items()
        }
        self.rng = random.Random()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self.rng.seed(seed)
        self.state = self.rng.choice(self.task.start_states)
        return self.observations_by_state[self.state].copy(), {}

    def step(self, action: int) -> Any:
        outcome_index = bisect.bisect(
            self.cumulative_probabilities[self.state][action], self.rng.random()
        )
        _, next_state, reward = self.task.transition_table[self.state][action][outcome_index]
        if self.task.reward_noise:
            reward += self.rng.gauss(0, self.task.reward_noise)
        self.state = next_state or self.state
        return self.observations_by_state[self.state].copy(), reward, next_state is None, False, {}


class ScaledReward(gymnasium.RewardWrapper[Any, Any]):
    def __init__(self, env: Any, factor: float) -> None:
        super().__init__(env)
        self.factor = factor

    def reward(self, reward: Any) -> float:
        return float(self.factor * reward)


TASKS: dict[str, Task] = {}


def register_task(
    start_states: Iterable[State], action_count: int, time_limit: int, reward_noise: float = 0
) -> Callable[[OutcomeFunction], OutcomeFunction]:
    """Registers an outcome function `step_NAME(state, action)` as the environment NAME-v0."""

    def register_outcomes(outcomes: OutcomeFunction) -> OutcomeFunction:
        name = outcomes.__name__.removeprefix("step_")
        TASKS[name] = Task(outcomes, list(start_states), action_count, time_limit, reward_noise)
        gymnasium.register(
            f"{name}-v0", f"{__name__}:TaskEnv", max_episode_steps=time_limit, kwargs={"name": name}
        )
        return outcomes

    return register_outcomes


def make_poisson(mean: float, max_count: int) -> list[tuple[float, int]]:
    """Returns (probability, count) pairs; `max_count` takes the probability of the whole tail."""
    head_probabilities = [
        math.exp(-mean) * mean**count / math.factorial(count) for count in range(max_count)
    ]
    return list(
        zip([*head_probabilities, 1 - sum(head_probabilities)], range(max_count + 1), strict=True)
    )


def make_bernoulli(probability: float) -> list[tuple[float, int]]:
    return [(1 - probability, 0), (probability, 1)]


def make_random_walk(level: int, level_count: int, probability: float) -> list[tuple[float, int]]:
    """Moves `level` down or up by 1, each with `probability`, clamped to range(level_count)."""
    return [
        (probability, max(level - 1, 0)),
        (1 - 2 * probability, level),
        (probability, min(level + 1, level_count - 1)),
    ]
