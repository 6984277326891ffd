"""Compares the update time on one MPI rank and on two."""

import json
import statistics
import tempfile
from pathlib import Path

from .measurement import ALL_CORES, DQN, ONE_CORE, print_header, print_row, run_command
from .workload import make_nature_options

MPIRUN = Path(__file__).resolve().parents[2] / ".deps/build/bin/mpirun"


def time_update_milliseconds(rank_count: int, batch_size: int) -> float:
    """Times one update; `batch_size` is the total over all ranks."""
    launcher = [MPIRUN, "-n", rank_count, "-bind-to", "core"] if rank_count > 1 else []
    options = make_nature_options(batch_size, update_count=max(12, 8192 // batch_size))
    with tempfile.TemporaryDirectory() as directory:
        command = [*launcher, DQN, "train", *options, "--threads", 1, "--out", directory]
        run_command(command, ALL_CORES if rank_count > 1 else ONE_CORE)
        summary = json.loads(Path(directory, "summary.json").read_text())
    return float(1e3 * summary["train_seconds"] / summary["updates"])


def compare_rank_counts(round_count: int) -> None:
    columns = ["Batch", "One rank, ms", "Two ranks, ms", "Samples per second, two over one"]
    print_header("An update of the Nature network in fp32, with a core for each rank", columns)
    for batch_size in (32, 64, 256, 512):
        time_pairs = [
            (time_update_milliseconds(1, batch_size), time_update_milliseconds(2, batch_size))
            for _ in range(round_count)
        ]
        one_rank_time, two_rank_time = map(statistics.median, zip(*time_pairs, strict=True))
        print_row(
            batch_size,
            f"{one_rank_time:.1f}",
            f"{two_rank_time:.1f}",
            f"{one_rank_time / two_rank_time:.2f}",
        )
