"""Moving run directories, and sharing runs between users."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
from conftest import ROOT, read_summary

SECRET = "sk-very-secret"
LINE_WALK_ENV = "gym:support.simulators:LineWalkEnv-v0"
ONNX_COMMAND = [sys.executable, ROOT / "scripts/tools/to_onnx.py"]


def read_uncompressed(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def make_other_user_kwargs(dqn):
    return {"env": os.environ | {"XDG_DATA_HOME": str(dqn.directory / "stranger")}}


def create_project(dqn, project, kind, plugin_directory):
    """Creates a task of `kind` in the directory `project`, and returns its arguments."""
    (project / "parts").mkdir(parents=True)
    if kind == "plug-in":
        return ["--env", shutil.copy(plugin_directory / "libsimulator.so", project / "parts")]
    if kind == "prices":
        rows = [f"2020-01-01 {i // 60:02}:{i % 60:02},{100 + i % 7}\n" for i in range(400)]
        (project / "parts/acme.csv").write_text("time,close\n" + "".join(rows))
        return ["--prices", project / "parts/acme.csv"]
    shutil.copy(ROOT / "tests/support/simulators.py", project / "mine.py")
    dqn.directory = project
    return ["--env", "gym:mine:LineWalkEnv-v0"]


@pytest.mark.parametrize("kind", ["plug-in", "prices", "module"])
def test_moved_project_resumes_and_evaluates(dqn, plugin_directory, kind):
    """The project's name is not valid UTF-8."""
    original_directory, project = dqn.directory, dqn.directory / os.fsdecode(b"caf\xe9")
    env_args = create_project(dqn, project, kind, plugin_directory)
    dqn("train", *env_args, "--steps", 640, "--out", project / "runs/a", errors="replace")
    dqn.directory = original_directory
    dqn("resume", project / "runs/a", "--steps", 1280, errors="replace")
    run = project.rename(original_directory / "renamed") / "runs/a"
    dqn("eval", run, errors="replace")
    dqn("resume", run, "--steps", 1920, errors="replace")
    assert read_summary(run)["steps"] == 1920


def test_moved_data_is_not_replaced_by_different_file_of_same_name(dqn, plugin_directory):
    original_path = create_project(dqn, dqn.directory / "project", "prices", plugin_directory)[1]
    dqn("train", "--prices", original_path, "--steps", 640, "--out", "project/run")
    expected = dqn("eval", "project/run").stdout
    modified_copy = dqn.directory / "project/acme.csv"
    modified_copy.write_text(original_path.read_text()[:-2] + "9\n")
    moved_path = original_path.rename(dqn.directory / "elsewhere.csv")
    for command in ("eval", "resume"):
        dqn.assert_rejected(command, "project/run", expected_text=str(original_path))
    moved_path.rename(dqn.directory / "acme.csv")
    assert dqn("eval", "project/run").stdout == expected


def test_resume_accepts_new_path_but_not_new_env(dqn, plugin_directory):
    for kind, flag in [("plug-in", "--env"), ("prices", "--prices")]:
        env_args = create_project(dqn, dqn.directory / kind, kind, plugin_directory)
        run = dqn.train(*env_args, "--steps", 640)
        moved_path = shutil.move(env_args[1], dqn.directory / f"other-{kind}.so")
        dqn("resume", run, flag, moved_path, "--steps", 1280)
        dqn.assert_rejected("resume", run, "--env", "cartpole", expected_text="keeps its task")


def test_shared_files_contain_no_secrets_or_paths(dqn):
    env_args = ["--env", LINE_WALK_ENV, "--steps", 500, "--python", sys.executable]
    first_run = dqn.train(*env_args, "--env-kwargs", f"api_key='{SECRET}'")
    run = dqn.train(*env_args, "--env-kwargs", f"api_key='{SECRET}2'", "--init-from", first_run)
    dqn("export", run, "--out", "shipped.pt")
    dqn("report", first_run, run)
    subprocess.run([*ONNX_COMMAND, run], check=True)
    shared_files = [
        run / name for name in ("policy.pt", "policy.onnx", "report.html", "summary.json")
    ]
    for path in [*shared_files, dqn.directory / "shipped.pt", dqn.directory / "comparison.html"]:
        for private_text in (SECRET, dqn.directory, ROOT, sys.executable):
            assert os.fsencode(private_text) not in read_uncompressed(path), path
    assert b"(private) #2" in read_uncompressed(dqn.directory / "comparison.html")


