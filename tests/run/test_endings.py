"""After any kind of termination, the best policy is on disk and the run can be resumed."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from conftest import ROOT, SINGLE_LEARNER_ARGS, read_evaluations, read_summary, wait_until

LINE_WALK_ENV = "gym:support.simulators:LineWalkEnv-v0"
SIGNALS = {"int": signal.SIGINT, "term": signal.SIGTERM, "hup": signal.SIGHUP}
FAULTS = ["raise", "exit", "nan", "hang"]


def read_policy_selection(run):
    with zipfile.ZipFile(run / "policy.pt") as archive:
        return json.loads(archive.read("archive/extra/choice.json") or "null")


def signal_process_tree(process, signal_number):
    """Signals the trainer's workers and then the trainer, as systemd and Slurm do."""
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # the thread or child has exited
            for child in (thread / "children").read_text().split():
                os.kill(int(child), signal_number)
    process.send_signal(signal_number)


@pytest.mark.parametrize("trial", range(int(os.environ.get("DQN_FAULT_TRIALS", 18))))
def test_any_termination_keeps_best_policy_and_is_resumable(dqn, plugin_directory, trial):
    rng = random.Random(trial)
    env_kind = ["built in", "plug-in", "gymnasium"][trial % 3]
    causes = [*SIGNALS, "file size", "no reader"] + FAULTS * (env_kind != "built in")
    termination_cause, fault_step = rng.choice(causes), rng.randint(1500, 5000)
    print(env_kind, termination_cause, fault_step)
    env_args = {
        "built in": ["cartpole"],
        "plug-in": [
            plugin_directory / "libsimulator.so",
            "--env-kwargs",
            f"{termination_cause} {fault_step}",
        ],
        "gymnasium": [
            LINE_WALK_ENV,
            "--env-kwargs",
            f"fault={termination_cause!r}, fault_step={fault_step}, print_length=1",
        ],
    }[env_kind]
    # With one episode per evaluation, the best policy is the one with the highest score.
    options = ["--env", *env_args, "--seed", trial, "--eval-every", 300, "--eval-episodes", 1]
    options += ["--steps", 10**7 if termination_cause in SIGNALS else 6000, "--horizon-steps", 6000]
    options += ["--env-timeout", 4 if termination_cause == "hang" else 600]
    options += ["--report", "false", "--tensorboard", "false", "--threads", 1]
    options += SINGLE_LEARNER_ARGS
    run = dqn.directory / "run"
    if termination_cause in FAULTS:
        (dqn.directory / "armed").touch()

    def limit_file_size():
        if termination_cause == "file size":
            resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    with dqn.start("train", *options, "--out", run, preexec_fn=limit_file_size) as process:
        if termination_cause == "no reader":
            process.stdout.close()
            process.stderr.close()
        if termination_cause in SIGNALS:
            wait_until(lambda: (run / "evaluations.csv").exists() and read_evaluations(run))
            time.sleep(rng.random() / 20)
            signal_process_tree(process, SIGNALS[termination_cause])
        status = process.wait(60)
    crashed = (env_kind, termination_cause) == ("plug-in", "exit")
    assert status == (
        128 + SIGNALS[termination_cause] if termination_cause in SIGNALS else 3 if crashed else 1
    )

    scores, selection = read_evaluations(run), read_policy_selection(run)
    assert selection["best"]["score"] >= max(scores.values(), default=-1) - 1e-6
    if not crashed:
        best_score = max(scores.values())
        assert selection["step"] == max(step for step in scores if scores[step] == best_score)
        assert read_summary(run)["policy_step"] == selection["step"]
    assert (run / "checkpoint.safetensors").exists() == (
        not crashed and termination_cause != "file size"
    )
    total_steps = max(6000, read_summary(run)["steps"] + 100)
    dqn("resume", run, "--steps", total_steps, "--env-timeout", 600)
    assert (read_summary(run)["status"], read_summary(run)["steps"]) == ("finished", total_steps)
    if not list(run.glob("policy-*.pt")):
        assert read_policy_selection(run)["best"]["score"] >= selection["best"]["score"]


def test_saved_policy_has_weights_of_best_evaluation(dqn):
    options = [
        "--env",
        LINE_WALK_ENV,
        "--eval-every",
        500,
        "--eval-episodes",
        1,
        "--horizon-steps",
        4000,
    ]
    (dqn.directory / "armed").touch()
    failing_args = [*options, "--env-kwargs", "fault='raise', fault_step=2900", "--steps", 4000]
    stderr = dqn("train", *failing_args, "--out", "failed", status=1).stderr
    assert "the simulator went away" in stderr
    assert "<dqn" not in stderr
    step = read_summary(dqn.directory / "failed")["policy_step"]
    runs = [dqn.directory / "failed", dqn.train(*options, "--steps", step)]
    assert all(map(torch.equal, *(torch.jit.load(run / "policy.pt").parameters() for run in runs)))


@pytest.mark.parametrize("fault", ["hang", "sleep"])
def test_hung_plugin_responds_to_timeout_and_sigterm(dqn, plugin_directory, fault):
    arguments = [
        "train",
        "--env",
        plugin_directory / "libsimulator.so",
        "--env-kwargs",
        f"{fault} 900",
    ]
    (dqn.directory / "armed").touch()
    assert "hangs" in dqn(*arguments, "--env-timeout", 0.5, status=1).stderr
    (dqn.directory / "armed").touch()
    with dqn.start(*arguments, "--env-timeout", 1000, "--out", "run") as process:
        wait_until(lambda: not (dqn.directory / "armed").exists())
        process.terminate()
        assert process.wait(60) == 143
    assert read_summary(dqn.directory / "run")["status"] == "stopped"
    dqn("resume", "run", "--steps", 2000)


