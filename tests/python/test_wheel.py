"""Installs the package with pip in a new virtual environment. Run by `scripts/test wheel`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

INSTALL_SOURCE = os.environ.get("DQN_INSTALL_FROM", "")  # a wheel, or a git URL
pytestmark = pytest.mark.skipif(not INSTALL_SOURCE, reason="DQN_INSTALL_FROM is not set")

SCRIPT = """
import dqn
from local_envs import UnpicklableEnv

env = UnpicklableEnv()
run = dqn.train(env, steps=4000)
batch = [env.reset(seed=seed)[0] for seed in range(50)]
print("right:", sum(
    run.policy.predict(obs)[0] == env.get_optimal_action(obs) for obs in batch))
"""


@pytest.fixture(scope="module")
def run_installed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "DQN_BUILD")
    }
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    install_command = [
        directory / "bin/pip",
        "install",
        INSTALL_SOURCE,
        "pandas",
        "optuna",
        "onnx",
        "onnxruntime",
    ]
    subprocess.run(install_command, env=environment, check=True)

    def run_program(program, *arguments, cwd, status=0):
        trace_environment = environment | {
            "LD_DEBUG": "files",
            "LD_DEBUG_OUTPUT": str(cwd / "loaded"),
        }
        command = [directory / "bin" / program, *arguments]
        completed = subprocess.run(
            command, cwd=cwd, env=trace_environment, capture_output=True, text=True
        )
        assert completed.returncode == status, completed.stderr
        trace = "".join(path.read_text() for path in cwd.glob("loaded.*"))
        library_paths = re.findall(
            r"calling init: (.*/lib(?:dqn|torch|c10|fmt|hwy|absl|duckdb).*)", trace
        )
        assert library_paths and all(path.startswith(str(directory)) for path in library_paths)
        return completed.stdout + completed.stderr

    yield run_program
    shutil.rmtree(directory)


def test_wheel_is_under_100_mb():
    assert INSTALL_SOURCE.startswith("git+") or Path(INSTALL_SOURCE).stat().st_size < 100e6


def test_installed_package_trains_and_predicts(run_installed, tmp_path):
    shutil.copy(ROOT / "tests/support/local_envs.py", tmp_path)
    assert "right: 50" in run_installed("python", "-c", SCRIPT, cwd=tmp_path)


def test_console_scripts_are_installed(run_installed, tmp_path):
    run_installed("dqn", "train", "cartpole", "--out", "pole", cwd=tmp_path)
    assert "Plotly" in (tmp_path / "pole/report.html").read_text()
    assert "Wrote" in run_installed("dqn-onnx", "pole", cwd=tmp_path)
    assert "Wrote" in run_installed("dqn-tune", "grid", "--trials", "2", cwd=tmp_path)
    run_installed("dqn", "train", "--env", "gym:Taxi-v4", "--steps", "2000", cwd=tmp_path)


def test_wheel_includes_table_reader_and_cuda(run_installed, tmp_path):
    rows = "".join(f"2020-01-{day:02},{100 + day}\n" for day in range(1, 29))
    (tmp_path / "bars.csv").write_text("date,close\n" + rows)
    assert "28" in run_installed("dqn", "prices", "bars.csv", cwd=tmp_path)
    has_gpu = '"cuda": true' in run_installed("dqn", "machine", cwd=tmp_path)
    output = run_installed(
        "dqn", "train", "--device", "cuda", cwd=tmp_path, status=0 if has_gpu else 2
    )
    assert has_gpu or "finds no GPU" in output
