"""Times recording, training on and predicting from logs, through the command and through Python."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..measurement import run_training
from ..python_package import PYTHON_PATHS
from ..workload import TRAIN_ONLY
from .timing import Comparison, measure_min_seconds, run_dqn


def time_logs(directory: Path) -> Iterator[Comparison]:
    sys.path[:0] = PYTHON_PATHS
    import dqn
    import pandas as pd

    teacher_directory = directory / "teacher"
    run_training(["cartpole", "--seed", 100], output_directory=teacher_directory)
    for episode_count in (60, 1200):
        log_path, output_directory = (
            directory / f"{episode_count}.csv",
            directory / str(episode_count),
        )
        eval_arguments = ["eval", teacher_directory, "--episodes", episode_count]
        record_seconds = measure_min_seconds(
            run_dqn, *eval_arguments, "--record", log_path, round_count=1
        )
        table = pd.read_csv(log_path)
        rows_label = f"{len(table):,} rows"
        pandas_seconds = measure_min_seconds(run_dqn, *eval_arguments) + measure_min_seconds(
            table.to_csv, directory / "copy.csv", round_count=1
        )
        yield (
            f"`dqn eval --record`, {rows_label}",
            record_seconds,
            "playing, and pandas' writing",
            pandas_seconds,
        )

        offline_run = run_training(["--data", log_path], output_directory=output_directory)
        train_seconds = run_training(["--data", log_path, *TRAIN_ONLY.split()]).seconds
        yield (
            f"An offline run, {rows_label}",
            offline_run.seconds,
            "reading and updates alone",
            train_seconds,
        )
        dataframe_seconds = measure_min_seconds(
            partial(dqn.train, data=table, out=directory / f"frame-{episode_count}", verbose=False),
            round_count=1,
        )
        yield (
            f"`dqn.train` on a DataFrame, {rows_label}",
            dataframe_seconds,
            "the command",
            offline_run.seconds,
        )

        act_seconds = measure_min_seconds(run_dqn, "act", output_directory, log_path)
        yield (
            f"`dqn act`, {rows_label}",
            act_seconds,
            "`dqn data`",
            measure_min_seconds(run_dqn, "data", log_path),
        )
        predict_seconds = measure_min_seconds(dqn.load(output_directory).predict, table)
        yield f"`predict` on a DataFrame, {rows_label}", predict_seconds, "`dqn act`", act_seconds

        evaluate_seconds = measure_min_seconds(
            partial(dqn.evaluate, teacher_directory, episodes=episode_count)
        )
        name = f"`dqn.evaluate`, {episode_count:,} episodes"
        yield name, evaluate_seconds, "the command", measure_min_seconds(run_dqn, *eval_arguments)
