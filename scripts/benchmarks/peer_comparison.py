"""Compares dqn with peer trainers on identical workloads."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from .measurement import (
    ALL_CORES,
    ONE_CORE,
    Measurement,
    get_machine_info,
    print_header,
    print_row,
    run_peer,
    run_training,
)
from .workload import Workload

# Updates in the run whose whole process is timed.
PROCESS_UPDATE_COUNT = 2000


@dataclass
class TrainerEntry:
    """One trainer at one thread setting."""

    name: str
    cores: list[int]
    measure: Callable[[int], Measurement]  # the argument is the update count
    # A slow trainer reaches its steady state within the common run. A fast one gets a longer run.
    is_slow: bool = False
    simd: str = ""
    precision: str = "fp32"
    peak_gflops: list[float] = field(default_factory=list)  # per core, measured each round
    process_runs: list[Measurement] = field(default_factory=list)
    steady_microseconds: list[float] = field(default_factory=list)


def make_entries(workload: Workload) -> list[TrainerEntry]:
    machine_info = get_machine_info()

    def make_dqn_entry(
        name: str, cores: list[int], flags: str = "", simd: str = ""
    ) -> TrainerEntry:
        def measure(update_count: int) -> Measurement:
            return run_training([*workload.make_options(update_count), *flags.split()], cores, simd)

        return TrainerEntry(
            name, cores, measure, "stock" in flags, simd, "bf16" if "bf16" in flags else "fp32"
        )

    def make_peer_entry(name: str, cores: list[int], module: str, flags: str = "") -> TrainerEntry:
        def measure(update_count: int) -> Measurement:
            # The JAX program is the fastest peer, so each measurement is a median of three runs.
            repeat_count = 3 if module == "jax_dqn" and update_count != PROCESS_UPDATE_COUNT else 1
            return run_peer(
                module,
                [*workload.make_peer_arguments(update_count, repeat_count), *flags.split()],
                cores,
            )

        return TrainerEntry(name, cores, measure, is_slow=module == "baselines_dqn")

    entries = [make_dqn_entry("dqn", ALL_CORES), make_dqn_entry("dqn, one core", ONE_CORE)]
    if "bf16_peak_gflops" in machine_info:
        entries.append(make_dqn_entry("dqn, bf16", ALL_CORES, "--precision bf16"))
    if "AVX2" in machine_info["simd_targets"][1:]:
        entries.append(make_dqn_entry("dqn, AVX2, one core", ONE_CORE, simd="AVX2"))
    for cores in (ONE_CORE, ALL_CORES):
        entries += [
            make_dqn_entry("dqn, stock kernels", cores, f"--kernels stock --threads {len(cores)}"),
            make_peer_entry("JAX program", cores, "jax_dqn"),
            make_peer_entry("Rejax", cores, "rejax_dqn"),
            make_peer_entry("SBX", cores, "baselines_dqn", "--sbx"),
            make_peer_entry("Stable-Baselines3", cores, "baselines_dqn"),
        ]
    return entries


def select_fastest_entries(entries: list[TrainerEntry]) -> list[TrainerEntry]:
    """Returns each trainer's entry with the lowest median time so far."""
    best_microseconds = {
        entry.name: median(entry.steady_microseconds)
        for entry in sorted(entries, key=lambda entry: -median(entry.steady_microseconds))
    }
    return [
        entry
        for entry in entries
        if median(entry.steady_microseconds) <= best_microseconds[entry.name]
    ]


def compare_peers(workloads: list[Workload], round_count: int, name_filter: str) -> None:
    for workload in workloads:
        entries = make_entries(workload)
        entries[2:] = [entry for entry in entries[2:] if name_filter in entry.name]
        for _ in range(round_count):
            machine_by_simd = {
                simd: get_machine_info(simd) for simd in {entry.simd for entry in entries}
            }
            for entry in entries:
                entry.peak_gflops.append(
                    machine_by_simd[entry.simd][f"{entry.precision}_peak_gflops"]
                )
                entry.process_runs.append(entry.measure(PROCESS_UPDATE_COUNT))
                long_run = (
                    entry.process_runs[-1]
                    if entry.is_slow
                    else entry.measure(workload.estimate_step_count(0.4))
                )
                entry.steady_microseconds.append(long_run.microseconds_per_update)
            # The multi-core speedup varies with host load, so JAX keeps both thread settings.
            fastest_entries = select_fastest_entries(entries)
            entries = [
                entry
                for entry in entries
                if entry in fastest_entries or entry.name == "JAX program"
            ]
        columns = ["Trainer", "Cores", "µs per update", "Range", "Against dqn", "Share of peak"]
        print_header(
            str(workload), [*columns, f"Process of {PROCESS_UPDATE_COUNT:,} updates, s", "MB"]
        )
        for entry in sorted(
            select_fastest_entries(entries), key=lambda entry: median(entry.steady_microseconds)
        ):
            microseconds = median(entry.steady_microseconds)
            total_peak_gflops = median(entry.peak_gflops) * len(entry.cores)
            print_row(
                entry.name,
                len(entry.cores),
                f"{microseconds:.1f}",
                f"{min(entry.steady_microseconds):.1f} to {max(entry.steady_microseconds):.1f}",
                f"{microseconds / median(entries[0].steady_microseconds):.2f}x",
                f"{workload.flops_per_update / microseconds / 1e3 / total_peak_gflops:.0%}",
                f"{median(run.seconds for run in entry.process_runs):.2f}",
                f"{median(run.peak_megabytes for run in entry.process_runs):.0f}",
            )


def make_random_workload(rng: random.Random) -> Workload:
    def sample_size(low: int, high: int) -> int:
        return round(float(low * (high / low) ** rng.random()))

    hidden_sizes = tuple(sample_size(17, 1024) for _ in range(rng.randint(1, 4)))
    return Workload(
        "synthetic", sample_size(1, 512), hidden_sizes, sample_size(2, 200), sample_size(1, 1024)
    )


EXTREME_WORKLOADS = [
    Workload("synthetic", 1, (17,), 2, 1),
    Workload("synthetic", 1, (17,), 2, 1024),
    Workload("synthetic", 512, (17,), 200, 1024),
    Workload("synthetic", 512, (1024,) * 4, 200, 1),
    Workload("synthetic", 512, (1024,) * 4, 200, 1024),
]


def compare_shapes(workloads: list[Workload]) -> None:
    columns = ["Network", "dqn, µs", "Stock", "JAX program", "Faster of the two against dqn"]
    print_header("Untuned shapes, each trainer at its better thread setting", columns)
    for workload in workloads:
        update_count = workload.estimate_step_count(0.3)
        dqn_microseconds = median(
            run_training(workload.make_options(update_count)).microseconds_per_update
            for _ in range(3)
        )
        stock_microseconds, jax_microseconds = float("inf"), float("inf")
        for cores in (ONE_CORE, ALL_CORES):
            flags: list[object] = ["--kernels", "stock", "--threads", len(cores)]
            short_options = workload.make_options(min(update_count, PROCESS_UPDATE_COUNT))
            stock_microseconds = min(
                stock_microseconds,
                run_training([*short_options, *flags], cores).microseconds_per_update,
            )
            arguments = workload.make_peer_arguments(update_count, repeat_count=3)
            jax_microseconds = min(
                jax_microseconds, run_peer("jax_dqn", arguments, cores).microseconds_per_update
            )
        print_row(
            workload,
            f"{dqn_microseconds:.1f}",
            f"{stock_microseconds:.1f}",
            f"{jax_microseconds:.1f}",
            f"{min(stock_microseconds, jax_microseconds) / dqn_microseconds:.2f}x",
        )
