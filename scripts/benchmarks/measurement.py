"""Runs programs pinned to CPU cores, and measures their wall time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DQN = Path(os.environ.get("DQN_BUILD", Path(__file__).resolve().parents[2] / "build")) / "dqn"
ALL_CORES = sorted(os.sched_getaffinity(0))
ONE_CORE = ALL_CORES[-1:]


@dataclass
class Measurement:
    seconds: float  # wall time of the whole process
    peak_megabytes: float
    summary: dict[str, Any]  # summary.json, or the JSON line that a peer prints

    @property
    def microseconds_per_update(self) -> float:
        """Includes the environment steps between updates."""
        if "us_per_update" in self.summary:
            return float(self.summary["us_per_update"])
        return float(self.summary["train_seconds"] / self.summary["updates"] * 1e6)


def run_command(
    command: Sequence[object], cores: list[int], simd_target: str = ""
) -> tuple[Measurement, str]:
    pinned_command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]
    environment = (
        os.environ | {"JAX_PLATFORMS": "cpu"} | ({"DQN_SIMD": simd_target} if simd_target else {})
    )
    with tempfile.TemporaryFile("w+") as stdout_file, tempfile.TemporaryFile("w+") as stderr_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            pinned_command, stdout=stdout_file, stderr=stderr_file, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout_file.seek(0)
        stderr_file.seek(0)
        if process.returncode != 0:
            sys.exit(f"{' '.join(pinned_command)} failed:\n{stderr_file.read()}")
        return Measurement(seconds, usage.ru_maxrss / 1024, {}), stdout_file.read()


def run_training(
    options: Sequence[object],
    cores: list[int] = ALL_CORES,
    simd_target: str = "",
    output_directory: Path | None = None,
    executable: Path = DQN,
) -> Measurement:
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = output_directory or Path(temporary_directory)
        measurement, _ = run_command(
            [executable, "train", *options, "--out", run_directory], cores, simd_target
        )
        measurement.summary = json.loads((run_directory / "summary.json").read_text())
    return measurement


def run_peer(
    module_name: str, arguments: Sequence[object], cores: list[int], python: str = sys.executable
) -> Measurement:
    measurement, stdout = run_command(
        [python, "-m", f"benchmarks.peers.{module_name}", *arguments], cores
    )
    measurement.summary = json.loads(stdout.splitlines()[-1])
    return measurement


def get_machine_info(simd_target: str = "") -> dict[str, Any]:
    return dict(json.loads(run_command([DQN, "machine"], ALL_CORES, simd_target)[1]))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, columns: Iterable[str]) -> None:
    column_names = list(columns)
    print(f"\n{title}\n")
    print_row(*column_names)
    print("|" + "---|" * len(column_names))
