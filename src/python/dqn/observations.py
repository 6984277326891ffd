"""Converts an environment's observations to the rows that a policy takes."""

import ast
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np


class Layout:
    """Reads Dict observations by key, so the order of their parts does not matter."""

    def __init__(self, spec: dict[str, Any], frame_count: int) -> None:
        """`spec` is metadata["observation"]."""
        self.dtype = np.dtype(spec["dtype"])
        # A leaf is a pair of a path, as the reprs of its keys, and a shape.
        layout = spec.get("layout") or infer_layout(spec, frame_count)
        self.leaves = [(leaf["path"], tuple(leaf["shape"])) for leaf in layout]
        # A plug-in's parts are not nested, and may be passed as a dict or as one flat array.
        parts = [] if self.leaves[0][0] else spec.get("parts", [])
        self.named_leaves = [([repr(part["name"])], tuple(part["shape"])) for part in parts]

    def read_rows(self, observation: Any) -> tuple[Any, bool]:
        """Returns the rows, [count, size], and whether `observation` was a batch."""
        parts, batch_shape = [], None
        for path, shape in (isinstance(observation, Mapping) and self.named_leaves) or self.leaves:
            try:
                part = np.asarray(get_part(observation, path) if path else observation)
            except ValueError as error:
                raise ValueError(f"{error}{get_reset_hint(observation)}") from None
            batch_ndim = part.ndim - len(shape)
            if batch_ndim not in (0, 1) or part.shape[batch_ndim:] != shape:
                raise ValueError(
                    f"{format_path(path)} must have the shape {shape}, or be a batch of such, "
                    f"and has {part.shape}{get_reset_hint(observation)}"
                )
            if batch_shape is not None and part.shape[:batch_ndim] != batch_shape:
                raise ValueError(
                    f"{format_path(path)} must have the same batch shape as the preceding parts, "
                    f"{batch_shape}, and has {part.shape[:batch_ndim]}"
                )
            batch_shape = part.shape[:batch_ndim]
            parts.append(part.reshape(len(part) if batch_ndim else 1, math.prod(shape)))
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, 1)
        rows = np.ascontiguousarray(values, self.dtype)
        if self.dtype == np.uint8 and values.dtype != np.uint8 and not np.array_equal(rows, values):
            invalid_value = values[rows != values][0]
            raise ValueError(f"this policy takes bytes, integers in [0, 255], not {invalid_value}")
        return rows, bool(batch_shape)


def format_path(path: list[str]) -> str:
    return "observation" + "".join(f"[{key}]" for key in path)


def get_reset_hint(observation: Any) -> str:
    is_pair = isinstance(observation, tuple) and len(observation) == 2
    is_reset_result = is_pair and isinstance(observation[1], Mapping)
    return "; reset returns (observation, info)" if is_reset_result else ""


def get_part(value: Any, path: list[str]) -> Any:
    try:
        for key in path:
            if isinstance(value, Mapping):
                value = value[{repr(k): k for k in value}[key]]
            elif isinstance(value, tuple | list):
                value = value[int(key)]
            else:
                value = np.asarray(value)[..., int(key)]
    except (LookupError, ValueError):
        raise ValueError(f"there is no {format_path(path)}") from None
    return value


def parse_path(node: ast.expr) -> list[str]:
    if not isinstance(node, ast.Subscript):
        return []
    return [*parse_path(node.value), ast.unparse(node.slice)]


def infer_layout(spec: dict[str, Any], frame_count: int) -> list[dict[str, Any]]:
    """For a task that is not Gymnasium's, or a policy that was saved without a layout."""
    fields = spec["fields"][-(len(spec["fields"]) // frame_count) :]  # of the newest frame
    if not fields or not all(re.fullmatch(r"observation(\[.*\])?", f["name"]) for f in fields):
        shape = spec["shape"]
        if frame_count > 1:
            shape = [shape[0] // frame_count] if fields else shape[1:]
        return [{"path": [], "shape": shape}]
    paths = (parse_path(ast.parse(field["name"], mode="eval").body) for field in fields)
    shapes = ([] if field["categories"] else [field["size"]] for field in fields)
    return [{"path": path, "shape": shape} for path, shape in zip(paths, shapes, strict=True)]
