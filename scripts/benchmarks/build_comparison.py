"""Compares this build with another dqn executable on the workloads of docs/performance.md."""

import random
from collections.abc import Iterator
from pathlib import Path

from . import arcade, peer_comparison, standalone
from .features.updates import NETWORKS, UPDATES_ONLY_OPTIONS
from .measurement import ALL_CORES, DQN, ONE_CORE, print_header, print_row, run_training
from .workload import LARGE_WORKLOAD, MEDIUM_WORKLOAD, SMALL_WORKLOAD

TARGET_SECONDS = 0.25
TimingCase = tuple[str, list[object], list[int]]


def generate_cases(seed: int) -> Iterator[TimingCase]:
    for workload in (SMALL_WORKLOAD, MEDIUM_WORKLOAD, LARGE_WORKLOAD):
        options = workload.make_options(workload.estimate_step_count(TARGET_SECONDS))
        yield f"{workload}", options, ALL_CORES
        yield f"{workload}, one core", options, ONE_CORE
        yield f"{workload}, bf16, one core", [*options, "--precision", "auto"], ONE_CORE
        yield f"{workload}, stock", [*workload.make_options(600), "--kernels", "stock"], ONE_CORE
    rng = random.Random(seed)
    for workload in peer_comparison.EXTREME_WORKLOADS + [
        peer_comparison.make_random_workload(rng) for _ in range(8)
    ]:
        yield (
            f"{workload}",
            workload.make_options(workload.estimate_step_count(TARGET_SECONDS)),
            ALL_CORES,
        )
    for flags in standalone.VARIANTS:
        yield f"`{flags}`", [*MEDIUM_WORKLOAD.make_options(2500), *flags.split()], ONE_CORE
        stock_options = [*MEDIUM_WORKLOAD.make_options(200), *flags.split(), "--kernels", "stock"]
        yield f"`{flags}`, stock", stock_options, ONE_CORE
    for name, (flags, (_, multiply_adds, sample_count)) in NETWORKS.items():
        update_count = 4 + int(TARGET_SECONDS * 1.5e10 / (multiply_adds * sample_count))
        command = f"--env synthetic {flags} {UPDATES_ONLY_OPTIONS} --gradient-steps {update_count}"
        yield name, [*command.split()], ONE_CORE
    for preset, env_count, batch_size, train_every, step_count in arcade.CASES:
        command = f"--envs {env_count} --train-every {train_every} --steps {step_count // 3}"
        command += f" --batch-size {batch_size}"
        options = [preset, *command.split(), *arcade.PLAIN_DQN_OPTIONS.split()]
        yield (
            f"{preset}, {env_count} environments, {train_every} steps an update",
            options,
            ALL_CORES,
        )


def compare_builds(other_executable: Path, round_count: int, seed: int, name_filter: str) -> None:
    """Compares minimum times, because host noise can only slow a run down."""
    print_header("µs per update", ["Work", "The other", "This one", "Change"])
    for name, options, cores in generate_cases(seed):
        if name_filter not in name:
            continue
        time_pairs = [
            [
                run_training(options, cores, executable=executable).microseconds_per_update
                for executable in (other_executable, DQN)
            ]
            for _ in range(round_count)
        ]
        other_microseconds, own_microseconds = map(min, zip(*time_pairs, strict=True))
        print_row(
            name,
            f"{other_microseconds:.1f}",
            f"{own_microseconds:.1f}",
            f"{own_microseconds / other_microseconds - 1:+.1%}",
        )
