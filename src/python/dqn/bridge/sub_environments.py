"""Access to the individual environments of a SyncVectorEnv or an AsyncVectorEnv."""

import copy
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from .actions import ActionCodec, make_mask_reader
from .env_checks import patch_method
from .messages import InputError
from .wrappers import RewardTransform, find_method, iterate_wrappers, list_reward_transforms

# Episode lengths after which the replica is reset, to see whether that overwrites an observation.
ALIASING_PROBE_LENGTHS = (1, 2, 4, 8, 16)


class SubEnvironments:
    """An AsyncVectorEnv hides its workers' wrappers, and an exception in one kills that worker.

    So a replica of its first environment is made in this process, as its own constructor does.
    """

    def __init__(self, envs: Any, cleanup: ExitStack) -> None:
        self.envs, self.base_env, self.cleanup = envs, envs.unwrapped, cleanup
        self.is_remote = isinstance(self.base_env, gymnasium.vector.AsyncVectorEnv)
        self.local_envs: list[Any] = []  # all, or only the replica, or none for a custom VectorEnv
        if self.is_remote:
            self.local_envs = [cleanup.enter_context(closing(self.base_env.env_fns[0]()))]
        elif isinstance(items := getattr(self.base_env, "envs", None), list):
            self.local_envs = items if all(isinstance(env, gymnasium.Env) for env in items) else []

    def has_method(self, name: str) -> bool:
        return hasattr(self.base_env, "call") and all(self.base_env.call("has_wrapper_attr", name))

    def find_method(self, index: int, name: str) -> Any:
        """Returns the method `name` of environment `index`, or None."""
        if self.local_envs and not self.is_remote:
            return find_method(self.local_envs[index], name)
        if not self.has_method(name):
            return None

        def call_method(*args: Any) -> Any:
            if self.is_remote:  # Arguments that raise an exception never reach the workers.
                find_method(self.stepped_replica, name)(*args)
            return self.base_env.call(name, *args)[index]

        return call_method

    def list_reward_transforms(self, index: int) -> list[RewardTransform]:
        """Lists the transforms of environment `index`, then those of the vector wrappers."""

        def transform_reward(wrapper: Any, reward: float) -> Any:
            return wrapper.rewards(np.full(self.envs.num_envs, reward))[index]

        envs = self.local_envs
        return (list_reward_transforms(envs[index % len(envs)]) if envs else []) + [
            partial(transform_reward, wrapper)
            for wrapper in reversed(list(iterate_wrappers(self.envs)))
            if isinstance(wrapper, gymnasium.vector.VectorRewardWrapper)
        ]

    def protect_final_observations(self) -> None:
        """Same-step autoreset does not copy info["final_obs"] before the reset overwrites it."""
        if not self.is_remote:
            for env in self.local_envs:
                patch_method(env, "step", partial(step_and_copy_final, env.step), self.cleanup)
            return
        for length in ALIASING_PROBE_LENGTHS:
            observation = play_random_steps(self.local_envs[0], length)
            expected = copy.deepcopy(observation)
            self.local_envs[0].reset()
            if not data_equivalence(observation, expected, exact=True):
                raise InputError(
                    "reset overwrites the arrays that step returned, so under same-step autoreset "
                    'info["final_obs"] is an alias of the next episode\'s first observation. '
                    "Return copies of those arrays, or use autoreset_mode NEXT_STEP"
                )

    @cached_property
    def stepped_replica(self) -> Any:
        """The replica, with the attributes that reset and step define."""
        play_random_steps(self.local_envs[0], 1)
        return self.local_envs[0]


def step_and_copy_final(step: Any, action: Any) -> Any:
    observation, reward, terminated, truncated, info = step(action)
    if terminated or truncated:
        observation = copy.deepcopy(observation)
        info = {key: v.copy() if isinstance(v, np.ndarray) else v for key, v in info.items()}
    return observation, reward, terminated, truncated, info


def play_random_steps(env: Any, step_count: int) -> Any:
    """Returns the observation after `step_count` legal steps, or the episode's final one."""
    codec, read_mask = ActionCodec(env.action_space), make_mask_reader(env)
    rng = np.random.default_rng(step_count)
    observation, info = env.reset(seed=step_count)
    for _ in range(step_count):
        mask = read_mask(observation, info)
        legal_mask = True if mask is None else codec.flatten_mask(mask)
        indices = codec.select_best(rng.random((1, codec.option_count)), legal_mask)[0]
        action = codec.decode(indices) if codec.shape else codec.decode(indices)[()]
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            break
    return observation
