import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest
from support.pages import browser, open_report  # noqa: F401
from support.plugins import plugin_directory  # noqa: F401

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("DQN_BUILD", ROOT / "build")).resolve()
SANITIZED = "DQN_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
skip_if_sanitized = pytest.mark.skipif(
    SANITIZED, reason="too slow under sanitizers; other tests cover the code"
)
# With both options given, a run trains one learner instead of a population. For long runs that do
# not test the default learner.
SINGLE_LEARNER_OPTIONS = {"gamma": 0.99, "head": "scalar"}
SINGLE_LEARNER_ARGS = [f"--{name}={value}" for name, value in SINGLE_LEARNER_OPTIONS.items()]
ALL_CPUS = sorted(os.sched_getaffinity(0))

# The trainer's Python workers must use this interpreter and be able to import `support`.
os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
os.environ["PYTHONPATH"] = str(ROOT / "tests")
os.environ["DQN_BUILD"] = str(BUILD)  # absolute, because tests change the working directory
# Isolate the tests from the user's trust store.
TRUST_STORE_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["XDG_DATA_HOME"] = TRUST_STORE_DIRECTORY.name
# Under nohup or in a background job, child processes would inherit SIG_IGN for these signals. A
# handler is reset to the default on exec.
for signal_number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(signal_number) == signal.SIG_IGN:
        signal.signal(signal_number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Pins each xdist worker to its own CPU, so that no thread busy-waits on another's."""
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    own_cpu = ALL_CPUS[worker_index % len(ALL_CPUS)]
    os.sched_setaffinity(0, ALL_CPUS if item.get_closest_marker("multi_cpu") else [own_cpu])


class CliRunner:
    """Runs the `dqn` executable with `directory` as its working directory."""

    def __init__(self, directory):
        self.directory = directory
        self.run_count = 0

    def build_command(self, *arguments):
        command = [str(BUILD / "dqn"), *map(str, arguments)]
        # The trainer limits --threads to its CPU affinity, so unpin a command that asks for more.
        if any(flag == "--threads" and value != "1" for flag, value in pairwise(command)):
            return ["taskset", "--cpu-list", ",".join(map(str, ALL_CPUS)), *command]
        return command

    def __call__(self, *arguments, status=0, **kwargs):
        completed = subprocess.run(
            self.build_command(*arguments),
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=900,
            **kwargs,
        )
        assert completed.returncode == status, completed.stderr
        return completed

    def start(self, *arguments, **kwargs):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            self.build_command(*arguments), cwd=self.directory, **pipes, **kwargs
        )

    def train(self, *arguments):
        self.run_count += 1
        output_directory = self.directory / f"run-{self.run_count}"
        self("train", *arguments, "--out", output_directory)
        return output_directory

    def resume_from_latest(self, run, *arguments):
        """Resumes `run`, and asserts that it did not fall back from its latest checkpoint."""
        self("resume", run, *arguments)
        assert not list(run.glob("*.refused"))

    def assert_rejected(self, *arguments, expected_text, **kwargs):
        """Asserts exit status 2, one stderr line containing `expected_text`, and no new files."""
        paths_before = sorted(self.directory.rglob("*"))
        completed = self(*arguments, status=2, **kwargs)
        assert len(completed.stderr.splitlines()) == 1, completed.stderr
        for fragment in [expected_text] if isinstance(expected_text, str) else expected_text:
            assert fragment in completed.stderr
        assert completed.stdout == ""
        assert sorted(self.directory.rglob("*")) == paths_before


@pytest.fixture
def dqn(tmp_path):
    return CliRunner(tmp_path)


@pytest.fixture
def temporary_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def open_env_probe(directory, **options):
    """Yields `step(*actions)` for the trainer's environments.

    The first call takes no actions and returns the state after reset.
    """
    config = directory / "play.toml"
    config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items()))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BUILD / "probe", "play", config], **pipes) as probe:

        def step(*actions):
            print(*actions, file=probe.stdin, flush=True)
            return [json.loads(probe.stdout.readline()) for _ in range(options.get("envs", 1))]

        yield step


def read_summary(run):
    return json.loads((run / "summary.json").read_text())


def read_log_rows(path):
    """Returns the complete rows of a CSV log, from one read, since a run may be appending to it."""
    return list(csv.DictReader(path.read_text().split("\n")[:-1]))


def read_episodes(run):
    return read_log_rows(run / "episodes.csv")


def read_evaluations(run):
    rows = read_log_rows(run / "evaluations.csv")
    return {int(row["step"]): float(row["return"]) for row in rows}


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def list_seed_directories(run):
    return sorted(run.glob("seed-*"))
