"""Measures the cost of the report in a short run, and in a run of a million episodes."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from .measurement import ALL_CORES, DQN, print_header, print_row, run_command, run_training


def time_page_load(page_path: Path, round_count: int) -> float:
    """Returns the median seconds until headless Chromium has drawn every chart in a new tab."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(round_count):
            tab = browser.new_page()
            start_time = time.perf_counter()
            tab.goto(page_path.as_uri())
            tab.wait_for_selector("body[data-ready]")
            times.append(time.perf_counter() - start_time)
            tab.close()
    return statistics.median(times)


def measure_costs(round_count: int) -> None:
    print_header("The report", ["Measure", "Result"])
    no_report_options = ["--report", "false", "--tensorboard", "false"]
    added_seconds = [
        run_training(["grid"]).seconds - run_training(["grid", *no_report_options]).seconds
        for _ in range(5 * round_count)
    ]
    print_row(
        "Added to the `grid` run, with the event file", f"{statistics.median(added_seconds):.3f} s"
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = Path(temporary_directory)
        run_training(
            ["grid", "--episodes", 1_000_000, "--train-every", 16], output_directory=run_directory
        )
        report_command, _ = run_command([DQN, "report", run_directory], ALL_CORES)
        page_path = run_directory / "report.html"
        print_row("A million episodes: `dqn report`", f"{report_command.seconds:.2f} s")
        print_row("A million episodes: the page", f"{page_path.stat().st_size / 1e6:.1f} MB")
        print_row(
            "A million episodes: opening it", f"{time_page_load(page_path, round_count):.2f} s"
        )
