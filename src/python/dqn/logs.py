"""Converts a DataFrame or a Minari dataset to the CSV file that the trainer reads."""

import csv
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TextIO

import numpy as np


@contextmanager
def open_as_file(data: Any) -> Iterator[Any]:
    """Yields paths unchanged, and otherwise an unlinked temporary file, which no crash can leak."""
    if isinstance(data, str | os.PathLike | list | tuple):
        yield data
        return
    if not hasattr(data, "iterate_episodes") and not hasattr(data, "to_csv"):
        type_name = type(data).__name__
        raise TypeError(f"data must be a path, a DataFrame or a Minari dataset, not {type_name}")
    with tempfile.TemporaryFile("w", newline="", encoding="utf-8") as file:
        if hasattr(data, "iterate_episodes"):
            write_episodes(data, file)
        else:
            expand_columns(data).to_csv(file, index=False)
        file.flush()
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"


def stack_arrays(cells: Any) -> Any:
    """Stacks a column of arrays to [rows, size]; None unless they are numeric and of one shape."""
    if len(cells) == 0 or not isinstance(cells[0], np.ndarray | list | tuple):
        return None
    try:
        rows = np.stack(list(cells))
    except ValueError:
        return None
    if rows.dtype == object and rows.size and isinstance(rows.flat[0], np.ndarray):
        rows = np.stack(list(rows.flat))  # as pandas reads a nested list from Parquet
    return rows.reshape(len(cells), -1) if rows.dtype.kind in "biuf" and rows.size else None


def expand_columns(frame: Any) -> Any:
    """Turns a named index, and each element of a column of arrays, into columns."""
    frame = frame.reset_index(drop=not any(frame.index.names))
    for name in list(frame.columns):
        if (rows := stack_arrays(frame[name].to_numpy())) is None:
            continue
        index = frame.columns.get_loc(name)
        del frame[name]
        for i, column in enumerate(rows.T):
            frame.insert(index + i, f"{name}_{i}", column)
    return frame


def iterate_columns(name: str, space: Any, values: Any) -> Iterator[tuple[str, Any]]:
    """Yields (label, values) in the order of the trainer's layout of `space`."""
    if hasattr(space, "spaces"):
        is_dict = isinstance(space.spaces, Mapping)
        for key, part in space.spaces.items() if is_dict else enumerate(space.spaces):
            yield from iterate_columns(f"{name}.{key}", part, values[key])
        return
    counts = getattr(space, "nvec", getattr(space, "n", None) if hasattr(space, "start") else None)
    for i, column in enumerate(np.reshape(values, (len(values), -1)).T):
        label = f"{name}_{i}" if space.shape else name
        if counts is not None:
            start = np.ravel(space.start)[i]
            label += f" ({start} to {start + np.ravel(counts)[i] - 1})"
        yield label, column


def write_episodes(dataset: Any, file: TextIO) -> None:
    """Each episode ends with a row that holds only its final observation."""
    writer = csv.writer(file)
    for index, episode in enumerate(dataset.iterate_episodes()):
        observations = dict(iterate_columns("obs", dataset.observation_space, episode.observations))
        choices = dict(iterate_columns("action", dataset.action_space, episode.actions)).values()
        actions = [" ".join(map(str, action)) for action in zip(*choices, strict=True)]
        step_columns = {"action": actions, "reward": episode.rewards}
        step_columns |= {"terminated": episode.terminations, "truncated": episode.truncations}
        if index == 0:
            writer.writerow(["episode", *observations, *step_columns])
        columns = [*observations.values(), *([*column, ""] for column in step_columns.values())]
        writer.writerows([index, *row] for row in zip(*columns, strict=True))
