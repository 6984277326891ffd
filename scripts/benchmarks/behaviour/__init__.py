"""DeepMind's Behaviour Suite (Osband and others, 2020), with its episode counts and scoring."""

import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from ..measurement import ALL_CORES, print_header, print_row, run_training
from ..workload import TRAIN_ONLY

PRESETS = ["default", "explore"]
# A recurrent batch holds sequences, so smaller and less frequent batches suffice.
RECURRENT_OPTIONS = "--recurrent gru --batch-size 16 --train-every 32"
# Sweep indices per experiment. The three MNIST experiments are omitted: they need a download.
SETTING_INDICES = {
    "bandit": [0],
    "bandit_noise": [8],
    "bandit_scale": [0, 16],
    "catch": [0],
    "catch_noise": [8],
    "catch_scale": [16],
    "cartpole": [0],
    "cartpole_noise": [8],
    "cartpole_scale": [16],
    "mountain_car": [0],
    "mountain_car_noise": [8],
    "mountain_car_scale": [0],
    "deep_sea": [0, 2, 5],
    "deep_sea_stochastic": [0],
    "cartpole_swingup": [10],
    "umbrella_length": [2, 9],
    "umbrella_distract": [9],
    "discounting_chain": [0, 4],
    "memory_len": [15],
    "memory_size": [1, 5],
}


def train_on_setting(
    preset: str, setting_id: str, seed: int, log_directory: str, cores: list[int]
) -> None:
    from bsuite import sweep

    options = [preset, "--env", f"gym:{__name__}.tasks:Bsuite-v0", "--seed", seed]
    options += ["--env-kwargs", f"setting_id={setting_id!r}, log_directory={log_directory!r}"]
    options += RECURRENT_OPTIONS.split() * setting_id.startswith("memory")
    run_training([*options, "--episodes", sweep.EPISODES[setting_id], *TRAIN_ONLY.split()], cores)


def compute_score(experiment: str, log_directory: str) -> float:
    import pandas as pd
    from bsuite.experiments.summary_analysis import BSUITE_INFO
    from bsuite.logging import csv_load

    # Deep sea's scoring calls a method that pandas 2 dropped.
    pd.Series.append = lambda first, second: pd.concat([first, second])
    with warnings.catch_warnings(action="ignore"):
        return float(BSUITE_INFO[experiment].score(csv_load.load_bsuite(log_directory)[0]))


def print_scores(seed: int, name_filter: str) -> None:
    idle_cores: SimpleQueue[int] = SimpleQueue()
    for core in ALL_CORES:
        idle_cores.put(core)

    def run_experiment(experiment: str, preset: str) -> float:
        core = idle_cores.get()
        with tempfile.TemporaryDirectory() as log_directory:
            for setting_index in SETTING_INDICES[experiment]:
                train_on_setting(
                    preset,
                    f"{experiment}/{setting_index}",
                    seed + setting_index,
                    log_directory,
                    [core],
                )
            idle_cores.put(core)
            return compute_score(experiment, log_directory)

    print_header("bsuite's scores, from 0 to 1", ["Experiment", "Settings", *PRESETS])
    with ThreadPoolExecutor(len(ALL_CORES)) as pool:
        futures_by_experiment = {
            experiment: [pool.submit(run_experiment, experiment, preset) for preset in PRESETS]
            for experiment in SETTING_INDICES
            if name_filter in experiment
        }
        for experiment, futures in futures_by_experiment.items():
            indices_cell = ", ".join(map(str, SETTING_INDICES[experiment]))
            print_row(experiment, indices_cell, *(f"{future.result():.2f}" for future in futures))
