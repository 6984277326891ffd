import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

import optuna
import pytest
from conftest import BUILD, ROOT, SINGLE_LEARNER_ARGS, read_summary, skip_if_sanitized, wait_until

PASSWORD = "s3cret/@:#word"
POOR_BASELINE_ARGS = (
    "--env cartpole --envs 16 --steps 60000 --hidden 32,32 --lr 1e-6 --gamma 0.5 --head scalar "
    "--eval-every 6000"
)
pytestmark = skip_if_sanitized


def start_tuner(dqn, *arguments, **extra_environment):
    command = [sys.executable, ROOT / "scripts/tools/tune.py", *map(str, arguments)]
    environment = os.environ | {
        "PATH": f"{BUILD}:{os.environ['PATH']}",
        "TMPDIR": str(dqn.directory),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        command,
        cwd=dqn.directory,
        env=environment | extra_environment,
        start_new_session=True,
        **pipes,
    )


def wait_for_output(process, status=0):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == status, output
    return output


def copy_postgres(prefix, directory):
    """Copies PostgreSQL to `directory`, for a user who cannot read the checkout."""
    programs = [prefix / "bin" / name for name in ("initdb", "pg_ctl", "postgres")]
    ldd_output = subprocess.check_output(["ldd", *programs], text=True).split()
    required_files = {Path(os.path.normpath(token)) for token in ldd_output if ".so" in token}
    required_files |= {prefix / "lib/plpgsql.so", prefix / "lib/dict_snowball.so"}
    share_patterns = ["*.bki", "*.sql", "*.sample", "*.txt", "extension/plpgsql*", "timezonesets/*"]
    required_files |= {path for name in share_patterns for path in (prefix / "share").glob(name)}
    # The binaries embed their prefix; patch it with a path of the same length.
    old_prefix = os.fsencode(prefix)
    new_prefix = os.fsencode(directory).ljust(len(old_prefix), b"/")
    assert len(new_prefix) == len(old_prefix)
    for path in [*programs, *(path for path in required_files if path.is_relative_to(prefix))]:
        (directory / path.relative_to(prefix)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / path.relative_to(prefix))
    for path in (directory / "bin").iterdir():
        path.write_bytes(path.read_bytes().replace(old_prefix, new_prefix))
    return directory / "bin"


@pytest.fixture
def postgres_address():
    """Starts a password-protected PostgreSQL server on loopback, and yields its address."""
    bin_directory = Path(sys.executable).parent
    uid = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None  # PostgreSQL rejects root
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as directory:
        Path(directory, "password").write_text(PASSWORD)
        if uid:
            shutil.chown(directory, uid)
            bin_directory = copy_postgres(bin_directory.parent, Path(directory))

        def run_program(program, *arguments):
            subprocess.run(
                [bin_directory / program, "-D", "data", *arguments],
                cwd=directory,
                user=uid,
                check=True,
            )

        run_program(
            "initdb", "-U", "dqn", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync"
        )
        run_program(
            "pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=GMT", "start"
        )
        try:
            yield f"127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")


def test_study_improves_poor_baseline_and_writes_trainable_config(dqn):
    (dqn.directory / "space.toml").write_text(
        "lr = { low = 1e-4, high = 2e-2, log = true }\ngamma = [0.9, 0.99]\n"
        "n_step = { low = 1, high = 8 }\n"
        "hidden = [[16], [32, 32]]\ndueling = [true, false]\n"
    )
    study_args = [
        "--space",
        "space.toml",
        "--trials",
        10,
        "--seeds",
        2,
        "--confirm-seeds",
        2,
        "--jobs",
        1,
    ]
    output = wait_for_output(
        start_tuner(
            dqn,
            "default",
            *POOR_BASELINE_ARGS.split(),
            "--train-every",
            16,
            "--target-return",
            500,
            *study_args,
        )
    )
    assert "10 trials" in output and "fresh seeds 1004 to 1005" in output
    run = dqn.train("tuned.toml", "--seed", 100, "--seeds", 6)
    assert read_summary(run)["eval_return"] > 400
    assert (run / "report.html").exists()


