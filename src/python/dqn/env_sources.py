"""The kinds of `env` that a caller may pass, and how each is opened for the trainer."""

import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from .arguments import is_literal
from .bridge.messages import Channel, InputError

CUSTOM_ENV = "custom"  # the option `env` of a run whose environment the calling program supplies


class Source:
    """What this process supplies to the trainer."""

    is_instance = False
    env: Any = None
    baseline: Callable[..., Any] | None = None


class RegistrySource(Source):
    """The run's option `env` names the task. A Gymnasium ID is looked up in this process."""

    def open_batch(self, request: dict[str, Any], channel: Channel, cleanup: ExitStack) -> Any:
        from .bridge.main import open_registered_env

        if request["id"] == CUSTOM_ENV:
            raise InputError("this run was trained on an object or function; pass it again as env")
        return open_registered_env(request, channel, cleanup)


class FactorySource(Source):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.instances: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def open_batch(self, request: dict[str, Any], channel: Channel, cleanup: ExitStack) -> Any:
        import gymnasium

        from .bridge.env_factory import extend_import_path, make_wrapped_env, parse_kwargs
        from .bridge.serial import SerialBatch, make_envs

        def construct_env() -> Any:
            env = self.env(**parse_kwargs(request["kwargs"]))
            if not isinstance(env, gymnasium.Env):
                type_name = type(env).__name__
                raise InputError(f"the function must return a gymnasium.Env, not {type_name}")
            if id(env.unwrapped) in self.instances:
                raise ValueError(  # not an InputError, since the run may have started already
                    "the function must make a new environment each time it is called, since each "
                    "is closed after use; to train on one object, pass that itself"
                )
            self.instances[id(env.unwrapped)] = env.unwrapped
            return env

        extend_import_path(request, cleanup)
        make_env = partial(make_wrapped_env, construct_env=construct_env)
        return SerialBatch(make_envs(request, make_env, channel, cleanup), request, cleanup)


class InstanceSource(Source):
    """The caller keeps ownership of `env`, which is stepped in this process and is not closed."""

    is_instance = True

    def __init__(self, env: Any) -> None:
        self.env = env
        self.is_vector = isinstance(env, sys.modules["gymnasium"].vector.VectorEnv)
        self.env_count = getattr(env, "num_envs", 1) if self.is_vector else 1

    def open_batch(self, request: dict[str, Any], channel: Channel, cleanup: ExitStack) -> Any:
        from .bridge.env_factory import extend_import_path, make_wrapped_env
        from .bridge.serial import SerialBatch
        from .bridge.vector import VectorBatch

        if not request["alone"] or request["count"] > self.env_count:
            raise InputError(
                f"the run needs more copies than the {self.env_count} that this object has; pass a "
                "function that makes the environment"
            )
        if self.is_vector:
            return VectorBatch(self.env, request, cleanup)
        extend_import_path(request, cleanup)
        return SerialBatch([make_wrapped_env(request, lambda: self.env)], request, cleanup)


EnvSource = RegistrySource | FactorySource | InstanceSource


def qualify_env_name(name: str) -> str:
    """Adds the prefix "gym:" to a Gymnasium ID."""
    if name.startswith("gym:") or name.endswith((".so", ".py")):
        return name
    gymnasium = sys.modules.get("gymnasium")
    is_registered = gymnasium and any(name in (s.id, s.name) for s in gymnasium.registry.values())
    is_gym_id = is_registered or name != name.lower() or "-v" in name or ":" in name
    return f"gym:{name}" if is_gym_id else name


def make_env_source(env: Any, options: Mapping[str, Any]) -> tuple[EnvSource, dict[str, Any]]:
    """Also returns `options`, extended by those that derive from `env`."""
    settings, kwargs = dict(options), options.get("env_kwargs")
    object_kwargs = dict(kwargs) if isinstance(kwargs, Mapping) and not is_literal(kwargs) else None
    name = qualify_env_name(env) if isinstance(env, str) else ""
    if object_kwargs and name.startswith("gym:"):
        import gymnasium

        env = partial(gymnasium.make, name.removeprefix("gym:"), disable_env_checker=True)
    if env is None or isinstance(env, str | PathLike):
        if object_kwargs:
            raise ValueError("env_kwargs that are not literals need an ID or a function as env")
        if env is not None:
            settings["env"] = name if isinstance(env, str) else Path(env).absolute()
        return RegistrySource(), settings

    import gymnasium

    if python := settings.get("python"):
        raise ValueError(f"python={python} needs an ID as env; an object runs in this interpreter")
    settings |= {"env": CUSTOM_ENV, "python": ""}
    if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        if not callable(env):
            hint = "; give a log as data=" if hasattr(env, "to_csv") else ""
            raise TypeError(
                "env must be an ID, a gymnasium.Env, a function that makes one, or a "
                f"gymnasium.vector.VectorEnv, not {type(env).__module__}.{type(env).__name__}{hint}"
            )
        if object_kwargs:
            env, settings["env_kwargs"] = partial(env, **object_kwargs), ""
        return FactorySource(env), settings

    source = InstanceSource(env)
    if kwargs or (source.is_vector and settings.get("env_wrappers")):
        name = "env_kwargs" if kwargs else "env_wrappers"
        raise ValueError(f"{name} cannot apply to this environment, which has been made already")
    fixed_settings = {"envs": source.env_count, "eval_envs": 0}
    for name, value in fixed_settings.items():
        if settings.get(name, value) not in (value, "auto"):
            raise ValueError(f"{name} is {value} for this object; for more copies, pass a function")
    return source, settings | fixed_settings