def test_policy_file_cannot_select_executable_code(dqn, plugin_directory):
    for env in (LINE_WALK_ENV, plugin_directory / "libsimulator.so"):
        run = dqn.train("--env", env, "--steps", 500)
        shutil.copy(run / "policy.pt", dqn.directory / "received.pt")
        dqn.assert_rejected("eval", "received.pt", "--trust", expected_text="--env")
        dqn("eval", "received.pt", "--env", env)
        dqn("eval", run / "policy.pt")


def test_interpreter_in_policy_metadata_is_not_executed(dqn):
    run = dqn.train("--env", "gym:CartPole-v1", "--steps", 100)
    (dqn.directory / "marker.sh").write_text("#!/bin/sh\ntouch started\n")
    (dqn.directory / "marker.sh").chmod(0o755)
    extra_files = {"metadata.json": ""}
    policy = torch.jit.load(run / "policy.pt", _extra_files=extra_files)
    metadata = json.loads(extra_files["metadata.json"])
    metadata["options"]["python"] = str(dqn.directory / "marker.sh")
    # A file in the working directory must not shadow a module either.
    (dqn.directory / "gymnasium.py").write_text("open('started', 'w')")
    for path in (run / "policy.pt", dqn.directory / "received.pt"):
        torch.jit.save(policy, path, {"metadata.json": json.dumps(metadata)})
        dqn("eval", path, "--episodes", 1)
    assert not (dqn.directory / "started").exists()


@pytest.mark.parametrize("seed_count", [1, 2])
def test_untrusted_run_requires_trust_once(dqn, plugin_directory, seed_count):
    for env in (LINE_WALK_ENV, plugin_directory / "libsimulator.so"):
        run = dqn.train("--env", env, "--steps", 500, "--seeds", seed_count)
        seed_run = run if seed_count == 1 else run / "seed-0"
        for command in (["eval", seed_run], ["resume", run]):
            dqn.assert_rejected(
                *command, expected_text=[str(env), "--trust"], **make_other_user_kwargs(dqn)
            )
        dqn("eval", seed_run, "--trust", **make_other_user_kwargs(dqn))
        dqn("resume", run, **make_other_user_kwargs(dqn))
    dqn(
        "eval", dqn.train("--env", "gym:CartPole-v1", "--steps", 100), **make_other_user_kwargs(dqn)
    )


def test_relative_plugin_path_in_config_requires_trust(dqn, plugin_directory):
    run = dqn.train("--env", plugin_directory / "libsimulator.so", "--steps", 500)
    shutil.copy(plugin_directory / "libsimulator.so", run)
    config = run / "config.toml"
    config.write_text(config.read_text().replace(str(plugin_directory), run.name))
    for command in ("eval", "resume"):
        dqn.assert_rejected(command, run, expected_text="--trust")


def test_replaced_plugin_in_moved_project_requires_trust(dqn, plugin_directory):
    env_args = create_project(dqn, dqn.directory / "project", "plug-in", plugin_directory)
    dqn("train", *env_args, "--steps", 500, "--out", "project/run")
    moved_path = (dqn.directory / "project").rename(dqn.directory / "received")
    shutil.copy(plugin_directory / "libcorridor.so", moved_path / "parts/libsimulator.so")
    dqn.assert_rejected("eval", moved_path / "run", expected_text=["received/parts", "--trust"])


def test_format_1_policy_exports_to_onnx(dqn):
    stored_run = ROOT / "tests/data/format-1"
    subprocess.run([*ONNX_COMMAND, stored_run, "--out", dqn.directory / "old.onnx"], check=True)
