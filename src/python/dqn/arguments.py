"""Converts Python values to the trainer's command line, which validates them."""

import ast
import difflib
import json
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .options import Options

# Stable-Baselines3's names for options, which spelling similarity would not find.
SB3_NAMES = {
    "total_timesteps": "steps",
    "learning_rate": "lr",
    "buffer_size": "capacity",
    "learning_starts": "warmup",
    "train_freq": "train_every",
    "target_update_interval": "target_every",
    "exploration_fraction": "epsilon_decay",
    "exploration_initial_eps": "epsilon_start",
    "exploration_final_eps": "epsilon_end",
    "max_grad_norm": "clip_norm",
    "net_arch": "hidden",
    "n_envs": "envs",
}


def check_option_names(names: Iterable[str]) -> None:
    known_names = list(Options.__annotations__)
    for name in names:
        if name in known_names:
            continue
        matches = difflib.get_close_matches(name, [*known_names, *SB3_NAMES], 1, 0.5)
        hint = f"; did you mean {SB3_NAMES.get(matches[0], matches[0])!r}?" if matches else ""
        raise ValueError(f"unknown option {name!r}{hint}")


def is_literal(value: Any) -> bool:
    """Whether `value` survives a round trip through its repr."""
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (SyntaxError, ValueError, TypeError):
        return False


def format_value(name: str, value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        if name in ("input_names", "metrics") and any("," in str(item) for item in value):
            raise ValueError(f"{name}: a name cannot contain a comma")
        return ("\n" if name == "data" else ",").join(format_value(name, item) for item in value)
    if isinstance(value, Mapping) and name == "env_kwargs":
        return repr(dict(value)) if value else ""
    if isinstance(value, Mapping) and name.endswith("_columns"):
        columns = {role: [c] if isinstance(c, str | int) else c for role, c in value.items()}
        return ",".join(f"{role}={column}" for role in columns for column in columns[role])
    raise ValueError(f"{name} cannot be a {type(value).__name__}")


def format_flags(options: Mapping[str, Any]) -> list[str]:
    argv = []
    for name, value in options.items():
        flag, text = f"--{name.replace('_', '-')}", format_value(name, value)
        argv += [f"{flag}={text}"] if text.startswith("--") else [flag, text]
    return argv


def save_torso(torso: Any, directory: str) -> Any:
    """Saves a module as TorchScript in `directory` and returns the path; returns others as is."""
    torch = sys.modules.get("torch")
    if not torch or not isinstance(torso, torch.nn.Module):
        return torso
    path = Path(directory, "torso.pt")
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            torch.jit.script(torso).save(path)
    except Exception as error:
        hint = "pass torch.jit.trace(module, a_batch_of_observations) instead"
        raise ValueError(f"torso: torch.jit.script cannot compile it; {hint}") from error
    return path
