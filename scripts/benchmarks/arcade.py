"""Pixel tasks from end to end: emulator, acting, replay and updates."""

import statistics

from .measurement import (
    ALL_CORES,
    Measurement,
    get_machine_info,
    print_header,
    print_row,
    run_peer,
    run_training,
)
from .workload import TRAIN_ONLY

# Options that match Stable-Baselines3's network for each preset, and its algorithm.
NETWORK_OPTIONS = {
    "minatar": "--torso small --conv-layer-norm false",
    "atari": "--torso nature --hidden 512",
}
PLAIN_DQN_OPTIONS = (
    "--agent dqn --head scalar --dueling false --gradient-steps 1 --weight-average 0 "
    "--layer-norm false --n-step 1 --double false --target-every 1000 --capacity 20000 --warmup 0 "
    f"--epsilon-start 0.1 --epsilon-end 0.1 {TRAIN_ONLY}"
)
# (preset, env_count, batch_size, train_every, step_count), from the papers' to the presets' values.
CASES = [
    ("minatar", 1, 32, 1, 4000),
    ("minatar", 64, 128, 16, 32_000),
    ("minatar", 64, 128, 32, 64_000),
    ("atari", 1, 32, 4, 1200),
    ("atari", 32, 64, 16, 3200),
]


def compute_throughput(runs: list[Measurement]) -> float:
    return float(
        statistics.median(run.summary["steps"] / run.summary["train_seconds"] for run in runs)
    )


def compare_throughput(round_count: int, name_filter: str) -> None:
    precisions = ["fp32", *["bf16"] * ("bf16_peak_gflops" in get_machine_info())]
    columns = ["Game", "Environments", "Batch", "Steps per update", "Stable-Baselines3"]
    print_header("Steps per second", columns + [f"dqn, {precision}" for precision in precisions])
    for preset, env_count, batch_size, train_every, step_count in (
        case for case in CASES if name_filter in case[0]
    ):
        shared_options = ["--envs", env_count, "--train-every", train_every, "--steps", step_count]
        peer_runs: list[Measurement] = []
        dqn_runs: dict[str, list[Measurement]] = {precision: [] for precision in precisions}
        for _ in range(round_count):
            peer_runs.append(
                run_peer("arcade_dqn", [preset, *shared_options, "--batch", batch_size], ALL_CORES)
            )
            for precision, runs in dqn_runs.items():
                options = [
                    *shared_options,
                    "--batch-size",
                    batch_size,
                    "--precision",
                    precision,
                    *PLAIN_DQN_OPTIONS.split(),
                ]
                runs.append(run_training([preset, *options, *NETWORK_OPTIONS[preset].split()]))
        peer_rate = compute_throughput(peer_runs)
        dqn_rates = map(compute_throughput, dqn_runs.values())
        cells = [f"{rate:,.0f} ({rate / peer_rate:.1f}x)" for rate in dqn_rates]
        print_row(
            preset,
            env_count,
            batch_size,
            train_every,
            f"{peer_rate:,.0f}",
            *cells,
        )


def measure_memory() -> None:
    """Fills the replay buffer with random actions; only the last 64 steps run updates."""
    print_header("Pong transitions in replay", ["Transitions", "The whole process at its peak, GB"])
    for step_count in (1000, 1_000_000):
        fill_options = [
            "--capacity",
            step_count,
            "--steps",
            step_count + 64,
            "--warmup",
            step_count,
        ]
        run = run_training(["atari", *fill_options, *TRAIN_ONLY.split()])
        print_row(f"{step_count:,}", f"{run.peak_megabytes * 2**20 / 1e9:.2f}")