def test_plugin_hang_in_check_or_eval_is_reported(dqn, plugin_directory):
    env_args = ["--env", plugin_directory / "libsimulator.so", "--env-kwargs", "hang 5"]
    run = dqn.train(*env_args, "--steps", 200)
    for command, status in [(["train", *env_args], 2), (["eval", run], 1)]:
        (dqn.directory / "armed").touch()
        assert "hangs" in dqn(*command, "--env-timeout", 0.3, status=status).stderr


@pytest.mark.parametrize("episode_flag", ["--eval-episodes", "--final-episodes"])
def test_long_evaluation_reports_progress_and_stops_on_signal(dqn, episode_flag):
    env_args = ["--env", "gym:support.simulators:SlowStepEnv-v0", "--env-kwargs", "fault_step=1500"]
    options = [
        *env_args,
        "--steps",
        1100,
        "--eval-every",
        1000,
        episode_flag,
        100_000,
        "--out",
        "run",
    ]
    with dqn.start("train", *options) as process:
        assert any("evaluation: " in line and "steps so far" in line for line in process.stderr)
        process.terminate()
        assert "saving and stopping" in process.stderr.readline()
        assert process.wait(60) == 143
    assert read_summary(dqn.directory / "run")["status"] == "stopped"
    assert (dqn.directory / "run/policy.pt").exists()


def test_stderr_write_failure_is_ignored_and_stdout_failure_is_error(dqn):
    with Path("/dev/full").open("w") as full_device:
        train_command = dqn.build_command("train", "--out", "run")
        subprocess.run(train_command, cwd=dqn.directory, stderr=full_device, check=True)
        command = dqn.build_command("eval", "run", "--json")
        assert (
            subprocess.run(command, cwd=dqn.directory, stdout=full_device, check=False).returncode
            == 1
        )
    assert read_summary(dqn.directory / "run")["status"] == "finished"


def test_extension_never_lowers_best_score(dqn):
    run = dqn.train(
        "--env",
        "cartpole",
        "--lr-schedule",
        "constant",
        "--steps",
        15000,
        "--seed",
        1,
        *SINGLE_LEARNER_ARGS,
    )
    best_score = max(read_evaluations(run).values())
    assert read_policy_selection(run)["step"] == 15000
    dqn("resume", run, "--steps", 20000)
    assert read_policy_selection(run)["best"]["score"] >= best_score - 1e-6


def test_policy_from_last_evaluation_survives_extension(dqn):
    divergent_args = ["--steps", 250, "--warmup", 249, "--lr", 0.5, "--eval-every", 1000]
    run = dqn.train("grid", "--init-from", dqn.train("grid"), *divergent_args, "--train-every", 300)
    dqn("resume", run, "--steps", 9000)
    assert max(read_evaluations(run).values()) < 0.9
    assert (read_summary(run)["policy_step"], read_summary(run)["eval_return"]) == (
        250,
        pytest.approx(0.95),
    )


def test_stopped_trading_extension_removes_stale_trades(dqn):
    run = dqn.train("trading", "--steps", 3000)
    with dqn.start("resume", run, "--steps", 10**9) as process:
        wait_until(lambda: read_summary(run)["status"] == "running")
        process.terminate()
    assert not (run / "trades.csv").exists()


@pytest.mark.parametrize("operation", ["moved", "deleted"])
def test_process_does_not_write_to_replaced_run_directory(dqn, operation):
    run = dqn.directory / "run"
    with dqn.start("train", "--env", "cartpole", "--steps", 10**9, "--out", run) as process:
        wait_until((run / "summary.json").exists)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        run.rename(dqn.directory / "moved") if operation == "moved" else shutil.rmtree(run)
        dqn("train", "--out", run)
        expected_files = {path: path.read_bytes() for path in run.iterdir()}
        process.terminate()
        process.send_signal(signal.SIGCONT)
        stdout, stderr = process.communicate()
    assert {path: path.read_bytes() for path in run.iterdir()} == expected_files
    assert "/proc/" not in stdout + stderr
    if operation == "moved":
        assert f"resume {dqn.directory / 'moved'}" in stdout
        assert (dqn.directory / "moved/policy.pt").exists()


def test_corrupt_policy_fails_checksum(dqn):
    policy = dqn.train("grid") / "policy.pt"
    weights = torch.jit.load(policy).torso_1_linear_weight.numpy().tobytes()
    policy.write_bytes(policy.read_bytes().replace(weights, bytes(len(weights))))
    dqn.assert_rejected("eval", policy, expected_text="checksum")
    dqn.assert_rejected("export", policy, "--out", "grid.h", expected_text="checksum")
    assert subprocess.call(["python", ROOT / "scripts/tools/to_onnx.py", policy]) == 2


def test_rejected_command_writes_nothing(dqn):
    dqn.assert_rejected("train", "tabular", "--torso", "small", expected_text="torso")
    dqn.assert_rejected("train", "--seed", "1e15", "--seeds", 2, expected_text="seed")
    multi_seed_run = dqn.train("grid", "--steps", 500, "--seeds", 2)
    config = (multi_seed_run / "config.toml").read_bytes()
    dqn.assert_rejected("resume", multi_seed_run, "--steps", 100, expected_text="500")
    assert (multi_seed_run / "config.toml").read_bytes() == config
    assert [path.parent for path in multi_seed_run.rglob("report.html")] == [multi_seed_run]
