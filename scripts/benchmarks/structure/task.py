"""A simulated task with two hand-written rules, whose mean returns are the scores 0 and 1."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import gymnasium
import numpy as np

REFERENCE_EPISODE_MULTIPLIER = 10  # episodes of each rule per final episode of a run


class History(NamedTuple):
    """The inputs that `--history N` adds. Each sequence has at most N entries, the latest last."""

    observations: Sequence[Any]
    actions: Sequence[int]
    step_index: int


Rule = Callable[[Any, History], int]


class Simulator:
    """One episode. The rules are class methods, so that they cannot read its hidden state."""

    action_count: ClassVar[int]
    time_limit: ClassVar[int]
    final_episodes: ClassVar[int]  # gives the score a standard error of at most 0.02
    history: ClassVar[int] = 0
    steps: ClassVar[int] = 200_000

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng

    def get_observation(self) -> Any:
        """Returns a tuple of numbers, or a new uint8 image."""
        raise NotImplementedError

    def step(self, action: int) -> tuple[float, bool]:
        """Returns the reward, and whether the episode terminated."""
        raise NotImplementedError

    @classmethod
    def select_naive_action(cls, observation: Any, history: History) -> int:
        raise NotImplementedError

    @classmethod
    def select_reference_action(cls, observation: Any, history: History) -> int:
        raise NotImplementedError


@dataclass
class Task:
    simulator_class: type[Simulator]

    @property
    def module_name(self) -> str:
        return self.simulator_class.__module__

    @property
    def history(self) -> int:
        return self.simulator_class.history

    @property
    def steps(self) -> int:
        return self.simulator_class.steps

    @property
    def final_episodes(self) -> int:
        return self.simulator_class.final_episodes

    @property
    def options(self) -> dict[str, int]:
        """The options of a scored run, apart from --env."""
        options = {"--steps": self.steps, "--final-episodes": self.final_episodes}
        return options | ({"--history": self.history} if self.history else {})

    def simulate_episode(self, rule: Rule, seed: int) -> float:
        simulator = self.simulator_class(random.Random(seed))
        history, episode_return = History((), (), 0), 0.0
        for step_index in range(simulator.time_limit):
            observation = simulator.get_observation()
            action = rule(observation, history)
            reward, terminated = simulator.step(action)
            episode_return += reward
            if terminated:
                break
            if length := simulator.history:
                observations = (*history.observations, observation)[-length:]
                actions = (*history.actions, action)[-length:]
                history = History(observations, actions, step_index + 1)
        return episode_return

    def compute_mean_return(self, rule: Rule) -> float:
        episode_count = REFERENCE_EPISODE_MULTIPLIER * self.final_episodes
        return fmean(self.simulate_episode(rule, seed) for seed in range(episode_count))

    @cached_property
    def naive_return(self) -> float:
        return self.compute_mean_return(self.simulator_class.select_naive_action)

    @cached_property
    def reference_return(self) -> float:
        return self.compute_mean_return(self.simulator_class.select_reference_action)

    def normalize_return(self, mean_return: float) -> float:
        return (mean_return - self.naive_return) / (self.reference_return - self.naive_return)


class TaskEnv(gymnasium.Env[Any, int]):
    def __init__(self, name: str) -> None:
        self.rng = random.Random()
        self.simulator = TASKS[name].simulator_class(self.rng)
        observation = self.simulator.get_observation()
        self.observation_space = (
            gymnasium.spaces.Box(-np.inf, np.inf, (len(observation),))
            if isinstance(observation, tuple)
            else gymnasium.spaces.Box(0, 255, observation.shape, np.uint8)
        )
        self.action_space = gymnasium.spaces.Discrete(self.simulator.action_count)
        self.dtype = self.observation_space.dtype

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self.rng.seed(seed)
        self.simulator = type(self.simulator)(self.rng)
        return np.asarray(self.simulator.get_observation(), self.dtype), {}

    def step(self, action: int) -> Any:
        reward, terminated = self.simulator.step(int(action))
        observation = np.asarray(self.simulator.get_observation(), self.dtype)
        return observation, reward, terminated, False, {}


TASKS: dict[str, Task] = {}


def register_task(simulator_class: type[Simulator]) -> type[Simulator]:
    """Registers the class `Name` as the environment name-v0."""
    name = simulator_class.__name__.lower()
    TASKS[name] = Task(simulator_class)
    gymnasium.register(
        f"{name}-v0",
        f"{__name__}:TaskEnv",
        max_episode_steps=simulator_class.time_limit,
        kwargs={"name": name},
    )
    return simulator_class


def quantize_control(control: float, max_level: int = 1) -> int:
    """Returns the action nearest to `control`, where action 0 is the level -`max_level`."""
    return max_level + max(-max_level, min(round(control), max_level))
