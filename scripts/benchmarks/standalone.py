"""Benchmarks without a peer: variants, long runs, concurrent runs and checkpoints."""

import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median

from .measurement import ALL_CORES, DQN, ONE_CORE, print_header, print_row, run_training
from .workload import LARGE_WORKLOAD, MEDIUM_WORKLOAD, SMALL_WORKLOAD, Workload

VARIANTS = [
    "--double false",
    "--double true",
    "--dueling true",
    "--n-step 5",
    "--replay prioritized",
    "--noisy true",
    "--layer-norm true",
    "--normalize true",
    "--munchausen true",
    "--head categorical",
    "--head quantile",
    "--double true --dueling true --n-step 3 --replay prioritized --noisy true --head categorical",
]


def time_variants(round_count: int) -> None:
    print_header(
        f"{MEDIUM_WORKLOAD}, µs per update",
        ["Variant", "Fused", "Fused, one core", "Stock, one core"],
    )
    for flags in VARIANTS:
        settings = [(5000, "fused", ALL_CORES), (5000, "fused", ONE_CORE), (300, "stock", ONE_CORE)]
        times = [
            [
                run_training(
                    [
                        *MEDIUM_WORKLOAD.make_options(update_count),
                        *flags.split(),
                        "--kernels",
                        kernels,
                    ],
                    cores,
                ).microseconds_per_update
                for update_count, kernels, cores in settings
            ]
            for _ in range(round_count)
        ]
        print_row(f"`{flags}`", *(f"{median(column):.1f}" for column in zip(*times, strict=True)))

    # The warm-up fills the replay buffer. Its time is measured separately and subtracted.
    def time_full_replay(replay_kind: str, cores: list[int]) -> float:
        flags = ["--capacity", 10**6, "--warmup", 10**6, "--replay", replay_kind]
        long_summary, short_summary = (
            run_training(
                [*MEDIUM_WORKLOAD.make_options(10**6 + update_count), *flags], cores
            ).summary
            for update_count in (40_000, 0)
        )
        train_seconds = long_summary["train_seconds"] - short_summary["train_seconds"]
        return float(train_seconds / (long_summary["updates"] - short_summary["updates"]) * 1e6)

    print_header("With a million transitions", ["Cores", "Uniform", "Prioritized", "Added"])
    for cores in (ALL_CORES, ONE_CORE):
        time_pairs = [
            (time_full_replay("uniform", cores), time_full_replay("prioritized", cores))
            for _ in range(round_count)
        ]
        uniform_time, prioritized_time = (
            median(column) for column in zip(*time_pairs, strict=True)
        )
        print_row(
            len(cores),
            f"{uniform_time:.1f}",
            f"{prioritized_time:.1f}",
            f"{prioritized_time / uniform_time - 1:.0%}",
        )


def measure_drift() -> None:
    """Polls a running process for the last step and mtime of episodes.csv, and for its RSS."""
    update_count, samples = 1_100_000, []
    with tempfile.TemporaryDirectory() as output_directory:
        command = [
            str(argument)
            for argument in (
                DQN,
                "train",
                *SMALL_WORKLOAD.make_options(update_count),
                "--out",
                output_directory,
            )
        ]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        log_path = Path(output_directory, "episodes.csv")
        time.sleep(1)
        while process.poll() is None:
            with log_path.open("rb") as file:
                modified_time, byte_count = log_path.stat().st_mtime, log_path.stat().st_size
                file.seek(byte_count - 300)
                step = int(file.read(300).splitlines()[-2].split(b",")[1])
            resident_pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            samples.append((step, modified_time, resident_pages * 4096 / 2**20))
            time.sleep(2)
    print_header(
        f"{SMALL_WORKLOAD}, through a long run", ["Up to step", "µs per update", "Resident MB"]
    )
    for (start_step, start_time, _), (end_step, end_time, megabytes) in pairwise(
        sample for sample in samples if sample[2] > 0
    ):
        print_row(
            f"{end_step:,}",
            f"{(end_time - start_time) / (end_step - start_step) * 1e6:.2f}",
            f"{megabytes:.1f}",
        )


def measure_contention(round_count: int) -> None:
    columns = [
        "Network",
        "One thread, alone",
        "Default, alone",
        "Default, one run per core",
        "Slowdown",
    ]
    print_header("µs per update", columns)
    for workload in (SMALL_WORKLOAD, MEDIUM_WORKLOAD, LARGE_WORKLOAD):
        options = workload.make_options(workload.estimate_step_count(1.5))
        times = []
        for _ in range(round_count):
            with ThreadPoolExecutor(len(ALL_CORES)) as pool:
                concurrent_time = max(
                    run.microseconds_per_update
                    for run in pool.map(run_training, [options] * len(ALL_CORES))
                )
            times.append(
                (
                    run_training([*options, "--threads", 1]).microseconds_per_update,
                    run_training(options).microseconds_per_update,
                    concurrent_time,
                )
            )
        single_thread_time, default_time, concurrent_time = (
            median(column) for column in zip(*times, strict=True)
        )
        print_row(
            workload,
            f"{single_thread_time:.1f}",
            f"{default_time:.1f}",
            f"{concurrent_time:.1f}",
            f"{concurrent_time / single_thread_time - 1:.0%}",
        )


def time_checkpoints() -> None:
    """Stops right after the first periodic checkpoint, when the share of saving time peaks."""
    options = Workload("synthetic", 256, (17,), 4, 32).make_options(10**11)
    options += ["--capacity", 10**6, "--train-every", 32, "--checkpoint", "true"]
    with tempfile.TemporaryDirectory() as output_directory:
        command = [
            str(argument) for argument in (DQN, "train", *options, "--out", output_directory)
        ]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None and not Path(output_directory, "policy.pt").exists():
            time.sleep(0.5)
        process.terminate()
        process.wait()
        summary = json.loads(Path(output_directory, "summary.json").read_text())
        byte_count = Path(output_directory, "checkpoint.safetensors").stat().st_size
    checkpoint_seconds, train_seconds = summary["checkpoint_seconds"], summary["train_seconds"]
    print_header("Periodic checkpoints", ["Checkpoint, GB", "Run, s", "Saving, s", "Share"])
    print_row(
        f"{byte_count / 1e9:.2f}",
        f"{train_seconds:.0f}",
        f"{checkpoint_seconds:.2f}",
        f"{checkpoint_seconds / train_seconds:.2%}",
    )
