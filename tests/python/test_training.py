"""`dqn.train`, `resume`, `evaluate` and `tune`, for each kind of environment argument."""

import copy
import gc
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import dqn
import gymnasium
import numpy as np
import onnxruntime
import pandas
import pytest
import torch
from conftest import (
    ROOT,
    SINGLE_LEARNER_OPTIONS,
    CliRunner,
    read_episodes,
    skip_if_sanitized,
    wait_until,
)
from support.local_envs import CustomArgsError, MaskedBanditEnv, RaiseAtStep, UnpicklableEnv

pytestmark = [skip_if_sanitized, pytest.mark.usefixtures("temporary_cwd")]
AUTORESET_MODES = list(gymnasium.vector.AutoresetMode)
QUIET_OPTIONS = {"report": False, "verbose": False}


def read_logs(run):
    return [(Path(run) / name).read_text() for name in ("episodes.csv", "evaluations.csv")]


def make_cartpole():
    return gymnasium.make("CartPole-v1")


def list_children(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(child) for thread in threads for child in thread.read_text().split()}


@pytest.mark.multi_cpu
def test_env_id_instance_and_factory_match_cli(tmp_path):
    options = {"steps": 1600, "seed": 3, "eval_every": 400, "hidden": (24, 16)}
    options["lr"] = np.float64(2e-3)
    flags = ["--steps=1600", "--seed=3", "--eval-every=400", "--hidden=24,16", "--lr=0.002"]
    cli = CliRunner(tmp_path)
    expected = read_logs(cli.train("--env", "gym:CartPole-v1", *flags))
    assert expected[1].count("\n") > 2
    for env in ("CartPole-v1", make_cartpole(), make_cartpole):
        assert read_logs(dqn.train(env, **options, **QUIET_OPTIONS)) == expected
    expected = read_logs(cli.train("--env", "gym:CartPole-v1", *flags, "--envs", 4))
    for env in ("CartPole-v1", make_cartpole):
        assert read_logs(dqn.train(env, envs=4, **options, **QUIET_OPTIONS)) == expected
    assert read_logs(dqn.train(preset="cartpole", **QUIET_OPTIONS)) == read_logs(
        cli.train("cartpole")
    )


def test_training_preserves_env_and_process_state():
    dqn.train(MaskedBanditEnv, steps=1100, envs=2, **QUIET_OPTIONS)
    gc.collect()
    env, initial_values = (
        UnpicklableEnv(),
        (sys.path[:], list_children(os.getpid()), len(os.listdir("/proc/self/fd"))),
    )
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    run = dqn.train(env, steps=1500, env_wrappers=["TimeLimit(5)"], **QUIET_OPTIONS)
    dqn.train(MaskedBanditEnv, steps=1100, envs=2, **QUIET_OPTIONS)
    samples = random.random(), np.random.rand(), torch.rand(1)
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    assert samples == (random.random(), np.random.rand(), torch.rand(1))
    assert initial_values == (
        sys.path,
        list_children(os.getpid()),
        len(os.listdir("/proc/self/fd")),
    )
    assert (
        env.step_count > 1500
        and not env.log_file.closed
        and not {"reset", "step"} & vars(env).keys()
    )
    assert dqn.resume(run, steps=2000, verbose=False).summary["steps"] == 2000
    with pytest.raises(ValueError, match="pass it again"):
        dqn.resume(run.path, steps=3000)


def test_locally_registered_env_accepts_non_literal_kwargs():
    gymnasium.register("UnpicklableEnv-v0", UnpicklableEnv)
    table = pandas.DataFrame({"up": [-1.0]})
    run = dqn.train(
        "UnpicklableEnv-v0", env_kwargs={"table": table}, steps=2000, envs=2, **QUIET_OPTIONS
    )
    assert run.summary["eval_return"] == 1
    assert dqn.evaluate(run, episodes=40)["mean_return"] == 1
    # The policy was never trained on a positive signal.
    assert dqn.evaluate(run, "UnpicklableEnv-v0", episodes=40)["mean_return"] < 0.9


@pytest.mark.multi_cpu
def test_factory_runs_in_subprocesses_with_multiple_envs(tmp_path):
    def make_env():
        (tmp_path / f"pid-{os.getpid()}").touch()
        return make_cartpole()

    dqn.train(make_env, steps=1200, **QUIET_OPTIONS)
    assert [path.name for path in tmp_path.glob("pid-*")] == [f"pid-{os.getpid()}"]
    dqn.train(make_env, steps=1200, envs=4, **QUIET_OPTIONS)
    assert len(list(tmp_path.glob("pid-*"))) > 2


