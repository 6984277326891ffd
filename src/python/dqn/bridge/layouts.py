"""Describes observations to the trainer, and writes them into rows of shared memory."""

import shlex
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from .messages import EnvRuntimeError, InputError
from .worker import Request

KeyPath = tuple[Any, ...]
Leaf = tuple[KeyPath, Any]  # a space that is not a Dict or Tuple, after the keys that lead to it
SUPPORTED_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def iterate_leaves(space: Any, path: KeyPath = ()) -> Iterator[Leaf]:
    """Yields them in the order of gymnasium.spaces.flatten."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_dict = isinstance(space, spaces.Dict)
        for key, part in space.spaces.items() if is_dict else enumerate(space.spaces):
            yield from iterate_leaves(part, (*path, key))
    else:
        yield path, space


def format_path(path: KeyPath) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def join_path(path: KeyPath) -> str:
    return ".".join(map(str, path))


def select_leaves(space: Any, ignore_parts: str) -> list[Leaf]:
    all_leaves = leaves = list(iterate_leaves(space))
    ignored_names = [name.strip() for name in ignore_parts.split(",") if name.strip()]
    for name in ignored_names:
        paths = [path for path, _ in all_leaves if f"{join_path(path)}.".startswith(f"{name}.")]
        if not paths:
            names = ", ".join(join_path(path) for path, _ in all_leaves if path) or "none"
            raise InputError(f"ignore_parts: the observation has no part {name}; it has {names}")
        leaves = [(path, leaf) for path, leaf in leaves if path not in paths]
    if not leaves:
        raise InputError(f"no part of the observation is left with ignore_parts={ignore_parts!r}")
    unsupported = {path: leaf for path, leaf in leaves if not isinstance(leaf, SUPPORTED_SPACES)}
    if unsupported:
        problems = " and ".join(
            f"{format_path(path)} is a {type(leaf).__name__}" for path, leaf in unsupported.items()
        )
        names = ",".join([*ignored_names, *map(join_path, unsupported)])
        hint = f". To train on the other parts, add --ignore-parts {shlex.quote(names)}"
        raise InputError(
            f"{problems}; observations may be Box, Discrete, MultiDiscrete, MultiBinary, and Tuple "
            f"or Dict of these{hint * (len(unsupported) < len(leaves))}"
        )
    return leaves


def get_max_byte_value(space: Any) -> int:
    """Returns the upper bound of a Box of bytes or booleans, and 0 for any other space."""
    if isinstance(space, spaces.Box) and space.dtype in (np.uint8, np.bool_):
        return max(1, int(space.high.max()))
    return 0


class RowLayout:
    """The byte range of each part of an observation in a row. See Field in env/environment.h."""

    def __init__(self, space: Any, request: Request) -> None:
        self.space, self.flatten_parts = space, request["flatten_parts"]
        self.leaves = select_leaves(space, request["ignore_parts"])
        self.segments: list[tuple[slice, Any]] = []
        self.row_bytes = 0
        for path, leaf in self.leaves:
            is_bytes = get_max_byte_value(leaf) and (not path or self.preserves_shape(leaf))
            size = int(np.prod(leaf.shape)) * (1 if is_bytes else 4)
            byte_range = slice(self.row_bytes, self.row_bytes + size)
            self.segments.append((byte_range, np.uint8 if is_bytes else np.float32))
            self.row_bytes += -(-size // 4) * 4 if path else size

    def preserves_shape(self, leaf: Any) -> bool:
        """Whether the trainer gets the shape of `leaf`, and so may treat it as an image."""
        return not self.flatten_parts and isinstance(leaf, spaces.Box) and len(leaf.shape) > 1

    def iterate_fields(self, path: KeyPath, leaf: Any) -> Iterator[dict[str, Any]]:
        def make_field(path: KeyPath, size: int, categories: int = 0, first: int = 0) -> Any:
            numbers = {"size": int(size), "categories": int(categories), "first": int(first)}
            return {"name": format_path(path), **numbers}

        if isinstance(leaf, spaces.Discrete):
            yield make_field(path, 1, leaf.n, leaf.start)
        elif isinstance(leaf, spaces.MultiDiscrete):
            for index in np.ndindex(leaf.shape):
                yield make_field(path + index, 1, leaf.nvec[index], leaf.start[index])
        elif size := np.prod(leaf.shape):
            field = make_field(path, size)
            if self.preserves_shape(leaf):
                field["shape"] = [int(n) for n in leaf.shape]
                if max_value := get_max_byte_value(leaf):
                    field["brightest"] = max_value
            yield field

    def find_fields(self, key: str) -> tuple[int, list[dict[str, Any]]]:
        """Returns the index of the first field of the Dict's part `key`, and all its fields."""
        pairs = [(leaf[0], field) for leaf in self.leaves for field in self.iterate_fields(*leaf)]
        indices = [index for index, (path, _) in enumerate(pairs) if path[0] == key]
        return min(indices, default=0), [pairs[index][1] for index in indices]

    def make_spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"dtype": "float32", "fields": [], "layout": []}
        for path, leaf in self.leaves:
            keys, shape = list(map(repr, path)), list(map(int, leaf.shape))
            spec["layout"].append({"path": keys, "shape": shape, "dtype": leaf.dtype.name})
        if isinstance(self.space, spaces.Box):
            spec["shape"] = [int(n) for n in self.space.shape] or [1]
            max_value = get_max_byte_value(self.space)
            return spec | ({"dtype": "uint8", "brightest": max_value} if max_value else {})
        fields = [field for leaf in self.leaves for field in self.iterate_fields(*leaf)]
        return spec | {"shape": [sum(field["size"] for field in fields)], "fields": fields}

    def make_writer(self, row: Any) -> Callable[[Any], None]:
        """Returns a function that copies an observation into `row`, or a batch into a 2-D `row`."""
        parts = []
        for (path, leaf), (byte_range, dtype) in zip(self.leaves, self.segments, strict=True):
            shape = row.shape[:-1] + leaf.shape
            parts.append((path, shape, row[..., byte_range].view(dtype).reshape(shape)))

        def write_observation(observation: Any) -> None:
            for path, shape, view in parts:
                value = observation
                try:
                    for key in path:
                        value = value[key]
                except (LookupError, TypeError):
                    raise EnvRuntimeError(f"the environment gave no {format_path(path)}") from None
                if getattr(value, "shape", None) != shape and np.shape(value) != shape:
                    raise EnvRuntimeError(  # NumPy would silently broadcast it
                        f"the environment gave an {format_path(path)} of shape {np.shape(value)}, "
                        f"but its observation_space says {shape}"
                    )
                view[...] = value

        return write_observation


def make_stack_spec(env: Any) -> dict[str, Any]:
    """Lets replay store each frame once, if the outermost wrapper is Gymnasium's frame stack."""
    if type(env) is not getattr(gymnasium.wrappers, "FrameStackObservation", None):  # new in 1.0
        return {}
    is_zero_padded = env.padding_type != "reset"
    is_supported = isinstance(env.observation_space, spaces.Box) and env.stack_size <= 255
    if not is_supported or (is_zero_padded and np.any(env.padding_value)):
        return {}
    return {"frames": env.stack_size, "zero_padded": is_zero_padded}
