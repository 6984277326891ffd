"""The user's rule: a function from an observation to an action."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import Any

import numpy as np

from .messages import EnvRuntimeError, InputError
from .worker import ENV_INDEX, Request, Worker

CUSTOM_BASELINE = "custom"  # the option `baseline` if the calling program supplies the function


def import_function(request: Request, cleanup: ExitStack) -> Any:
    """Imports MODULE:FUNCTION or FILE.py:FUNCTION."""
    module, _, name = os.fsdecode(bytes(request["baseline"])).rpartition(":")
    if name == CUSTOM_BASELINE and not module:
        raise InputError("baseline: this run had a Python function; pass it again as baseline")
    for directory in (
        "",
        os.path.dirname(os.fsdecode(bytes(request["module"]))),
        os.path.dirname(module),
    ):
        sys.path.insert(0, directory)
        cleanup.callback(sys.path.remove, directory)
    try:
        function = attrgetter(name)(
            importlib.import_module(os.path.basename(module).removesuffix(".py"))
        )
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"baseline: cannot import {module}:{name}: {error}") from None
    if not callable(function):
        raise InputError(
            f"baseline: {module}:{name} is a {type(function).__name__}, not a function"
        )
    return function


class Baseline:
    """A function with a parameter named `mask` also gets the flat mask of legal actions."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.takes_mask = function, False
        with suppress(ValueError):  # a built-in function may have no signature
            self.takes_mask = "mask" in inspect.signature(function).parameters

    def write_actions(self, worker: Worker, batch: Any) -> None:
        """Replaces the trainer's actions, except those of idle environments."""
        actions = np.asarray(worker.actions).reshape(len(worker.rewards), -1)
        for index, observation in enumerate(batch.get_observations()):
            if actions[index, 0] < 0:
                continue
            worker.header[ENV_INDEX] = index
            mask = worker.next_masks[index]
            kwargs = {"mask": mask.copy() if mask.size else None} if self.takes_mask else {}
            action = self.function(observation, **kwargs)
            if (indices := batch.codec.encode(action)) is None:
                raise EnvRuntimeError(
                    f"the baseline returned {action!r}, which is not in {batch.codec.space}"
                )
            actions[index] = indices
