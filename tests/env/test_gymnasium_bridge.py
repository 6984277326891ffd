import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from conftest import (
    ROOT,
    SINGLE_LEARNER_ARGS,
    open_env_probe,
    read_episodes,
    read_summary,
    wait_until,
)
from support.tasks import SPACES, flatten_observation

FAULTY_ENV_ARGS = ["grid", "--env", "gym:support.tasks:FaultInjectionEnv", "--steps", 1000]


@pytest.mark.parametrize(
    ("name", "kwargs", "env_count"),
    [
        ("CartPole-v1", {"max_episode_steps": 15}, 3),
        ("Taxi-v4", {"max_episode_steps": 20}, 1),
        ("Blackjack-v1", {}, 2),
        ("support.tasks:FaultInjectionEnv", {}, 1),
        ("support.tasks:RandomSpaceEnv", {"masks": "method"}, 5),
        *[
            ("support.tasks:RandomSpaceEnv", {"space": space}, 2)
            for space in SPACES
            if space != "text"
        ],
    ],
)
@pytest.mark.multi_cpu
def test_transitions_match_reference_loop(tmp_path, name, kwargs, env_count):
    envs = [gymnasium.make(name, **kwargs) for _ in range(env_count)]
    rng, end_reasons = np.random.default_rng(0), set()

    def assert_observation_equal(env, observation, info, actual_observation, mask):
        assert np.array_equal(
            np.float32(actual_observation), flatten_observation(env.observation_space, observation)
        )
        expected_mask = (
            env.unwrapped.action_mask if "RandomSpaceEnv" in name else info.get("action_mask", [])
        )
        assert mask == list(expected_mask)

    options = {
        "env": f"gym:{name}",
        "env_kwargs": json.dumps(kwargs),
        "envs": env_count,
        "seed": 40,
    }
    with open_env_probe(tmp_path, **options) as step:
        results = step()
        for index, (env, actual) in enumerate(zip(envs, results, strict=True)):
            assert_observation_equal(
                env, *env.reset(seed=40 + index), actual["next"], actual["next_mask"]
            )
        for _ in range(150):
            masks = [result["next_mask"] or np.ones(envs[0].action_space.n) for result in results]
            actions = [rng.choice(np.flatnonzero(mask)) for mask in masks]
            results = step(*actions)
            for env, action, actual in zip(envs, actions, results, strict=True):
                observation, *outcome, info = env.step(env.action_space.start + action)
                assert actual["outcome"] == outcome
                assert_observation_equal(env, observation, info, actual["shown"], actual["mask"])
                if any(outcome[1:]):
                    end_reasons.add("terminated" if outcome[1] else "truncated")
                    assert_observation_equal(env, *env.reset(), actual["next"], actual["next_mask"])
    assert len(end_reasons) >= (2 if "RandomSpaceEnv" in name or "CartPole" in name else 1)


def test_thermostat_example_is_learned(dqn):
    shutil.copy(ROOT / "docs/examples/thermostat.py", dqn.directory)
    run = dqn.train(
        "--env",
        "gym:thermostat:Thermostat-v0",
        "--env-kwargs",
        "outside=0",
        "--steps",
        20000,
        *SINGLE_LEARNER_ARGS,
    )
    assert read_summary(run)["eval_return"] > 45


def test_env_kwargs_and_wrappers_match_between_flags_and_toml(dqn):
    (dqn.directory / "lake.toml").write_text(
        'env = "gym:FrozenLake-v1"\nsteps = 2000\nfinal_episodes = 2\neval_every = 0\n'
        'env_wrappers = ["TimeLimit(5)", "gymnasium.wrappers.ClipReward(min_reward=0.5)"]\n'
        '[env_kwargs]\nis_slippery = false\nmap_name = "8x8"\n'
    )
    run = dqn.train("lake.toml")
    assert {row["return"] for row in read_episodes(run) if row["length"] == "5"} == {"2.5"}
    assert max(int(row["length"]) for row in read_episodes(run)) == 5
    flag_run = dqn.train("lake.toml", "--env-kwargs", "is_slippery=False, map_name='8x8'")
    assert (
        read_episodes(flag_run)
        == read_episodes(run)
        == read_episodes(dqn.train(run / "config.toml"))
    )
    assert "FFFFFFFF" in dqn("eval", run, "--render").stdout


def test_env_with_global_rng_is_masked_and_reproducible(dqn):
    env_args = ["--env", "gym:support.tasks:GlobalRngEnv-v0", "--steps", 300, "--eval-every", 0]
    first, repeated, other = (
        read_episodes(dqn.train(*env_args, "--seed", seed)) for seed in (1, 1, 2)
    )
    assert first == repeated
    assert first[0]["return"] != other[0]["return"]


def test_built_in_cartpole_policy_transfers_to_gymnasium(dqn):
    run = dqn.train("cartpole", "--seed", 100)
    completed = dqn("eval", run, "--env", "gym:CartPole-v1", "--episodes", 10, "--json")
    assert json.loads(completed.stdout)["mean_return"] >= 495


def test_evaluation_is_truncated_without_env_time_limit(dqn):
    run = dqn.train("--env", "gym:CliffWalking-v1", "--steps", 10, "--eval-time-limit", 50)
    assert read_summary(run)["eval_return"] in (-50, *range(-5000, -50))


def test_taxi_training_and_evaluation_take_no_illegal_action(dqn):
    """The wrapper raises on an illegal action. `scripts/bench toys` measures the score."""
    env_args = ["--env", "gym:Taxi-v4", "--env-wrappers", "support.tasks.AssertLegalActions"]
    run = dqn.train(*env_args, "--steps", 6000, "--eval-every", 2000, "--final-episodes", 10)
    assert read_summary(run)["status"] == "finished"


