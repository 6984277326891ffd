"""External environments that are single-instance, slow or stateful."""

import json

import pytest
from conftest import (
    SINGLE_LEARNER_ARGS,
    list_seed_directories,
    read_episodes,
    read_evaluations,
    read_summary,
)


def make_env_args(name):
    return ["--env", f"gym:support.simulators:{name}-v0"]


def read_total_steps(dqn):
    return sum(map(int, (dqn.directory / "step_counts").read_text().split()))


@pytest.mark.parametrize(
    ("steps", "learner_args"), [(3000, []), (12_000, []), (40_000, SINGLE_LEARNER_ARGS)]
)
def test_single_instance_env_overhead_is_under_half_of_training_steps(dqn, steps, learner_args):
    run = dqn.train(*make_env_args("SingleInstanceEnv"), "--steps", steps, *learner_args)
    assert steps < read_total_steps(dqn) <= 1.5 * steps
    assert read_summary(run)["eval_return"] == pytest.approx(0.92, abs=0.02)
    assert read_summary(run)["warnings"] == []
    assert sum(int(row["length"]) for row in read_episodes(run)) > steps - 20
    dqn("eval", run)


def test_non_terminating_env_is_truncated(dqn):
    stderr = dqn(
        "train", *make_env_args("NonTerminatingEnv"), "--steps", 20_000, *SINGLE_LEARNER_ARGS
    ).stderr
    assert read_total_steps(dqn) <= 30_000
    assert "cuts them at 500 steps" in stderr


def test_eval_time_limit_requires_env_without_time_limit(dqn):
    cartpole_args = ["train", "--env", "gym:CartPole-v1", "--steps", 400, "--eval-time-limit", 5]
    assert "no time limit" in dqn(*cartpole_args, "--env-kwargs", "max_episode_steps=-1").stderr
    dqn.assert_rejected(*cartpole_args, expected_text=["eval_time_limit", "without a time limit"])


@pytest.mark.multi_cpu
def test_seeds_run_sequentially_and_eval_envs_are_opt_in(dqn):
    assert (
        len(
            list_seed_directories(
                dqn.train(*make_env_args("SingleInstanceEnv"), "--steps", 500, "--seeds", 3)
            )
        )
        == 3
    )
    stderr = dqn(
        "train", *make_env_args("SingleInstanceEnv"), "--steps", 500, "--eval-envs", 2, status=1
    ).stderr
    assert "BlockingIOError" in stderr


def test_shared_evaluation_envs_resume_exactly(dqn):
    options = ["cartpole", "--eval-envs", 0, "--eval-every", 600, "--horizon-steps", 8000]
    uninterrupted, resumed = (dqn.train(*options, "--steps", steps) for steps in (8000, 4000))
    dqn("resume", resumed, "--steps", 8000)
    assert read_episodes(resumed) == read_episodes(uninterrupted)
    assert read_evaluations(resumed) == read_evaluations(uninterrupted) != {}


def test_shared_evaluation_plugin_resumes_exactly(dqn, plugin_directory):
    options = [
        "--env",
        plugin_directory / "libsimulator.so",
        "--eval-every",
        500,
        "--horizon-steps",
        4000,
    ]
    uninterrupted, resumed = (
        dqn.train(*options, "--steps", 4000),
        dqn.train(*options, "--steps", 1501),
    )
    dqn("resume", resumed, "--steps", 4000)
    assert read_episodes(resumed) == read_episodes(uninterrupted)
    assert read_evaluations(resumed) == read_evaluations(uninterrupted)


@pytest.mark.parametrize("env_count_args", [[], ["--envs", 3]])
@pytest.mark.multi_cpu
def test_env_construction_is_seeded_identically_for_all_instances(dqn, env_count_args):
    def collect_returns(seed):
        run = dqn.train(
            *make_env_args("RandomRewardEnv"), "--steps", 300, "--seed", seed, *env_count_args
        )
        eval_returns = json.loads(dqn("eval", run, "--json").stdout)["returns"]
        training_returns = [float(row["return"]) for row in read_episodes(run)]
        return {
            round(value, 6)
            for value in [*eval_returns, *training_returns, read_summary(run)["eval_return"]]
        }

    first = collect_returns(1)
    assert len(first) == 1
    assert first == collect_returns(1) != collect_returns(2)


def test_random_frozen_lake_map_is_reproduced_in_evaluation(dqn):
    env_args = ["--env", "gym:FrozenLake-v1", "--env-kwargs", "map_name=None", "--steps", 100]
    run = dqn.train(*env_args, "--eval-envs", 4)
    maps = [dqn("eval", run, "--render").stdout.splitlines()[2:9] for _ in range(2)]
    assert maps[0] == maps[1]


def test_normalizing_wrappers_are_rejected_with_replacement_option(dqn):
    cartpole_args = ["train", "--env", "gym:CartPole-v1", "--env-wrappers"]
    dqn.assert_rejected(
        *cartpole_args,
        "NormalizeObservation",
        expected_text=["NormalizeObservation", "option normalize "],
    )
    dqn.assert_rejected(
        *cartpole_args,
        "NormalizeReward, ClipReward(-1, 1)",
        expected_text="option normalize_returns",
    )


def test_array_scalars_and_stringio_render_are_accepted(dqn):
    scalar_run, array_run = (
        dqn.train(*make_env_args(name), "--steps", 1000)
        for name in ("LineWalkEnv", "ArrayScalarEnv")
    )
    assert read_episodes(array_run) == read_episodes(scalar_run)
    assert dqn("eval", scalar_run, "--render").stdout.startswith("at ")


@pytest.mark.parametrize(
    ("env", "expected_text"),
    [
        (make_env_args("LegacyResetEnv")[1], ["before 0.26", "seed=None"]),
        (make_env_args("LegacyStepEnv")[1], ["before 0.26", "truncated"]),
        (make_env_args("TimestampEnv")[1], ["observation[0]", "float32"]),
        ("tasks.py", "gym:tasks:MyTask-v0"),
        ("gym:mine/tasks.py:Walk-v0", "gym:tasks:MyTask-v0"),
    ],
)
def test_invalid_env_is_reported_in_one_line(dqn, env, expected_text):
    dqn.assert_rejected("train", "--env", env, expected_text=expected_text)


def test_non_terminating_env_learns_first_action(dqn):
    options = [
        "--env",
        "gym:support.exploration:FirstActionEnv",
        "--steps",
        20_000,
        "--eval-time-limit",
        100,
        "--seeds",
        5,
        *SINGLE_LEARNER_ARGS,
    ]
    completed = dqn("train", *options, "--out", "run")
    assert "no episode has ended by itself" in completed.stderr
    assert [run["eval_return"] for run in read_summary(dqn.directory / "run")["runs"]].count(
        99
    ) >= 4
