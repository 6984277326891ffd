"""Compares each feature with its lower bound or a peer, at a typical size and at ten times that."""

import tempfile
from pathlib import Path

from ..measurement import print_header, print_row
from . import commands, exports, interfaces, learning, tables, updates

CASE_GENERATORS = [
    updates.time_networks,
    learning.time_learning_options,
    learning.time_evaluation_overhead,
    learning.time_user_torsos,
    tables.time_logs,
    commands.time_short_commands,
    commands.time_checkpoints,
    commands.time_backtests,
    interfaces.time_simulators,
    exports.time_dense_exports,
    exports.time_torso_exports,
]


def format_duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def print_ranking(name_filter: str) -> None:
    generators = [
        generator
        for generator in CASE_GENERATORS
        if name_filter in f"{generator.__module__}.{generator.__name__}"
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        cases = [
            case
            for generator in generators
            for case in generator(Path(tempfile.mkdtemp(dir=temporary_directory)))
        ]
    print_header("The farthest first", ["Feature", "dqn", "Beside", "Which takes", "Ratio"])
    for name, dqn_seconds, reference_name, reference_seconds in sorted(
        cases, key=lambda case: -case[1] / case[3]
    ):
        print_row(
            name,
            format_duration(dqn_seconds),
            reference_name,
            format_duration(reference_seconds),
            f"{dqn_seconds / reference_seconds:.2f}",
        )
