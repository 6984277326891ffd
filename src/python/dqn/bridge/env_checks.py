"""Detects environments that run but cannot be trained on, and reports the cause in one line."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .layouts import Leaf, format_path
from .messages import InputError

OLD_INTERFACE_ERROR = (
    "it has the interface of Gym before 0.26. Make reset(self, seed=None, options=None) return "
    "(observation, info), and step return (observation, reward, terminated, truncated, info)"
)
PRECISION_SAMPLE_COUNT = 32


def patch_method(env: Any, name: str, method: Any, cleanup: ExitStack) -> None:
    """`cleanup` undoes the patch, since `env` may be the caller's object."""
    attributes = vars(env)
    if name in attributes:
        cleanup.callback(attributes.update, {name: attributes[name]})
    else:
        cleanup.callback(attributes.pop, name, None)
    attributes[name] = method


def check_interface(env: Any, cleanup: ExitStack) -> None:
    """Checks the results of the first reset and step before any wrapper unpacks them."""
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    if not any(param.name == "seed" or param.kind == param.VAR_KEYWORD for param in parameters):
        raise InputError(OLD_INTERFACE_ERROR)

    def check_first_call(name: str, expected_length: int) -> None:
        method, patch = getattr(env.unwrapped, name), cleanup.enter_context(ExitStack())

        @functools.wraps(method)
        def call_and_check(*args: Any, **kwargs: Any) -> Any:
            patch.close()
            result = method(*args, **kwargs)
            if not isinstance(result, tuple | list) or len(result) != expected_length:
                raise InputError(OLD_INTERFACE_ERROR)
            return result

        patch_method(env.unwrapped, name, call_and_check, patch)

    check_first_call("reset", 2)
    check_first_call("step", 5)


def make_precision_check(leaves: list[Leaf], should_warn: bool) -> Callable[[Any], bool] | None:
    """Detects inputs that are constant in float32. Pass it observations until it returns False."""
    # Images would be slow to check, and have no offset.
    boxes = [(path, box) for path, box in leaves if isinstance(box, Box) and box.dtype != np.uint8]
    if all(np.can_cast(box.dtype, np.float32) for _, box in boxes):
        return None
    names = [format_path(path + index) for path, box in boxes for index in np.ndindex(box.shape)]
    rows: list[Any] = []

    def check_precision(observation: Any) -> bool:
        parts = (functools.reduce(operator.getitem, path, observation) for path, _ in boxes)
        rows.append(np.concatenate([np.ravel(part).astype(np.float64) for part in parts]))
        if len(rows) < PRECISION_SAMPLE_COUNT:
            return True
        magnitude, value_range = np.abs(rows).max(0), np.ptp(rows, axis=0)
        is_varying = value_range > 1e-12 * magnitude
        is_rounded_off = is_varying & (value_range < 4 * np.spacing(magnitude.astype(np.float32)))
        if is_rounded_off.any():
            i = int(is_rounded_off.argmax())
            message = (
                f"{names[i]} is about {magnitude[i]:.3g} and changes by {value_range[i]:.3g}, "
                "which is lost in the policy's float32 inputs; subtract its offset"
            )
            if (is_rounded_off == is_varying).all() and len(boxes) == len(leaves):
                raise InputError(message)
            if should_warn:
                print(f"dqn: {message}", file=sys.stderr)
        return False

    return check_precision
