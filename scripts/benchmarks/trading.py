"""The trading preset on synthetic markets, and the time that price files take to read."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

from .measurement import ALL_CORES, DQN, print_header, print_row, run_command, run_training


def print_market_returns(first_seed: int, seed_count: int) -> None:
    columns = ["Market", "Agent", "95% interval", "Buy and hold", "Seeds ahead", "Called no luck"]
    print_header(f"Mean log return of the test period, over {seed_count} seeds", columns)
    for market in ("planted", "random-walk"):
        options = [
            "--market",
            market,
            "--seed",
            first_seed,
            "--seeds",
            seed_count,
            "--report",
            "false",
        ]
        runs = run_training(["trading", *options]).summary["runs"]
        agent_returns = np.log1p([run_summary["test_return"] for run_summary in runs])
        buy_and_hold_returns = np.log1p([run_summary["test_buy_and_hold"] for run_summary in runs])
        bootstrap_means = (
            np.random.default_rng(0).choice(agent_returns, (10_000, seed_count)).mean(1)
        )
        low, high = np.percentile(bootstrap_means, [2.5, 97.5])
        significant_count = sum(
            run_summary["trading"]["test"]["luck"] <= 0.05 for run_summary in runs
        )
        interval = f"{low:.2f} to {high:.2f}"
        print_row(
            market,
            f"{agent_returns.mean():.2f}",
            interval,
            f"{buy_and_hold_returns.mean():.2f}",
            sum(agent_returns > buy_and_hold_returns),
            significant_count,
        )


def write_minute_bars(path: Path, bar_count: int) -> None:
    prices = 100 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, 3e-4, bar_count)))
    timestamps = np.datetime64("2010-01-01T00:00:00") + np.arange(bar_count) * np.timedelta64(
        1, "m"
    )
    with path.open("w") as file:
        file.write("time,open,high,low,close,volume\n")
        for i, (timestamp, price) in enumerate(
            zip(timestamps.astype(str).tolist(), prices.tolist(), strict=True)
        ):
            high, low = price * 1.001, price * 0.999
            file.write(f"{timestamp},{price:.4f},{high:.4f},{low:.4f},{price:.4f},{i % 9973}\n")


def time_price_loading(round_count: int) -> None:
    columns = ["Bars", "File, MB", "Loading, s", "Peak memory, MB", "`dqn prices`, s"]
    print_header("One-minute bars; loading is a whole run of one step", columns)
    load_only_options = "--steps 1 --eval-every 0 --final-episodes 0 --report false"
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory) / "minutes.csv"
        for bar_count in (5000, 500_000, 5_000_000):
            write_minute_bars(path, bar_count)
            load_runs = [
                run_training(["trading", "--prices", path, *load_only_options.split()])
                for _ in range(round_count)
            ]
            seconds = statistics.median(load_run.seconds for load_run in load_runs)
            prices_command, _ = run_command([DQN, "prices", path], ALL_CORES)
            size_cell = f"{path.stat().st_size / 1e6:.1f}"
            memory_cell = f"{load_runs[0].peak_megabytes:.0f}"
            print_row(
                f"{bar_count:,}",
                size_cell,
                f"{seconds:.2f}",
                memory_cell,
                f"{prices_command.seconds:.2f}",
            )
