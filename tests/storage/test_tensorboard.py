import csv
import json
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

import numpy as np
from conftest import read_episodes, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def read_logged_series(run):
    """Returns the steps and values of each tag, from the CSV files."""
    with open(run / "evaluations.csv") as file:
        series = {"eval/return": [(row["step"], row["return"]) for row in csv.DictReader(file)]}
    for name in ["return", "length", "epsilon", "loss"]:
        series[f"train/{name}"] = [
            (row["step"], row[name]) for row in read_episodes(run) if row[name]
        ]
    return {tag: np.array(points, float) for tag, points in series.items()}


@contextmanager
def start_tensorboard(run):
    """Starts a TensorBoard server, and yields a function that fetches the points of a tag."""
    server_args = ["--logdir", run, "--host", "127.0.0.1", "--port", "0", "--reload_interval", "1"]
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        *server_args,
        "--samples_per_plugin=scalars=99999",
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if " at http" in line).split()[3]

            def get_json(path):
                return json.load(opener.open(f"{address}data/plugin/scalars/{path}"))

            wait_until(lambda: len(get_json("tags").get(".", [])) == 5)
            yield lambda tag: np.array(get_json(f"scalars?run=.&tag={tag}"))[:, 1:]
        finally:
            server.terminate()


def are_points_equal(actual, points):
    return np.shape(actual) == points.shape and np.allclose(actual, points, rtol=1e-5, atol=0)


def test_tensorboard_matches_csv_logs_across_kill_and_resume(dqn):
    run = dqn.directory / "run"
    options = ["--steps", 60_000, "--checkpoint-every", 25_000, "--train-every", 2]
    with dqn.start("train", "grid", *options, "--out", run) as process:
        wait_until((run / "checkpoint.safetensors").exists)
        checkpoint_episode_count = len(read_episodes(run))
        wait_until(lambda: len(read_episodes(run)) > checkpoint_episode_count + 200)
        process.send_signal(signal.SIGKILL)
    # The server uses TensorBoard's Rust reader; EventAccumulator is its Python reader.
    events = EventAccumulator(str(run), size_guidance={"scalars": 0})
    events.Reload()
    with start_tensorboard(run) as fetch_series:
        dqn("resume", run)
        series = read_logged_series(run)
        wait_until(
            lambda: all(
                are_points_equal(fetch_series(tag), points) for tag, points in series.items()
            ),
            30,
        )
    for reader in (events, EventAccumulator(str(run), size_guidance={"scalars": 0})):
        reader.Reload()
        for tag, points in series.items():
            assert are_points_equal(
                [(event.step, event.value) for event in reader.Scalars(tag)], points
            ), tag


def test_episodes_ending_at_same_step_are_all_logged(dqn):
    run = dqn.train("catch", "--steps", 3000)
    with start_tensorboard(run) as fetch_series:
        returns = [float(row["return"]) for row in read_episodes(run)]
        wait_until(lambda: fetch_series("train/return")[:, 1].tolist() == returns, 30)
