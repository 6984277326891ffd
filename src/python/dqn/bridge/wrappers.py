"""Inspects the wrappers around a single or vector environment."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium

from .messages import InputError

# Each of Gymnasium's normalizing wrappers, and the option that replaces it.
NORMALIZERS = {"NormalizeObservation": "normalize", "NormalizeReward": "normalize_returns"}

RewardTransform = Callable[[Any], Any]


def iterate_wrappers(env: Any) -> Iterator[Any]:
    """Yields the outermost wrapper first."""
    while env is not env.unwrapped and hasattr(env, "env"):
        yield env
        env = env.env


def find_method(env: Any, name: str) -> Any:
    try:
        return env.get_wrapper_attr(name)
    except AttributeError:
        return None


def get_time_limit(env: Any) -> int:
    return int(getattr(env.spec, "max_episode_steps", None) or 0)


def check_normalizers(env: Any) -> None:
    """Rejects a wrapper with running statistics, which no exported policy would contain."""
    for wrapper in iterate_wrappers(env):
        for cls in type(wrapper).__mro__:
            if cls.__name__ in NORMALIZERS and cls.__module__.startswith("gymnasium."):
                raise InputError(
                    f"{cls.__name__} keeps running statistics that the exported policy would "
                    f"lack. Remove the wrapper; the option {NORMALIZERS[cls.__name__]} does the "
                    "same inside the policy"
                )


def list_reward_transforms(env: Any) -> list[RewardTransform]:
    """Lists the functions that wrappers apply to the result of compute_reward, innermost first."""
    transforms: list[RewardTransform] = []
    for wrapper in iterate_wrappers(env):
        if hasattr(type(wrapper), "compute_reward"):
            break
        if isinstance(wrapper, gymnasium.RewardWrapper):
            transforms.insert(0, wrapper.reward)
    return transforms
