"""Uses a relocated installation as a program and as a library."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT, SANITIZED, SINGLE_LEARNER_ARGS

CMAKE_CACHE = (BUILD / "CMakeCache.txt").read_text()
CMAKE = re.search(r"^CMAKE_COMMAND:INTERNAL=(.*)", CMAKE_CACHE, re.MULTILINE)[1]

pytestmark = pytest.mark.skipif(
    SANITIZED or "DQN_BUNDLE:BOOL=ON" not in CMAKE_CACHE,
    reason="needs DQN_BUNDLE=ON and no sanitizers",
)


@pytest.fixture(scope="module")
def install_prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("install")
    subprocess.run([CMAKE, "--install", BUILD, "--prefix", directory / "first"], check=True)
    yield (directory / "first").rename(directory / "moved")
    shutil.rmtree(directory)


def run_without_checkout(command, directory):
    trace_environment = os.environ | {"LD_DEBUG": "libs"}
    completed = subprocess.run(
        command, cwd=directory, env=trace_environment, capture_output=True, text=True, check=True
    )
    library_paths = re.findall(r"calling init: (.*)", completed.stderr)
    assert any("libtorch_cpu" in path for path in library_paths)
    assert not [path for path in library_paths if path.startswith((str(ROOT), str(BUILD)))]
    return completed.stdout


def test_installed_trainer_is_independent_of_checkout(install_prefix, tmp_path):
    command = [install_prefix / "bin/dqn", "train", "--kernels", "stock"]
    assert "Greedy path: 6 steps" in run_without_checkout(command, tmp_path)


def test_library_example_builds_with_system_compiler_and_learns(install_prefix, tmp_path):
    example = ROOT / "docs/examples/library"
    subprocess.run(
        [CMAKE, "-S", example, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={install_prefix}"], check=True
    )
    subprocess.run([CMAKE, "--build", tmp_path], check=True)
    assert run_without_checkout([tmp_path / "walk"], tmp_path).startswith("-5 in ")


def test_plugin_policy_runs_with_libtorch_only(dqn):
    examples_directory = ROOT / "docs/examples"
    torch_prefix = re.search(r"^Torch_DIR:\w+=(.*)/share/cmake", CMAKE_CACHE, re.MULTILINE)[1]
    plugin_args = ["-shared", "-fPIC", "-I", BUILD / "include", examples_directory / "corridor.cpp"]
    for command in (
        ["c++", *plugin_args, "-o", "libcorridor.so"],
        [
            CMAKE,
            "-S",
            examples_directory / "deploy",
            "-B",
            ".",
            f"-DCMAKE_PREFIX_PATH={torch_prefix}",
        ],
        [CMAKE, "--build", "."],
    ):
        subprocess.run(command, cwd=dqn.directory, check=True)
    run = dqn.train("--env", "./libcorridor.so", "--steps", 20000, *SINGLE_LEARNER_ARGS)
    output = subprocess.check_output([dqn.directory / "play", run / "policy.pt"], text=True)
    assert output == "The door opened at step 12\n"


def test_installed_tuner_finds_package_and_trainer(install_prefix, tmp_path):
    study_args = [
        "grid",
        "--episodes",
        "20",
        "--trials",
        "1",
        "--seeds",
        "1",
        "--confirm-seeds",
        "1",
    ]
    subprocess.run(
        [sys.executable, install_prefix / "bin/dqn-tune", *study_args], cwd=tmp_path, check=True
    )
    assert "episodes = 20" in (tmp_path / "tuned.toml").read_text()