def test_env_stdout_is_redirected_to_stderr(dqn):
    run = dqn.train(
        *FAULTY_ENV_ARGS, "--env-kwargs", "fault=torch", "--eval-every", 0, "--threads", 1
    )
    completed = dqn("eval", run, "--episodes", 1, "--json")
    assert json.loads(completed.stdout)["returns"] == [10]
    assert "hello from the environment" in completed.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("gym:Pendulum-v1", ["Discrete", "SAC"]),
        ("gym:CartPol-v1", "CartPole"),
        ("CartPole-v1", "gym:CartPole-v1"),
        ("gym:Elsewhere-v0", "gym:PACKAGE:Elsewhere-v0"),
        ("gym:nowhere:Task-v0", ["nowhere", "--python"]),
        ("gym:CartPole-v1 --env-kwargs colour=1", "colour"),
        ("gym:CartPole-v1 --env-kwargs a=print(1)", "env_kwargs"),
        ("gym:CartPole-v1 --env-wrappers Nothing", ["env_wrappers", "Nothing"]),
        ("gym:support.tasks:RandomSpaceEnv --env-kwargs space=text", ["observation[1]", "Text"]),
        ("gym:CartPole-v1 --python ./nothing", "nothing"),
        ("cartpole --env-kwargs a=1", "env_kwargs"),
    ],
)
def test_unsupported_env_is_rejected(dqn, arguments, expected_text):
    dqn.assert_rejected("train", "--env", *arguments.split(), expected_text=expected_text)


def test_interpreter_without_gymnasium_is_rejected_unless_overridden(dqn):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", dqn.directory / "bare"], check=True
    )
    arguments = ["train", "--env", "gym:CartPole-v1", "--steps", 100]
    bare_environment = os.environ | {
        "PATH": str(dqn.directory / "bare/bin"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    dqn.assert_rejected(*arguments, expected_text="pip install gymnasium", env=bare_environment)
    dqn(*arguments, "--python", sys.executable, env=bare_environment)
    dqn(*arguments, env=bare_environment | {"DQN_SPARE_PYTHON": sys.executable})


def list_live_pids(pids_file):
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    pids = pids_file.read_text().split()
    assert pids
    return [pid for pid in pids if is_running(pid)]


def list_shared_memory(pids_file):
    """Lists /dev/shm without the segments of the libraries that concurrent tests use."""
    own_prefixes = tuple(f"__KMP_REGISTERED_LIB_{pid}_" for pid in pids_file.read_text().split())
    other_prefixes = ("mpich_", "__KMP_", "PostgreSQL.", "sem.mp-", "pym-")
    names = os.listdir("/dev/shm")
    return {
        name
        for name in names
        if name.startswith(own_prefixes) or not name.startswith(other_prefixes)
    }


FAULT_MESSAGES = {
    "raise": ["Traceback", "tasks.py", "the simulator lost its key"],
    "exit": ["exited with status 3"],
    "kill": ["killed by signal 9"],
    "hang": ["hangs", "env_timeout"],
    "nan": ["a reward of nan"],
    "inf": ["inf at index 1"],
    "shape": ["shape (1,)", "(2,)"],
    "mask": ["no legal action"],
    "long_mask": ["shape (3,) for 2 actions"],
}


@pytest.mark.parametrize("fault", FAULT_MESSAGES)
def test_env_fault_is_reported_without_leaking_processes_or_memory(dqn, fault):
    shared_memory_before = set(os.listdir("/dev/shm"))
    kwargs = f"fault={fault!r}, fault_step=303, pid_file='pids'"
    timeout = ["--env-timeout", 3] if fault == "hang" else []
    completed = dqn(
        "train", *FAULTY_ENV_ARGS, "--env-kwargs", kwargs, "--eval-every", 0, *timeout, status=1
    )
    for fragment in ["step 303:", *FAULT_MESSAGES[fault]]:
        assert fragment in completed.stderr
    wait_until(lambda: not list_live_pids(dqn.directory / "pids"))
    assert list_shared_memory(dqn.directory / "pids") <= shared_memory_before


@pytest.mark.parametrize("fault", ["nan", "shape", "mask"])
def test_env_check_detects_fault_before_writing_files(dqn, fault):
    completed = dqn(
        "train", *FAULTY_ENV_ARGS, "--env-kwargs", f"fault={fault}, fault_step=1", status=2
    )
    assert "check before training" in completed.stderr
    assert FAULT_MESSAGES[fault][0] in completed.stderr
    assert not list(dqn.directory.iterdir())


@pytest.mark.parametrize("step", [1, 300], ids=["in the check", "in training"])
@pytest.mark.multi_cpu
def test_killing_trainer_kills_hung_env_and_its_children(dqn, step):
    shared_memory_before = set(os.listdir("/dev/shm"))
    with dqn.start(
        "train",
        *FAULTY_ENV_ARGS,
        "--envs",
        2,
        "--env-kwargs",
        f"fault=hang, fault_step={step}, pid_file=pids",
    ) as trainer:
        wait_until((dqn.directory / "hanging").exists)
        assert len(set(list_live_pids(dqn.directory / "pids"))) >= 3
        trainer.send_signal(signal.SIGKILL)
    wait_until(lambda: not list_live_pids(dqn.directory / "pids"))
    assert list_shared_memory(dqn.directory / "pids") <= shared_memory_before
