"""Times an update of each network architecture on one core."""

from collections.abc import Iterator
from pathlib import Path

from ..measurement import ONE_CORE, get_machine_info, run_training
from ..workload import TRAIN_ONLY
from .timing import Comparison

UPDATES_ONLY_OPTIONS = (
    f"--envs 8 --steps 2048 --train-every 2048 --epsilon-end 1 --double false {TRAIN_ONLY}"
)
# (options, (first_layer_macs, total_macs, sample_count)): MACs per sample, samples per update.
NETWORKS = {
    "small torso, 12x12, batch 96": (
        "--synthetic-side 12 --frame-stack 3 --hidden 100 --batch-size 96",
        (43_200, 43_200 + 160_400, 96),
    ),
    "Nature, batch 32": (
        "--synthetic-side 84 --frame-stack 4 --hidden 512 --batch-size 32",
        (3_276_800, 9_345_024, 32),
    ),
    "Nature, batch 320": (
        "--synthetic-side 84 --frame-stack 4 --hidden 512 --batch-size 320",
        (3_276_800, 9_345_024, 320),
    ),
    "IMPALA, 64x64, batch 32": (
        "--synthetic-side 64 --frame-stack 3 --torso impala --hidden 256 --batch-size 32",
        (1_769_472, 30_606_336, 32),
    ),
    "GRU of 48, 32 sequences": (
        "--recurrent gru --memory-size 48 --hidden 48,48 --batch-size 32 --burn-in 0",
        (384, 16_704, 32 * 16),
    ),
    "GRU of 48, 32 sequences of 160": (
        "--recurrent gru --memory-size 48 --hidden 48,48 --batch-size 32 --burn-in 0 "
        "--sequence-length 160",
        (384, 16_704, 32 * 160),
    ),
    "90-90 with LayerNorm, batch 1500": ("--hidden 90,90 --batch-size 1500", (720, 9180, 1500)),
    "90-90, prioritized and 30-step, batch 1500": (
        "--hidden 90,90 --batch-size 1500 --replay prioritized --n-step 30",
        (720, 9180, 1500),
    ),
    "900-900, dueling": ("--hidden 900,900 --dueling true", (7200, 1_631_700, 64)),
    "900-900, noisy": ("--hidden 900,900 --noisy true", (7200, 820_800, 64)),
    "90-90, Munchausen, 400 actions": (
        "--hidden 90,90 --munchausen true --synthetic-actions 400",
        (720, 44_820, 80),  # with a third forward pass
    ),
    "90-90, C51 with 500 atoms": (
        "--hidden 90,90 --head categorical --atoms 500",
        (720, 188_820, 64),
    ),
    "90-90, QR-DQN with 500 quantiles": (
        "--hidden 90,90 --head quantile --atoms 500",
        (720, 188_820 + 500 * 500, 64),  # a pair of quantiles takes four multiply-adds at least
    ),
    "90-90, HL-Gauss with 51 bins": (
        "--hidden 90,90 --head gaussian --atoms 51",
        (720, 27_180, 64),
    ),
    "90-90, IQN with 8 levels": (
        "--hidden 90,90 --head implicit --atoms 8",
        (720, 720 + 8 * 8460, 64),
    ),
    "300-300, IQN with 48 levels": (
        "--hidden 300,300 --head implicit --atoms 48",
        (2400, 2400 + 48 * 91_200, 64),
    ),
    # With its prior networks, the ensemble makes six passes; the lower bound counts four.
    "90-90 with 10 explorers": ("--hidden 90,90 --explorers 10", (1440, 9180 + 18_630, 64)),
    "300-300 with 100 explorers": (
        "--hidden 300,300 --explorers 100",
        (4800, 93_600 + 318_600, 64),
    ),
    "board torso with LayerNorm, 14x14, batch 96": (
        "--synthetic-side 14 --frame-stack 5 --torso board --conv-layer-norm true --hidden 100 "
        "--batch-size 96",
        (141_120, 551_632, 96),
    ),
    "LSTM of 480, 32 sequences": (
        "--recurrent lstm --memory-size 480 --hidden 480,480 --batch-size 32 --burn-in 0",
        (3840, 2_079_360, 32 * 16),
    ),
}


def time_update(options: list[object]) -> float:
    return run_training(options, ONE_CORE).microseconds_per_update / 1e6


def time_networks(_: Path) -> Iterator[Comparison]:
    peak_flops = get_machine_info()["fp32_peak_gflops"] * 1e9
    for name, (options, (first_layer_macs, total_macs, sample_count)) in NETWORKS.items():
        # Two forward passes, and a backward pass that skips the input gradient.
        min_seconds = 2 * (4 * total_macs - first_layer_macs) * sample_count / peak_flops
        flags = f"--env synthetic {options} {UPDATES_ONLY_OPTIONS} --gradient-steps".split()
        fused_seconds = min(time_update([*flags, int(0.3 / min_seconds) + 8]) for _ in range(3))
        stock_seconds = time_update([*flags, int(0.1 / min_seconds) + 8, "--kernels", "stock"])
        yield f"Update: {name}", fused_seconds, "arithmetic", min_seconds
        yield f"Update: {name}", fused_seconds, "stock LibTorch", stock_seconds