@pytest.mark.parametrize("mode", AUTORESET_MODES[1:])
@pytest.mark.parametrize("class_name", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_vector_env_matches_separate_envs(class_name, mode, tmp_path):
    # Taxi has action masks, and truncates at this length, so final observations are used.
    flags = "--env gym:Taxi-v4 --envs 3 --eval-envs 0 --steps 3000 --eval-every 700 --report false"
    flags += " --eval-episodes 3"
    expected = read_logs(CliRunner(tmp_path).train(*flags.split()))
    envs = getattr(gymnasium.vector, class_name)(
        [lambda: gymnasium.make("Taxi-v4")] * 3, autoreset_mode=mode
    )
    assert (
        read_logs(dqn.train(envs, steps=3000, eval_every=700, eval_episodes=3, **QUIET_OPTIONS))
        == expected
    )
    assert expected[1].count("\n") > 3 and not envs.closed
    envs.close()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replay": "prioritized"},
        {"recurrent": "gru", "batch_size": 8},
        {"frame_stack": 2, "n_step": 3},
    ],
)
def test_autoreset_step_is_excluded_from_training_and_counts(options):
    envs = gymnasium.vector.SyncVectorEnv([MaskedBanditEnv] * 3, autoreset_mode=AUTORESET_MODES[0])
    run = dqn.train(envs, steps=2400, **options, **SINGLE_LEARNER_OPTIONS, **QUIET_OPTIONS)
    assert set(run.episodes["return"]) == {1, 3} and set(run.episodes["length"]) == {1}
    assert run.policy.q_values([1.0])[:2] == pytest.approx([1, 3], abs=0.1)
    assert run.summary["success_rate"] == 1
    extended_run = dqn.resume(run, steps=3600, verbose=False)
    assert extended_run.policy.q_values([1.0])[:2] == pytest.approx([1, 3], abs=0.1)


@pytest.mark.parametrize("mode", AUTORESET_MODES)
def test_masks_are_read_from_sub_env_methods(mode):
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda: MaskedBanditEnv("method")] * 2, autoreset_mode=mode
    )
    assert set(dqn.train(envs, steps=1500, **QUIET_OPTIONS).episodes["return"]) == {1, 3}


def test_gymnasium_vector_cartpole_is_solved():
    run = dqn.train(gymnasium.make_vec("CartPole-v1", 16), "cartpole", seed=100, **QUIET_OPTIONS)
    assert dqn.evaluate(run, "CartPole-v1", episodes=20)["mean_return"] >= 475


def test_callback_receives_each_event_once_and_can_stop_run():
    events = []

    def record_until_second_evaluation(event):
        events.append(event)
        return sum(isinstance(recorded, dqn.Evaluation) for recorded in events) < 2

    options = {"steps": 10**7, "eval_every": 2000}
    run = dqn.train(
        make_cartpole, callback=record_until_second_evaluation, **options, **QUIET_OPTIONS
    )
    assert run.summary["status"] == "stopped" and isinstance(events[-1], dqn.Evaluation)
    table = pandas.DataFrame(run.episodes)
    reported_returns = [event.total_reward for event in events if isinstance(event, dqn.Episode)]
    assert len(reported_returns) > 20 and reported_returns == list(
        table["return"][: len(reported_returns)]
    )
    assert table.equals(pandas.read_csv(run.path / "episodes.csv").astype(table.dtypes))

    events, steps = [], run.summary["steps"]
    run = dqn.resume(run, steps=steps + 3000, callback=events.append, verbose=False)
    new_episodes = [
        int(row["episode"]) for row in read_episodes(run.path) if int(row["step"]) > steps
    ]
    assert (
        [event.episode for event in events if isinstance(event, dqn.Episode)] == new_episodes != []
    )


def test_run_reloads_policy_after_resume():
    run, observation = dqn.train(make_cartpole(), steps=500, **QUIET_OPTIONS), np.zeros(4)
    initial_values = run.policy.q_values(observation)
    assert run.policy is run.policy
    dqn.resume(run, steps=1500, verbose=False)
    assert (
        list(run.policy.q_values(observation))
        == list(dqn.load(run).q_values(observation))
        != list(initial_values)
    )
    shutil.rmtree(run)
    assert run.policy.predict(observation)[0] in (0, 1)


