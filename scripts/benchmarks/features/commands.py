"""Compares whole commands with their lower bound: start-up plus the unavoidable work."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..measurement import ALL_CORES, run_training
from ..trading import write_minute_bars
from ..workload import TRAIN_ONLY
from .timing import Comparison, measure_min_seconds, run_dqn


def time_short_commands(directory: Path) -> Iterator[Comparison]:
    startup_seconds = measure_min_seconds(run_dqn, "--version")
    import_seconds = measure_min_seconds(
        lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True)
    )
    yield "Start-up", startup_seconds, "importing torch", import_seconds

    for width in (60, 600):
        run_directory = directory / f"wide-{width}"
        run_training(
            ["cartpole", "--hidden", f"{width},{width}", "--steps", 3000],
            output_directory=run_directory,
        )
        for extension in ("pt", "h"):
            output_path = directory / f"policy-{width}.{extension}"
            seconds = measure_min_seconds(run_dqn, "export", run_directory, "--out", output_path)
            yield f"Export to .{extension}, width {width}", seconds, "start-up", startup_seconds
        yield (
            f"Report, width {width}",
            measure_min_seconds(run_dqn, "report", run_directory),
            "start-up",
            startup_seconds,
        )

    for input_count in (500, 5000):
        task_options = ["--env", "synthetic", "--synthetic-inputs", input_count, "--steps", 3000]
        with_report_seconds, no_report_seconds = (
            measure_min_seconds(run_training, [*task_options, "--report", flag])
            for flag in ("true", "false")
        )
        yield (
            f"A short run with its report, {input_count} inputs",
            with_report_seconds,
            "the same without",
            no_report_seconds,
        )

    for seed_count in (8, 80):
        parallel_seconds, serial_seconds = (
            run_training(["grid", "--seeds", seed_count, "--threads", thread_count]).seconds
            for thread_count in (0, 1)
        )
        ideal_seconds = startup_seconds + (serial_seconds - startup_seconds) / len(ALL_CORES)
        yield (
            f"{seed_count} seeds of `grid`",
            parallel_seconds,
            "one core's time, shared out",
            ideal_seconds,
        )


def time_checkpoints(directory: Path) -> Iterator[Comparison]:
    startup_seconds = measure_min_seconds(run_dqn, "--version")
    for step_count in (25_000, 250_000):
        run_directory = directory / f"filled-{step_count}"
        fill_options = "--env synthetic --synthetic-inputs 1000 --envs 50"
        fill_options += f" --capacity {step_count} --steps {step_count}"
        no_update_options = (
            f"--warmup {step_count - 1} --train-every 1e9 {TRAIN_ONLY} --checkpoint true"
        )
        options = f"{fill_options} {no_update_options} --normalize false".split()
        options += ["--checkpoint-every", str(step_count)]
        save_seconds = min(
            run_training(options, output_directory=output_directory).summary["checkpoint_seconds"]
            for output_directory in (None, None, run_directory)
        )
        checkpoint_path = run_directory / "checkpoint.safetensors"
        content = checkpoint_path.read_bytes()

        def write_copy(content: bytes) -> None:
            with tempfile.NamedTemporaryFile(dir=directory) as copy_file:
                copy_file.write(content)
                os.fsync(copy_file.fileno())

        size_label = f"{len(content) / 1e6:.0f} MB"
        yield (
            f"Checkpoint of {size_label}",
            save_seconds,
            "writing the bytes",
            measure_min_seconds(write_copy, content),
        )
        resume_seconds = measure_min_seconds(run_dqn, "resume", run_directory)
        yield (
            f"Resuming from {size_label}",
            resume_seconds,
            "start-up and reading",
            startup_seconds + measure_min_seconds(checkpoint_path.read_bytes),
        )


def time_backtests(directory: Path) -> Iterator[Comparison]:
    for bar_count in (200_000, 2_000_000):
        prices_path, run_directory = directory / "minutes.csv", directory / str(bar_count)
        write_minute_bars(prices_path, bar_count)
        task_options: list[object] = ["trading", "--prices", prices_path]
        run_seconds = run_training(task_options, output_directory=run_directory).seconds
        train_seconds = measure_min_seconds(run_training, [*task_options, *TRAIN_ONLY.split()])
        name = f"`trading` with its 20 evaluations and back-tests, {bar_count:,} bars"
        yield name, run_seconds, "loading and training", train_seconds
        eval_seconds = measure_min_seconds(run_dqn, "eval", run_directory, "--prices", prices_path)
        load_seconds = measure_min_seconds(
            run_training, [*task_options, *TRAIN_ONLY.split(), "--steps", 1]
        )
        yield f"`dqn eval --prices`, {bar_count:,} bars", eval_seconds, "loading", load_seconds
