"""Creates an environment from the options env, env_kwargs and env_wrappers."""

import ast
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import gymnasium

from .messages import InputError
from .seeding import use_seed
from .worker import Request


class NameToConstant(ast.NodeTransformer):
    """Admits JSON's constants and unquoted strings to a Python literal."""

    def visit_Name(self, name: ast.Name) -> ast.Constant:
        return ast.Constant({"true": True, "false": False, "null": None}.get(name.id, name.id))


def parse_arguments(node: ast.expr) -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(node, ast.Call):
        return [], {}
    convert_names = NameToConstant().visit
    args = [ast.literal_eval(convert_names(arg)) for arg in node.args]
    return args, {str(kw.arg): ast.literal_eval(convert_names(kw.value)) for kw in node.keywords}


def parse_kwargs(text: str) -> dict[str, Any]:
    try:
        args, kwargs = parse_arguments(ast.parse(f"f({text})", mode="eval").body)
        return dict(*args, **kwargs)
    except (SyntaxError, ValueError, TypeError):
        example = "is_slippery=False, map_name='8x8'"
        raise InputError(f"env_kwargs must be literals such as {example}, not {text!r}") from None


def parse_wrappers(text: str) -> Iterator[tuple[Any, list[Any], dict[str, Any]]]:
    try:
        for node in getattr(ast.parse(f"[{text}]", mode="eval").body, "elts", []):
            path = ast.unparse(node.func if isinstance(node, ast.Call) else node)
            module, _, name = path.rpartition(".")
            wrapper = getattr(importlib.import_module(module or "gymnasium.wrappers"), name)
            yield wrapper, *parse_arguments(node)
    except (SyntaxError, ValueError, ImportError, AttributeError) as error:
        example = "TimeLimit(200), mymodule.MyWrapper(scale=2)"
        raise InputError(f"env_wrappers must be like {example}: {error}") from None


def get_atari_id(env_id: str) -> str | None:
    """Returns `env_id` without its module, if ale-py's vector environment can run that game."""
    env_id = env_id.removeprefix("ale_py:")
    return env_id if env_id.startswith("ALE/") or "NoFrameskip" in env_id else None


def register_arcade_envs(env_id: str) -> None:
    """ale-py and MinAtar are optional, and register their games only on demand."""
    try:
        if get_atari_id(env_id):
            importlib.import_module("ale_py")
        elif env_id.startswith("MinAtar/"):
            minatar = importlib.import_module("minatar.gym")
            if "MinAtar/Breakout-v0" not in gymnasium.registry:
                minatar.register_envs()
            warnings.filterwarnings("ignore", ".*is out of date")  # v1 only has fewer actions
    except ImportError:
        package = "ale-py" if get_atari_id(env_id) else "minatar"
        raise InputError(
            f"this game needs a package under the GPL; run `{sys.executable} -m pip install "
            f"{package}`, or name another interpreter with --python"
        ) from None


def extend_import_path(request: Request, cleanup: ExitStack) -> None:
    """The user's directories are searched only if the request names something to import."""
    if ":" in request["id"] or request["wrappers"]:
        for directory in ("", os.path.dirname(os.fsdecode(bytes(request["module"])))):
            sys.path.insert(0, directory)
            cleanup.callback(sys.path.remove, directory)


def make_wrapped_env(request: Request, construct_env: Callable[[], Any]) -> Any:
    """Seeds the construction, so that every instance is the same task."""
    with use_seed(request["seed"]):
        wrappers = list(parse_wrappers(request["wrappers"]))
    with use_seed(request["seed"]):
        env = construct_env()
        for wrapper, args, kwargs in wrappers:
            env = wrapper(env, *args, **kwargs)
        for name in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, name, None), gymnasium.Space):
                raise InputError(f"its {name} must be one of gymnasium.spaces, not {space!r}")
            space.seed(request["seed"])
    return env


def make_registered_env(request: Request, **overrides: Any) -> Any:
    module, _, name = request["id"].rpartition(":")
    # An import runs only once, so its random draws are seeded separately. Its errors recur below.
    with use_seed(request["seed"]), suppress(ImportError, gymnasium.error.Error):
        importlib.import_module(module or "gymnasium")
        if isinstance(entry_point := gymnasium.spec(name).entry_point, str):
            importlib.import_module(entry_point.partition(":")[0])
    return make_wrapped_env(request, lambda: make_base_env(request, overrides))


def make_base_env(request: Request, overrides: dict[str, Any]) -> Any:
    # The trainer's own checks replace Gymnasium's, and report an error in one line.
    kwargs = {"disable_env_checker": True, **parse_kwargs(request["kwargs"]), **overrides}
    try:
        return gymnasium.make(request["id"], **kwargs)
    except (gymnasium.error.NameNotFound, gymnasium.error.NamespaceNotFound) as error:
        hint = f" If a package registers it, write gym:PACKAGE:{request['id']}"
        raise InputError(str(error) + hint * (":" not in request["id"])) from None
    except ModuleNotFoundError as error:
        raise InputError(f"{error} (in {sys.executable}; --python names another)") from None
    except (gymnasium.error.Error, TypeError) as error:
        raise InputError(str(error)) from None
