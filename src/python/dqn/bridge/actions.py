"""Converts actions and masks between the trainer's encoding and that of the action space."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from .messages import EnvRuntimeError, InputError
from .wrappers import find_method

MISSING_MASK_ERROR = 'the environment gave info["action_mask"] at first, but not this time'


def get_choices(space: Any) -> tuple[Any, Any]:
    """Returns the option count and the first value of each choice, both shaped like an action."""
    if isinstance(space, spaces.Discrete):
        return np.array(space.n), np.array(space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec, space.start
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2), np.zeros(space.shape, int)
    if isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        return np.array([part.n for part in space]), np.array([part.start for part in space])
    hint = "use a wrapper that gives one of those"
    if isinstance(space, spaces.Box):
        hint = "use an actor-critic method such as SAC or PPO, or a wrapper that lists actions"
    raise InputError(
        "DQN needs Discrete actions, or MultiDiscrete, MultiBinary or a Tuple of Discrete, and "
        f"these are {type(space).__name__}; {hint}"
    )


class ActionCodec:
    """The trainer's action is an index per choice into the concatenated options of all choices."""

    def __init__(self, space: Any) -> None:
        self.space = space
        counts, starts = get_choices(space)
        self.shape, self.is_tuple = counts.shape, isinstance(space, spaces.Tuple)
        self.dtype = np.dtype(space.dtype or np.int64)  # an environment may rely on this dtype
        self.counts, self.starts = (np.ravel(array).astype(np.int64) for array in (counts, starts))
        self.offsets = np.cumsum(self.counts) - self.counts
        self.shifts = self.starts - self.offsets
        self.option_count = sum(map(int, self.counts))

    def make_spec(self, is_masked: bool, names: list[str]) -> dict[str, Any]:
        spec = {"count": self.option_count, "start": 0, "masked": is_masked, "names": []}
        if not self.shape:
            valid_names = names if len(names) == self.option_count else []
            return spec | {"start": int(self.starts[0]), "names": valid_names}
        pairs = zip(self.counts.tolist(), self.starts.tolist(), strict=True)
        spec["choices"] = [{"count": count, "start": start} for count, start in pairs]
        return spec | {"shape": self.shape, "dtype": self.dtype.name, "tuple": self.is_tuple}

    def decode(self, indices: Any) -> Any:
        """Converts [choices] to an action, or [envs, choices] to a vector environment's action."""
        values = (indices + self.shifts).astype(self.dtype)
        return tuple(values.T) if self.is_tuple else values.reshape(indices.shape[:-1] + self.shape)

    def encode(self, action: Any) -> Any:
        """The inverse of `decode` for one action. Returns None if it is not in the space."""
        try:
            options = np.asarray(action, np.float64).reshape(self.counts.shape) - self.starts
        except (TypeError, ValueError):
            return None
        is_valid = (options >= 0) & (options < self.counts) & (options == options.round())
        return options + self.offsets if is_valid.all() else None

    def select_first_legal(self, masks: Any) -> Any:
        """Returns [envs, choices] indices for [envs, options] masks."""
        indices = np.where(masks, np.arange(self.option_count), self.option_count - 1)
        return np.minimum.reduceat(indices, self.offsets, axis=1)

    def select_best(self, scores: Any, masks: Any) -> Any:
        """Returns the [envs, choices] indices of the highest legal [envs, options] scores."""
        blocks = np.split(np.where(masks, scores, -np.inf), self.offsets[1:], 1)
        return np.stack([block.argmax(1) for block in blocks], 1) + self.offsets

    def flatten_mask(self, mask: Any) -> Any:
        """`mask` is flat, or has a row per choice as for MultiDiscrete.sample."""
        if self.shape and getattr(mask, "shape", None) != (self.option_count,):
            rows = list(mask) if np.iterable(mask) else []
            if [np.size(row) for row in rows] == self.counts.tolist():
                return np.concatenate([np.ravel(row) for row in rows])
            mask = np.array(rows, object)
        if (shape := np.shape(mask)) != (self.option_count,):
            unit = "options of its choices" if self.shape else "actions"
            expected = f"{self.option_count} {unit}"
            raise EnvRuntimeError(f"the environment gave a mask of shape {shape} for {expected}")
        return mask

    def make_mask_writer(self, env: Any, row: Any) -> Callable[[Any, dict[str, Any], bool], None]:
        read_mask = make_mask_reader(env)

        def write_mask(observation: Any, info: dict[str, Any], is_required: bool) -> None:
            mask = read_mask(observation, info)
            if mask is None and is_required:
                raise EnvRuntimeError(MISSING_MASK_ERROR)
            row[...] = True if mask is None else self.flatten_mask(mask)

        return write_mask


def has_mask_part(observation_space: Any) -> bool:
    return isinstance(observation_space, spaces.Dict) and "action_mask" in observation_space.spaces


def make_mask_reader(env: Any) -> Callable[[Any, dict[str, Any]], Any]:
    """Gymnasium's tasks put a mask in the info, RLlib's in the observation, SB3's in a method."""
    is_observed, method = has_mask_part(env.observation_space), find_method(env, "action_masks")

    def read_mask(observation: Any, info: dict[str, Any]) -> Any:
        mask = observation["action_mask"] if is_observed else info.get("action_mask")
        return method() if mask is None and method else mask

    return read_mask


def get_action_names(env: Any) -> list[str]:
    get_meanings = find_method(env, "get_action_meanings")
    return [str(name) for name in get_meanings()] if get_meanings else []