def test_resume_with_other_spaces_reports_env_mismatch():
    run = dqn.train(make_cartpole(), steps=200, **QUIET_OPTIONS)
    with pytest.raises(
        ValueError, match=r"has .* shape \[6\].* trained on .* shape \[4\]"
    ) as exception_info:
        dqn.resume(run, gymnasium.make("Acrobot-v1"), steps=300)
    assert "checkpoint" not in str(exception_info.value)


def test_multiple_seeds_form_one_run():
    events = []
    run = dqn.train(
        MaskedBanditEnv, steps=1200, seeds=2, seed=9, callback=events.append, verbose=False
    )
    assert [seed_run.summary["seed"] for seed_run in run.seeds] == [9, 10]
    assert (
        sum(isinstance(event, dqn.Episode) for event in events) == len(run.episodes["seed"]) == 2400
    )
    assert {event.seed for event in events} == set(run.episodes["seed"]) == {9, 10}


@pytest.mark.parametrize("env_count", [1, 2])
@pytest.mark.multi_cpu
def test_env_exception_is_reraised_after_checkpoint(env_count):
    with pytest.raises(CustomArgsError, match="station 7 jammed at step 1500") as exception_info:
        dqn.train(lambda: RaiseAtStep(1500), steps=4000, envs=env_count, out="run", **QUIET_OPTIONS)
    assert exception_info.value.station == 7
    assert "raise self.error or CustomArgsError" in "".join(
        traceback.format_exception(exception_info.value)
    )
    run = dqn.Run("run")
    assert run.summary["status"] == "failed" and run.summary["steps"] >= 1400
    assert dqn.resume(run, make_cartpole, verbose=False).summary["steps"] == 4000


def test_constructor_and_callback_exceptions_are_reraised():
    with pytest.raises(ZeroDivisionError):
        dqn.train(lambda: 1 / 0, out="never")
    assert not Path("never").exists()
    with pytest.raises(KeyError):
        dqn.train(
            make_cartpole, steps=10**7, callback=lambda event: {}[event], out="run", **QUIET_OPTIONS
        )
    assert dqn.Run("run").summary["status"] == "stopped"


def test_interrupt_during_step_saves_and_stops():
    with pytest.raises(KeyboardInterrupt):
        dqn.train(RaiseAtStep(1500, KeyboardInterrupt()), steps=2000, out="run", **QUIET_OPTIONS)
    assert dqn.Run("run").summary["status"] == "stopped"
    assert dqn.resume("run", make_cartpole(), verbose=False).summary["steps"] == 2000


@pytest.mark.parametrize(
    ("signal_number", "send_signal"),
    [(signal.SIGINT, os.kill), (signal.SIGINT, os.killpg), (signal.SIGKILL, os.kill)],
)
@pytest.mark.parametrize("env_count", [1, 3])
@pytest.mark.multi_cpu
def test_caller_termination_saves_run_and_leaks_no_process(signal_number, send_signal, env_count):
    # A shell's background job would inherit SIGINT as ignored.
    script = "import dqn, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    script += f"dqn.train('CartPole-v1', steps=10**8, envs={env_count}, out='run')"
    log_path = Path("run/episodes.csv")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src/python")}
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env=environment,
        start_new_session=True,
        stderr=subprocess.PIPE,
    ) as caller:
        try:
            wait_until(lambda: log_path.exists() and len(read_episodes(log_path.parent)) > 60)
            child_pids = list_children(caller.pid)
            send_signal(caller.pid, signal_number)
            stderr = caller.communicate(timeout=60)[1]
        finally:
            caller.kill()
    assert caller.returncode == -signal_number
    assert (b"dqn.resume goes on" in stderr) == (signal_number == signal.SIGINT)

    def is_running(pid):
        stat = Path(f"/proc/{pid}/stat")
        try:
            return stat.read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    wait_until(lambda: not any(map(is_running, child_pids)))
    assert len(child_pids) >= min(env_count, 2)
    assert dqn.Run("run").summary["status"] == "stopped"
    assert Path("run/checkpoint.safetensors").exists()


