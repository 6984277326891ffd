"""The default options on large observations, which give a wide layer before a narrow one."""

from statistics import median

from .measurement import (
    ALL_CORES,
    ONE_CORE,
    get_machine_info,
    print_header,
    print_row,
    run_training,
)
from .workload import TRAIN_ONLY

BATCH_SIZE, TRAIN_EVERY = 64, 4
# (options, first_layer_macs, total_macs), in multiply-accumulates per sample.
NETWORKS = {
    "6,912 numbers": ("--synthetic-inputs 6912", 442_368, 446_720),
    "An image of 16x16": ("--synthetic-side 16", 28_224, 233_280),
    "24x24": ("--synthetic-side 24", 61_952, 314_112),
    "35x35": ("--synthetic-side 35", 96_800, 348_960),
    "36x36": ("--synthetic-side 36", 131_072, 471_296),
    "64x64": ("--synthetic-side 64", 460_800, 2_300_160),
}


def time_updates(round_count: int) -> None:
    def measure_milliseconds(options: str, step_count: int, cores: list[int]) -> list[float]:
        flags = f"{options} --steps {step_count} {TRAIN_ONLY}".split()
        return [
            run_training(flags, cores).microseconds_per_update / 1e3 for _ in range(round_count)
        ]

    def format_times(times: list[float]) -> list[str]:
        return [f"{median(times):.2f}", f"{min(times):.2f} to {max(times):.2f}"]

    columns = ["Observation", "Cores", "ms", "Range", "Over its arithmetic"]
    print_header("An update with its four steps", columns)
    for state_count in (500, 20_000):
        hops_options = (
            f"--env gym:benchmarks.spaces.tasks:Hops-v0 --env-kwargs state_count={state_count}"
        )
        times = measure_milliseconds(hops_options, 6000, ALL_CORES)
        print_row(f"`Discrete({state_count})`", len(ALL_CORES), *format_times(times), "")
    peak_flops_per_ms = get_machine_info()["fp32_peak_gflops"] * 1e6
    for name, (options, first_layer_macs, total_macs) in NETWORKS.items():
        # Double DQN has three forward passes, and the backward pass skips the input gradient.
        min_milliseconds = (
            2
            * (BATCH_SIZE * (5 * total_macs - first_layer_macs) + TRAIN_EVERY * total_macs)
            / peak_flops_per_ms
        )
        times = measure_milliseconds(
            f"--env synthetic {options}", 64 + int(3000 / min_milliseconds), ONE_CORE
        )
        print_row(name, 1, *format_times(times), f"{median(times) / min_milliseconds:.2f}")
