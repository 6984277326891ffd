"""The result type and timing helpers of the feature benchmarks."""

import time
from collections.abc import Callable

from ..measurement import ALL_CORES, DQN, run_command

# (feature name, dqn_seconds, reference_name, reference_seconds)
Comparison = tuple[str, float, str, float]


def measure_min_seconds(
    function: Callable[..., object], *arguments: object, round_count: int = 3
) -> float:
    def time_call() -> float:
        start_time = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start_time

    return min(time_call() for _ in range(round_count))


def run_dqn(*arguments: object) -> str:
    return run_command([DQN, *arguments], ALL_CORES)[1]
