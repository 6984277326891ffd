"""The worker interpreter's main script. The trainer appends a call of `start_worker`."""

from __future__ import annotations  # even an old interpreter must report that it lacks Gymnasium

import importlib.abc
import importlib.util
import io
import os
import sys
from contextlib import suppress
from typing import Any

SOCKET_FD, MEMORY_FD, PARENT_PIPE_FD = 3, 4, 5  # see env/gymnasium/python_process.h


class EmbeddedSourceLoader(importlib.abc.InspectLoader):
    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return importlib.util.spec_from_loader(name, self) if name in self.sources else None

    def get_source(self, name: str) -> str:
        return self.sources[name]

    def get_code(self, name: str) -> Any:
        return compile(self.sources[name], f"<{name}>", "exec")

    def is_package(self, name: str) -> bool:
        return "." not in name


class BrokenPipeSafeFile(io.FileIO):
    """Discards output that has no reader, so that printing cannot fail an environment."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


def start_worker(sources: dict[str, str]) -> None:
    sys.meta_path.insert(0, EmbeddedSourceLoader(sources))
    from dqn_gym.messages import Channel, ChannelClosed
    from dqn_gym.parent_death import kill_on_parent_exit

    kill_on_parent_exit(PARENT_PIPE_FD)  # before any slow import
    for fd in (SOCKET_FD, MEMORY_FD, PARENT_PIPE_FD):
        os.set_inheritable(fd, False)
    files = (BrokenPipeSafeFile(fd, "w", closefd=False) for fd in (1, 2))
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(file, errors="backslashreplace", line_buffering=True) for file in files
    )
    # There is already one worker per core, and idle library threads would spin against the others.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    channel = Channel(SOCKET_FD)
    has_gymnasium = importlib.util.find_spec("gymnasium") is not None
    channel.send(has_gymnasium=has_gymnasium)
    if has_gymnasium:
        from dqn_gym.main import open_registered_env, serve_batch

        with suppress(ChannelClosed):
            serve_batch(channel, MEMORY_FD, channel.receive(), open_registered_env)
