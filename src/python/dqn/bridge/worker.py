"""The memory that is shared with the trainer, and the commands that arrive through it."""

import ctypes
import mmap
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .messages import Channel, EnvRuntimeError

RESET, STEP, RENDER, COMPUTE_GOAL_REWARDS, BASELINE, QUIT = range(6)
COMMAND, FIRST_SEED, HAS_FAILED, ENV_INDEX, QUERY_COUNT = range(5)  # indices into the header
MAX_SPIN_SECONDS, MAX_SPIN_BACKOFF = 200e-6, 63
TICK_SECONDS = 0.02

Request = dict[str, Any]  # the trainer's first message, which describes the environments to create


class Worker:
    def __init__(self, memory_fd: int, request: Request, spec: Any, layout: dict[str, Any]) -> None:
        """`layout` is the trainer's reply to `spec`, with byte offsets, sizes and flag bits."""
        env_count, self.metric_names = request["count"], request["metrics"]
        self.memory = mmap.mmap(memory_fd, 0)

        def map_scalars(name: str, length: int, type_code: Any) -> Any:
            byte_count = length * (1 if type_code == "B" else 8)
            return memoryview(self.memory)[layout[name] :][:byte_count].cast(type_code)

        def map_array(name: str, dtype: Any, *shape: int) -> Any:
            return np.ndarray(shape, dtype, self.memory, layout[name])

        self.header = map_scalars("words", 5, "q")
        choice_count = len(spec["actions"].get("choices", [None]))
        self.actions = map_scalars("actions", env_count * choice_count, "q")
        self.rewards = map_scalars("rewards", env_count, "d")
        self.metrics = map_array("metrics", np.float64, env_count, len(self.metric_names))
        self.flags, self.flag_bits = map_scalars("endings", env_count, "B"), layout["flags"]
        self.next_rows = map_array("next", np.uint8, env_count, layout["row_bytes"])
        self.final_rows = map_array("last", np.uint8, env_count, layout["row_bytes"])
        mask_size = spec["actions"]["count"] * spec["actions"]["masked"]
        self.next_masks = map_array("next_masks", bool, env_count, mask_size)
        self.final_masks = map_array("last_masks", bool, env_count, mask_size)
        self.history_length = layout["remembered_steps"]
        self.goal_queries = map_array("queries", np.int64, layout["most_queries"], 2)
        result_dtype = [("reward", np.float64), ("terminated", np.int64)]
        self.goal_results = map_array("verdicts", result_dtype, layout["most_queries"])
        self.request_semaphore, self.response_semaphore = (
            ctypes.byref(ctypes.c_char.from_buffer(self.memory, layout[name]))
            for name in ("asked", "answered")
        )

    def get_arrays(self) -> tuple[Any, Any, Any]:
        return np.asarray(self.actions), np.asarray(self.rewards), np.asarray(self.flags)

    def encode_flags(self, terminated: Any, truncated: Any, lost_life: Any = False) -> Any:
        bits = self.flag_bits
        done_flags = bits["terminated"] * terminated + bits["truncated"] * truncated
        return done_flags + bits["lost_life"] * lost_life

    def encode_success(self, is_success: Any) -> Any:
        return 0 if is_success is None else self.flag_bits["success" if is_success else "failure"]

    def write_metrics(self, index: int, info: dict[str, Any]) -> None:
        for column, name in enumerate(self.metric_names):
            value = info.get(name)
            try:
                self.metrics[index, column] = (
                    np.nan if value is None else np.asarray(value).item() * 1.0
                )
            except (TypeError, ValueError):
                message = f"metrics: info[{name!r}] must be one number, not {value!r}"
                raise EnvRuntimeError(message) from None

    def iterate_commands(self, on_tick: Callable[[], bool]) -> Iterator[int]:
        """Yields each command and then acknowledges it. The wait spins with exponential backoff.

        Between commands it calls `on_tick` every TICK_SECONDS, and returns if that is false.
        """
        libc_with_gil, libc = ctypes.PyDLL(None), ctypes.CDLL(None)
        try_wait, post, clock = libc_with_gil.sem_trywait, libc_with_gil.sem_post, time.monotonic
        semaphore, backoff, spins_to_skip = self.request_semaphore, 0, 0
        next_tick, timespec = 0.0, (ctypes.c_long * 2)()
        while True:
            is_waiting = try_wait(semaphore)
            if spins_to_skip:
                spins_to_skip -= 1
            else:
                deadline = clock() + MAX_SPIN_SECONDS
                while is_waiting and clock() < deadline:
                    is_waiting = try_wait(semaphore)
                spins_to_skip = backoff if is_waiting else 0
                backoff = min(2 * backoff + 1, MAX_SPIN_BACKOFF) if is_waiting else 0
            while True:
                if clock() >= next_tick:
                    if not on_tick():
                        return
                    next_tick = clock() + TICK_SECONDS
                    timespec[0], timespec[1] = divmod(int(next_tick * 1e9), 10**9)
                if not is_waiting:
                    break
                is_waiting = libc.sem_clockwait(semaphore, time.CLOCK_MONOTONIC, timespec)
            yield self.header[COMMAND]
            post(self.response_semaphore)

    def serve_commands(
        self, batch: Any, baseline: Any, channel: Channel, on_tick: Callable[[], bool]
    ) -> None:
        header = self.header
        for command in self.iterate_commands(on_tick):
            try:
                if command == STEP:
                    batch.step()
                elif command == RESET:
                    batch.reset(header[FIRST_SEED])
                elif command == COMPUTE_GOAL_REWARDS:
                    batch.goal_history.compute_rewards(header[ENV_INDEX], header[QUERY_COUNT])
                elif command == BASELINE:
                    baseline.write_actions(self, batch)
                elif command == RENDER:
                    channel.send(picture=batch.render())
                else:
                    return
            except Exception as error:
                header[HAS_FAILED] = 1
                channel.report_error(error)
