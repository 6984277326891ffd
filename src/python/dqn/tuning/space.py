"""Reads, validates and samples the search space."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna

from ..arguments import format_value
from .trainer import RESERVED_OPTIONS, InputError, Settings, Trainer

DEFAULT_SPACE = """
lr = { low = 1e-4, high = 2e-2, log = true }
gamma = [0.9, 0.95, 0.98, 0.99, 0.995]
n_step = { low = 1, high = 10, log = true }
tau = { low = 0.002, high = 0.3, log = true }
batch_size = [32, 64, 128]
train_every = [4, 8, 16, 32]
epsilon_decay = { low = 0.02, high = 0.5, log = true }
epsilon_end = { low = 0.005, high = 0.2, log = true }
"""


def read_space(source: Mapping[str, Any] | str | os.PathLike[str] | None) -> Settings:
    if isinstance(source, Mapping):
        space = dict(source)
    else:
        try:
            space = tomllib.loads(Path(source).read_text("utf-8-sig") if source else DEFAULT_SPACE)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {source}: {error}") from None
    for name, domain in space.items():
        keys = set(domain) if isinstance(domain, dict) else set()
        is_range = {"low", "high"} <= keys <= {"low", "high", "log"}
        if not is_range and not (isinstance(domain, list) and domain):
            example = "{ low = 1, high = 9, log = true }"
            raise InputError(f"{name} must be a list of choices, or like {example}, not {domain!r}")
        if name.replace("-", "_") in {*RESERVED_OPTIONS, "out"}:
            raise InputError(f"{name} is set by the study, and cannot be searched")
    if not space:
        raise InputError(f"{source} names no option to search")
    return space


def suggest_settings(trial: Any, space: Settings) -> Settings:
    def suggest_value(name: str, domain: Any) -> Any:
        if isinstance(domain, list):
            # Optuna stores only scalars, so a list of widths is stored in its command-line form.
            choices = [format_value(name, x) if isinstance(x, list | tuple) else x for x in domain]
            return trial.suggest_categorical(name, choices)
        is_integer = isinstance(domain["low"], int) and isinstance(domain["high"], int)
        suggest_number = trial.suggest_int if is_integer else trial.suggest_float
        return suggest_number(name, domain["low"], domain["high"], log=domain.get("log", False))

    return {name: suggest_value(name, domain) for name, domain in space.items()}


def check_space(trainer: Trainer, space: Settings) -> None:
    """Rejects an unknown name or an invalid value once, before any trial runs."""
    for bound, index in [("low", 0), ("high", -1)]:
        corner = {name: d[index if isinstance(d, list) else bound] for name, d in space.items()}
        try:
            suggest_settings(optuna.create_study().ask(), space)
            trainer.resolve_options(corner)
        except InputError as error:
            # Options that conflict only at this corner leave the rest of the space valid.
            if "unknown" in str(error) or " must be " in str(error):
                raise InputError(f"in the search space: {error}") from None
        except (ValueError, TypeError) as error:
            raise InputError(f"in the search space: {error}") from None