def test_postgresql_study_survives_killed_worker(dqn, postgres_address):
    url = f"postgresql://dqn:{urllib.parse.quote(PASSWORD, safe='')}@{postgres_address}"
    study_args = [
        "cartpole",
        "--objective",
        "time",
        "--steps",
        32_000,
        "--seeds",
        1,
        "--confirm-seeds",
        1,
        "--jobs",
        1,
    ]
    study_args += ["--trials", 8, "--heartbeat", 1]
    # One worker gets the password without URL escaping.
    killed_worker = start_tuner(
        dqn, *study_args, "--storage", f"postgres://dqn:{PASSWORD}@{postgres_address}"
    )
    surviving_worker = start_tuner(dqn, *study_args, "--storage", url)
    first_lines = [killed_worker.stdout.readline() for _ in range(2)]
    storage = optuna.storages.RDBStorage(url.replace("postgresql", "postgresql+psycopg"))
    (name,) = optuna.get_all_study_names(storage)
    study = optuna.load_study(study_name=name, storage=storage)

    def get_finished_trials():
        trials = [trial for trial in study.trials if trial.state.name in ("COMPLETE", "PRUNED")]
        return {trial.number: trial.params for trial in trials}

    wait_until(lambda: len(get_finished_trials()) >= 4)
    trials_before = get_finished_trials()
    killed_worker.kill()
    output = (
        "".join(first_lines) + killed_worker.communicate()[0] + wait_for_output(surviving_worker)
    )
    assert all("done; trial" in line for line in first_lines)
    assert len(get_finished_trials()) >= 8
    assert trials_before.items() <= get_finished_trials().items()
    storage.engine.dispose()

    for invalid_url in [
        f"postgresql://dqn:s3cret@{postgres_address}",
        f"postgresql://dqn@{postgres_address}?password=s3cret",
        "mysql://a:s3cret@b/c",
    ]:
        output += wait_for_output(start_tuner(dqn, *study_args, "--storage", invalid_url), status=2)
    assert "authentication failed" in output
    assert "s3cret" not in output + (dqn.directory / "tuned.toml").read_text()


@pytest.mark.parametrize(
    ("space", "arguments", "expected_text"),
    [
        ("gama = [0.9]", "", "did you mean --gamma"),
        ("gamma = { low = 0.5, high = 1.5 }", "", "gamma must be"),
        ("lr = 0.1", "", "list of choices"),
        ("lr = [0.1]", "--objective time", "--target-return"),
        ("lr = [0.1]", "--out space.toml", "exists"),
    ],
)
def test_invalid_study_is_rejected_before_first_trial(dqn, space, arguments, expected_text):
    (dqn.directory / "space.toml").write_text(space)
    assert expected_text in wait_for_output(
        start_tuner(dqn, "grid", "--space", "space.toml", *arguments.split()), status=2
    )
    assert [path.name for path in dqn.directory.iterdir()] == ["space.toml"]


SHORT_RUN_ARGS = [
    "--trials",
    2,
    "--seeds",
    1,
    "--confirm-seeds",
    1,
    "--steps",
    600,
    *SINGLE_LEARNER_ARGS,
]
LINE_WALK_ARGS = ["default", "--env", "gym:support.simulators:LineWalkEnv-v0"]


def read_trial_states(dqn):
    storage = optuna.storages.RDBStorage(f"sqlite:///{dqn.directory}/tuned.db")
    (name,) = optuna.get_all_study_names(storage)
    return [
        trial.state.name for trial in optuna.load_study(study_name=name, storage=storage).trials
    ]


@pytest.mark.multi_cpu
def test_concurrent_workers_under_launcher_tolerate_env_output(dqn):
    study_args = [*LINE_WALK_ARGS, "--env-kwargs", "print_length=5000", *SHORT_RUN_ARGS]
    for worker in [start_tuner(dqn, *study_args, PMI_SIZE="2", PMI_RANK=rank) for rank in "01"]:
        assert "Wrote tuned.toml" in wait_for_output(worker)


@pytest.mark.multi_cpu
def test_interrupted_trial_is_marked_failed(dqn):
    worker = start_tuner(dqn, "default", "--env", "cartpole", "--steps", 10**9, "--trials", 2)
    wait_until(
        lambda: (dqn.directory / "tuned.db").exists() and list(dqn.directory.rglob("seed-*"))
    )
    os.killpg(worker.pid, signal.SIGINT)
    wait_for_output(worker, status=130)
    assert set(read_trial_states(dqn)) == {"FAIL"}


def test_crashed_trial_is_marked_failed(dqn):
    (dqn.directory / "space.toml").write_text("lr = [0.001]")
    (dqn.directory / "mine.py").write_text(
        "import os, support.simulators\nif os.path.exists('tuned.db'): open('armed', 'w')"
    )
    env_args = [
        "default",
        "--env",
        "gym:mine:LineWalkEnv-v0",
        "--env-kwargs",
        "fault='exit', fault_step=300",
    ]
    assert "crashed" in wait_for_output(
        start_tuner(dqn, *env_args, *SHORT_RUN_ARGS, "--space", "space.toml"), status=1
    )
    assert set(read_trial_states(dqn)) == {"FAIL"}


def test_unused_search_option_is_omitted_from_trials(dqn):
    (dqn.directory / "space.toml").write_text("lr = [0.01]\npriority_alpha = [0.9]\n")
    short_study_args = ["--steps", 300, "--trials", 1, "--seeds", 1, "--confirm-seeds", 1]
    output = wait_for_output(
        start_tuner(dqn, "cartpole", "--space", "space.toml", *short_study_args)
    )
    assert "priority_alpha has no effect" in output
    assert "\nlr = 0.01\n" in (dqn.directory / "tuned.toml").read_text()
