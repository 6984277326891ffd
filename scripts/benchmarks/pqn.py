"""Compares PQN's speed on MinAtar's shapes with a JAX program that compiles the whole loop."""

from statistics import median

from .measurement import ALL_CORES, ONE_CORE, print_header, print_row, run_peer, run_training
from .peers import shared_settings
from .workload import TRAIN_ONLY

STEP_COUNT = 10 * 4096
# The paper's network and rollout sizes, which peers/jax_pqn.py also uses.
OPTIONS = (
    "pqn --env synthetic --synthetic-side 10 --synthetic-actions 6 "
    "--hidden 128 --envs 128 --train-every 4096 --batch-size 128 --gradient-steps 64 "
    f"--epsilon-start {shared_settings.EPSILON} --epsilon-end {shared_settings.EPSILON} "
    f"--steps {STEP_COUNT} {TRAIN_ONLY}"
)


def compare_throughput(round_count: int) -> None:
    print_header("Steps per second, in fp32", ["Channels", "Cores", "JAX", "dqn", "Ratio"])
    for channel_count in (4, 10):
        for cores in (ONE_CORE, ALL_CORES):
            jax_rates, dqn_rates = [], []
            for _ in range(round_count):
                measurement = run_peer(
                    "jax_pqn", ["--channels", channel_count, "--steps", STEP_COUNT], cores
                )
                jax_rates.append(1e6 / measurement.microseconds_per_update)
                measurement = run_training(
                    [*OPTIONS.split(), "--frame-stack", channel_count], cores
                )
                dqn_rates.append(STEP_COUNT / measurement.summary["train_seconds"])
            median_rates = [median(jax_rates), median(dqn_rates)]
            cells = [f"{rate:,.0f}" for rate in median_rates]
            print_row(channel_count, len(cores), *cells, f"{median_rates[1] / median_rates[0]:.2f}")