def test_slow_callback_does_not_trigger_env_timeout():
    def sleep_on_first_episode(event):
        time.sleep(4 if event.episode == 1 else 0)
        return event.episode < 100

    options = {"steps": 10**8, "env_timeout": 3, "callback": sleep_on_first_episode}
    assert dqn.train(make_cartpole(), **options, **QUIET_OPTIONS).summary["status"] == "stopped"


@pytest.mark.parametrize(
    ("env", "options", "error_type", "expected_text"),
    [
        (make_cartpole, {"batchsize": 3}, ValueError, "did you mean 'batch_size'"),
        (make_cartpole, {"learning_rate": 0.1}, ValueError, "did you mean 'lr'"),
        (make_cartpole, {"gamma": 2}, ValueError, "gamma must be"),
        (make_cartpole, {"lr": lambda _: 0.1}, ValueError, "lr cannot be a function"),
        (make_cartpole, {"preset": "cartpol"}, ValueError, "cartpole"),
        (make_cartpole(), {"envs": 4}, ValueError, "pass a function"),
        (make_cartpole(), {"env_kwargs": {"a": 1}}, ValueError, "made already"),
        (
            lambda shared_env=make_cartpole(): shared_env,  # noqa: B008
            {},
            ValueError,
            "a new environment each time",
        ),
        (lambda: None, {}, ValueError, "must return a gymnasium.Env"),
        (
            gymnasium.wrappers.NormalizeObservation(make_cartpole()),
            {},
            ValueError,
            "option normalize",
        ),
        ("Pendulum-v1", {}, ValueError, "Discrete actions"),
        ("CartPol-v1", {}, ValueError, "CartPole"),
        (3, {}, TypeError, "not builtins.int"),
    ],
)
def test_invalid_input_raises_error_with_cause(env, options, error_type, expected_text):
    with pytest.raises(error_type, match=expected_text):
        dqn.train(env, **options)


def test_wrappers_in_modified_config_require_trust():
    run = dqn.train(MaskedBanditEnv(), steps=1100, **QUIET_OPTIONS)
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace('env_wrappers = ""', 'env_wrappers = "a.B"'))
    for command in (dqn.resume, dqn.evaluate):
        with pytest.raises(ValueError, match="trust"):
            command(run.path, MaskedBanditEnv())


def test_module_is_trained_as_torso_and_exported():
    torso = torch.nn.Sequential(torch.nn.Linear(3, 32), torch.nn.Tanh())
    initial_state = copy.deepcopy(torso.state_dict())
    run = dqn.train(UnpicklableEnv(), torso=torso, steps=500, **QUIET_OPTIONS)
    trained_state = torch.jit.load(dqn.export(run, "copy.pt")).user.state_dict()
    assert not torch.equal(trained_state["0.weight"], initial_state["0.weight"])
    assert torch.equal(torso.state_dict()["0.weight"], initial_state["0.weight"])
    session = onnxruntime.InferenceSession(dqn.export(run, "policy.onnx"))
    expected = session.run(["q"], {"obs": np.float32([[1, 0.5, 6]])})[0][0]
    assert run.policy.q_values({"shelf": 6, "signal": [[1, 0.5]]}) == pytest.approx(
        expected, abs=1e-5
    )
    assert dqn.resume(run, steps=600, verbose=False).summary["steps"] == 600


@pytest.mark.parametrize(
    "kwargs", [{"env": MaskedBanditEnv()}, {"env": MaskedBanditEnv, "jobs": 2}]
)
def test_tune_on_local_env_returns_preset(kwargs):
    space = {"lr": [1e-9, 3e-3], "hidden": [[8], [8, 8]]}
    tuning_result = dqn.tune(
        **kwargs,
        space=space,
        trials=3,
        seeds=1,
        confirm_seeds=2,
        steps=300,
        **SINGLE_LEARNER_OPTIONS,
    )
    assert tuning_result.options.keys() == space.keys() and len(tuning_result.returns) == 2
    run = dqn.train(kwargs["env"], tuning_result, verbose=False)
    assert run.options["lr"] == tuning_result.options["lr"] and run.summary["steps"] == 300
    other_run = dqn.train(MaskedBanditEnv, steps=1100, verbose=False)
    assert other_run.path.name in Path(dqn.compare(run, other_run)).read_text()


def test_import_loads_no_heavy_dependencies():
    script = "import dqn, sys; print({'numpy', 'torch', 'gymnasium', 'tqdm'} & sys.modules.keys())"
    completed = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "src/python", capture_output=True
    )
    assert completed.stdout == b"set()\n"
