"""Distributed runs on two local MPI ranks."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import (
    BUILD,
    SANITIZED,
    SINGLE_LEARNER_ARGS,
    list_seed_directories,
    read_episodes,
    read_summary,
    wait_until,
)
from safetensors.numpy import load_file

LAUNCHER = re.search(
    r"^MPIEXEC_EXECUTABLE:FILEPATH=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M
)[1]
pytestmark = [
    pytest.mark.multi_cpu,
    pytest.mark.skipif(
        SANITIZED or not (BUILD / "src/libdqn_mpi.so").exists(),
        reason="needs a build with MPI and no sanitizers",
    ),
]
LATEST_CHECKPOINT = "checkpoint.safetensors"
CARTPOLE_ARGS = ["--env", "cartpole", "--envs", 4, "--hidden", 16, "--eval-every", 1000]
CARTPOLE_ARGS += ["--report", "false"]


def start_mpi_job(dqn, *arguments):
    command = [
        LAUNCHER,
        "-launcher",
        "fork",
        "-localhost",
        "127.0.0.1",
        "-n",
        "2",
        *dqn.build_command(*arguments),
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=dqn.directory, stdin=subprocess.DEVNULL, **pipes)


def run_mpi_job(dqn, *arguments, status=0):
    with start_mpi_job(dqn, *arguments) as job:
        output = job.communicate(timeout=600)[0]
    assert job.returncode == status, output
    return output


def list_trainer_pids(directory):
    def is_trainer(process):
        try:
            return (process / "comm").read_text() == "dqn\n" and (
                process / "cwd"
            ).resolve() == directory
        except OSError:
            return False

    return sorted(int(path.name) for path in Path("/proc").glob("[0-9]*") if is_trainer(path))


def test_ranks_share_weights_and_keep_separate_replay(dqn):
    output = run_mpi_job(
        dqn, "train", "cartpole", "--seed", 100, "--replay", "prioritized", "--out", "run"
    )
    assert output.count("Done after") == 1
    run = dqn.directory / "run"
    assert read_summary(run)["eval_return"] > 450
    assert [path.name for path in (run / "rank-1").iterdir()] == [LATEST_CHECKPOINT]
    rank0_tensors, rank1_tensors = (
        load_file(run / LATEST_CHECKPOINT),
        load_file(run / "rank-1" / LATEST_CHECKPOINT),
    )
    shared_names = [
        name
        for name in rank0_tensors
        if name.startswith(("online.", "target.", "best.", "optimizer."))
    ]
    assert "online.encoder.mean" in shared_names
    assert all(
        rank0_tensors[name].tobytes() == rank1_tensors[name].tobytes() for name in shared_names
    )
    assert not np.array_equal(
        rank0_tensors["replay.ring.observations"], rank1_tensors["replay.ring.observations"]
    )
    unfinished_steps = (
        rank0_tensors["rollout.lengths"].sum() + rank1_tensors["rollout.lengths"].sum()
    )
    assert (
        sum(int(row["length"]) for row in read_episodes(run)) + unfinished_steps
        == read_summary(run)["steps"]
    )
    dqn.assert_rejected("resume", run, expected_text="2 ranks")
    dqn.assert_rejected("train", run / "config.toml", expected_text="mpirun -n 2")


@pytest.mark.parametrize(
    "interruption", ["a rank is killed", "one is interrupted", "one is a checkpoint behind"]
)
def test_interrupted_job_resumes_exactly(dqn, interruption):
    options = [*CARTPOLE_ARGS, *SINGLE_LEARNER_ARGS, "--horizon-steps", 4000]
    options += ["--checkpoint-every", 600]
    run = dqn.directory / "run"
    with start_mpi_job(dqn, "train", *options, "--steps", 10**9, "--out", run) as job:
        wait_until((run / "rank-1/checkpoint-previous.safetensors").exists)
        os.kill(
            list_trainer_pids(dqn.directory)[-1],
            signal.SIGKILL if "killed" in interruption else signal.SIGTERM,
        )
        job.communicate(timeout=120)
    assert job.returncode != 0
    wait_until(lambda: not list_trainer_pids(dqn.directory))
    if "behind" in interruption:
        (run / "rank-1" / LATEST_CHECKPOINT).unlink()
    steps = 2 * load_file(run / LATEST_CHECKPOINT)["rollout.steps"].item() + 1000
    run_mpi_job(dqn, "resume", run, "--steps", steps)
    run_mpi_job(dqn, "train", *options, "--steps", steps, "--out", "whole")
    assert read_episodes(run) == read_episodes(dqn.directory / "whole")
    shutil.rmtree(run / "rank-1")
    assert "no checkpoint of one step in common" in run_mpi_job(dqn, "resume", run, status=2)


def test_failure_on_one_rank_terminates_job(dqn):
    divergent_args = ["--optimizer", "sgd", "--lr", 10, "--clip-norm", 0, "--loss", "squared"]
    assert "not finite" in run_mpi_job(dqn, "train", "grid", *divergent_args, status=1)
    assert "already in use" in run_mpi_job(dqn, "train", "--out", "runs", status=2)


def test_seeds_are_distributed_over_ranks(dqn):
    options = [*CARTPOLE_ARGS, "--steps", 2000, "--seeds", 3]
    output = run_mpi_job(dqn, "train", *options, "--out", "spread")
    assert sorted(re.findall(r"Seed (\d)", output)) == ["0", "1", "2"]
    single_process_run, distributed_run = dqn.train(*options), dqn.directory / "spread"
    assert [*map(read_episodes, list_seed_directories(distributed_run))] == [
        *map(read_episodes, list_seed_directories(single_process_run))
    ]
    assert (
        read_summary(distributed_run)["eval_return"]
        == read_summary(single_process_run)["eval_return"]
    )


def test_single_process_run_loads_no_mpi_and_opens_no_socket(dqn):
    with dqn.start("train", "--steps", "1e9", "--out", "run") as process:
        wait_until((dqn.directory / "run/summary.json").exists)
        proc_directory = Path(f"/proc/{process.pid}")
        memory_maps = (proc_directory / "maps").read_text()
        open_files = [
            path.resolve().name for path in (proc_directory / "fd").iterdir() if int(path.name) > 2
        ]
        process.kill()
    assert "libtorch_cpu" in memory_maps and "libmpi" not in memory_maps
    assert open_files and not [name for name in open_files if name.startswith("socket")]
