"""Times random steps through the Gymnasium bridge and in a plain Python loop."""

from statistics import median

from .measurement import ALL_CORES, ONE_CORE, print_header, print_row, run_peer, run_training

CASES = [
    ("CartPole-v1", 1, ALL_CORES, 100_000),
    ("CartPole-v1", 1, ONE_CORE, 100_000),
    ("CartPole-v1", 16, ALL_CORES, 160_000),
    ("CartPole-v1", 16, ONE_CORE, 160_000),
    ("benchmarks.peers.plain_loop:Slow", 16, ALL_CORES, 1600),
]


def measure_overhead(round_count: int) -> None:
    print_header(
        "µs per step", ["Task", "Copies", "Cores", "Plain loop", "Through the trainer", "Added"]
    )
    for env_id, env_count, cores, step_count in CASES:
        # All but the last step is warm-up, in which the trainer only samples and stores.
        options = ["grid", "--env", f"gym:{env_id}", "--envs", env_count, "--steps", step_count]
        options += ["--warmup", step_count - 1, "--eval-every", 0, "--final-episodes", 0]
        time_pairs = [
            (
                run_peer("plain_loop", [env_id, env_count, step_count], cores).summary[
                    "us_per_step"
                ],
                run_training(options, cores).summary["train_seconds"] / step_count * 1e6,
            )
            for _ in range(round_count)
        ]
        plain_microseconds, bridge_microseconds = (
            median(column) for column in zip(*time_pairs, strict=True)
        )
        task_name = env_id.rpartition(":")[2]
        print_row(
            task_name,
            env_count,
            len(cores),
            f"{plain_microseconds:.1f}",
            f"{bridge_microseconds:.1f}",
            f"{bridge_microseconds - plain_microseconds:+.1f}",
        )
