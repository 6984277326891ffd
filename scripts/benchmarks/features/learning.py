"""Compares a run that uses a learning option with the same run without it."""

from collections.abc import Iterator
from pathlib import Path

from ..measurement import ONE_CORE, run_training
from ..workload import TRAIN_ONLY
from .timing import Comparison, measure_min_seconds

ENV_PREFIX = "gym:benchmarks.spaces.tasks"


def time_step(options: str) -> float:
    summaries = (
        run_training(f"{options} {TRAIN_ONLY}".split(), ONE_CORE).summary for _ in range(3)
    )
    return min(float(summary["train_seconds"] / summary["steps"]) for summary in summaries)


def time_learning_options(_: Path) -> Iterator[Comparison]:
    for step_count in (20_000, 400_000):
        task_options = f"--env synthetic --envs 16 --train-every 16 --steps {step_count} --n-step 2"
        fixed_scale_options = f"{task_options} --normalize-returns false --huber-delta 1"
        fixed_scale_options += " --clip-norm 10 --capacity 200000"
        name = f"A step with the survey of rewards, {step_count:,} steps"
        yield name, time_step(task_options), "fixed units", time_step(fixed_scale_options)

    for bit_count in (12, 120):
        task_options = f"--env {ENV_PREFIX}:Bits-v0 --env-kwargs bit_count={bit_count}"
        task_options += " --steps 6000 --hindsight"
        hindsight_seconds, plain_seconds = (
            time_step(f"{task_options} {flag}") for flag in ("true", "false")
        )
        yield (
            f"A step with hindsight, {bit_count} bits",
            hindsight_seconds,
            "the same without",
            plain_seconds,
        )

    for dial_count in (5, 50):
        task_options = f"--env {ENV_PREFIX}:Dials-v0 --env-kwargs dial_count={dial_count}"
        task_options += " --steps 6000"
        branched_seconds = time_step(task_options)
        shape_options = (
            f"--synthetic-inputs {dial_count} --synthetic-actions {7 * dial_count} --steps 6000"
        )
        no_update_options = f"{task_options} --warmup 5999"
        reference_seconds = time_step(f"--env synthetic {shape_options}") + time_step(
            no_update_options
        )
        yield (
            f"A step with {dial_count} choices of 7",
            branched_seconds,
            "the task, and as many actions",
            reference_seconds,
        )


def time_evaluation_overhead(_: Path) -> Iterator[Comparison]:
    for env_name, step_count in [("gym:Acrobot-v1", 10_000), ("gym:Taxi-v4", 100_000)]:
        options = ["--env", env_name, "--steps", step_count]
        run_seconds, train_seconds = (
            run_training([*options, *extra_options]).seconds
            for extra_options in ([], TRAIN_ONLY.split())
        )
        name = f"Evaluations, verdict, checkpoint and report, {step_count:,} steps"
        yield name, run_seconds, "the same without", train_seconds


def time_user_torsos(directory: Path) -> Iterator[Comparison]:
    import torch
    from torch import nn

    def run_passes(module: nn.Module, batch: torch.Tensor) -> None:
        for _ in range(200):
            with torch.no_grad():
                module(batch)
                module(batch)
            module(batch).sum().backward()

    torch.set_num_threads(1)
    for width in (50, 500):
        module = nn.Sequential(nn.Linear(8, width), nn.GELU(), nn.Linear(width, width), nn.GELU())
        torch.jit.script(module).save(directory / "torso.pt")
        options = f"--env synthetic --torso {directory}/torso.pt --envs 4 --steps 4000"
        eager_seconds = measure_min_seconds(run_passes, module, torch.zeros(64, 8)) / 200
        name = f"An update and its steps with a torso of width {width}"
        yield name, 4 * time_step(options), "its three passes in PyTorch", eager_seconds
