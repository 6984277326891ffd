"""Computes the rewards and terminations of steps under other goals, for hindsight replay."""

import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from .layouts import SUPPORTED_SPACES, RowLayout
from .messages import EnvRuntimeError, InputError
from .worker import Request, Worker

GOAL_METHODS = ("compute_reward", "compute_terminated")
GOAL_KEYS = ("achieved_goal", "desired_goal")
VALIDATION_CALL_COUNT = 16  # in which batched results must equal unbatched ones

MethodFinder = Callable[[Any, str], Any]  # returns an environment's method of that name, or None


def is_implemented(method: Any, goal_space: Any) -> bool:
    """A base class may declare `method` and raise NotImplementedError."""
    if method is None:
        return False
    goal = np.zeros(goal_space.shape or (), goal_space.dtype)
    try:
        method(goal, goal, {})
    except Exception as error:
        return not isinstance(error, NotImplementedError)
    return True


def make_goal_spec(layout: RowLayout, request: Request, env: Any, find_method: MethodFinder) -> Any:
    """Returns the entry "goals" of the observation spec, or {} if hindsight replay is off."""
    parts = layout.space.spaces if isinstance(layout.space, spaces.Dict) else {}
    if request["hindsight"] is False or not all(key in parts for key in GOAL_KEYS):
        return {}
    methods = (find_method(env, name) for name in GOAL_METHODS)
    has_reward, has_termination = (is_implemented(f, parts["achieved_goal"]) for f in methods)
    if not has_reward:
        return {}
    indices, field_lists = zip(*map(layout.find_fields, GOAL_KEYS), strict=True)
    achieved_types, desired_types = (
        [(field["size"], field["categories"], "brightest" in field) for field in fields]
        for fields in field_lists
    )
    is_supported = all(isinstance(parts[key], SUPPORTED_SPACES) for key in GOAL_KEYS)
    if achieved_types and achieved_types == desired_types and is_supported:
        spec = {"achieved": indices[0], "desired": indices[1], "fields": len(achieved_types)}
        return {"goals": spec | {"tell_termination": has_termination}}
    reason = "hindsight replay needs achieved_goal and desired_goal as arrays of one shape and kind"
    if request["hindsight"]:
        raise InputError(reason)
    if request["masked"] is None:  # only in a run's first worker
        print(f"dqn: {reason}, so it is off", file=sys.stderr)
    return {}


class GoalFunction:
    """Wraps compute_reward or compute_terminated, which by convention take batches.

    Many handle only one goal and are silently wrong for a batch, and some take only batches.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        self.remaining_validations, self.supports_batches = VALIDATION_CALL_COUNT, True

    def call_unbatched(self, achieved_goals: Any, desired_goals: Any, infos: Any) -> Any:
        results = np.array(list(map(self.function, achieved_goals, desired_goals, infos)), float)
        if results.size != len(infos):
            raise EnvRuntimeError(
                f"{self.name} gave the shape {results.shape[1:]} for one goal; to train without "
                "hindsight replay, add --hindsight false"
            )
        return results.ravel()

    def __call__(self, *args: Any) -> Any:
        results = None
        if self.supports_batches:
            with suppress(Exception):
                results = np.asarray(self.function(*args), float).reshape(len(args[0]))
        if results is None:
            self.supports_batches = False
            return self.call_unbatched(*args)
        if self.remaining_validations:
            self.remaining_validations -= 1
            with suppress(Exception):
                expected = self.call_unbatched(*args)
                self.supports_batches = np.allclose(results, expected, 1e-5, 0)
                return expected
        return results


class GoalHistory:
    """Each environment's recent steps, newest first, as the trainer's queries index them."""

    def __init__(
        self, spec: Any, worker: Worker, envs: Any, find_method: MethodFinder, list_transforms: Any
    ) -> None:
        """`envs` holds what `find_method` and `list_transforms` take: environments or indices."""
        self.worker, self.reward_transforms = worker, list(map(list_transforms, envs))
        names = GOAL_METHODS[: 1 + spec["tell_termination"]]
        self.functions = [[GoalFunction(n, find_method(env, n)) for n in names] for env in envs]
        self.steps: list[deque[Any]] = [deque(maxlen=worker.history_length) for _ in envs]
        self.desired_goals: list[Any] = [None] * len(self.steps)

    def set_desired_goal(self, env_index: int, observation: Any) -> None:
        self.desired_goals[env_index] = np.array(observation["desired_goal"])

    def add_step(self, env_index: int, observation: Any, info: dict[str, Any]) -> None:
        """Copies the goals and `info`, since an environment may reuse its arrays."""
        goal = np.array(observation["achieved_goal"])
        # A task may set a new goal when one is reached, but the reward is for the previous one.
        self.steps[env_index].appendleft((goal, self.desired_goals[env_index], info.copy()))
        self.set_desired_goal(env_index, observation)

    def compute_rewards(self, env_index: int, query_count: int) -> None:
        """Answers the GoalQuery records in shared memory; see env/batch.h."""
        step_ages, goal_ages = self.worker.goal_queries[:query_count].T
        steps = [self.steps[env_index][i] for i in range(max(step_ages.max(), goal_ages.max()) + 1)]
        achieved_goals, desired_goals, infos = zip(*steps, strict=True)
        # A negative goal age selects the step's own desired goal.
        goal_indices = np.where(goal_ages < 0, step_ages + len(steps), goal_ages)
        goals = np.array(achieved_goals + desired_goals)[goal_indices]
        args = np.array(achieved_goals)[step_ages], goals, np.array(infos, object)[step_ages]
        rewards, *terminations = (function(*args) for function in self.functions[env_index])
        for transform in self.reward_transforms[env_index]:
            rewards = [transform(reward) for reward in rewards]
        results = self.worker.goal_results[:query_count]
        results["reward"], results["terminated"] = rewards, terminations[0] if terminations else 0
