"""Validation of vector environments' autoreset modes, and detection of their wrappers."""

from functools import partial

import dqn
import gymnasium
import numpy as np
import pytest
from conftest import SINGLE_LEARNER_OPTIONS, skip_if_sanitized
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from safetensors.numpy import load_file
from support.vectors import AutoresetVectorEnv, UnbatchedGoalEnv

pytestmark = [skip_if_sanitized, pytest.mark.usefixtures("temporary_cwd")]
QUIET_OPTIONS = {"report": False, "verbose": False}
NEXT_STEP, SAME_STEP, DISABLED = (
    AutoresetMode.NEXT_STEP,
    AutoresetMode.SAME_STEP,
    AutoresetMode.DISABLED,
)


def make_cartpole():
    return gymnasium.make("CartPole-v1")


def assert_env_rejected(env, *expected_text):
    with pytest.raises(ValueError) as exception_info:
        dqn.train(env, steps=1200, out="never", **QUIET_OPTIONS)
    assert all(fragment in str(exception_info.value) for fragment in expected_text), (
        exception_info.value
    )


@pytest.mark.parametrize(
    ("actual_mode", "declared_mode"),
    [(NEXT_STEP, NEXT_STEP), (SAME_STEP, SAME_STEP), (DISABLED, DISABLED), (NEXT_STEP, None)],
)
def test_vector_env_with_correct_autoreset_mode_is_learned(actual_mode, declared_mode):
    run = dqn.train(
        AutoresetVectorEnv(actual_mode, declared_mode),
        steps=6000,
        **SINGLE_LEARNER_OPTIONS,
        **QUIET_OPTIONS,
    )
    assert run.summary["eval_return"] == 1
    assert set(run.episodes["length"]) == {3}


@pytest.mark.parametrize(
    ("env", "expected_text"),
    [
        (AutoresetVectorEnv(SAME_STEP, None), "final observations"),
        (AutoresetVectorEnv(SAME_STEP, DISABLED), "final observations"),
        (AutoresetVectorEnv(SAME_STEP, None, has_final_obs=False), "gave a reward"),
        (
            AutoresetVectorEnv(SAME_STEP, NEXT_STEP, has_final_obs=False, reward=0.0),
            "depends on its action",
        ),
        (
            AutoresetVectorEnv(SAME_STEP, None, has_final_obs=False, reward=0.0, seeded=False),
            "do not repeat",
        ),
        (AutoresetVectorEnv(SAME_STEP, SAME_STEP, has_final_obs=False), "final_obs"),
        (AutoresetVectorEnv(NEXT_STEP, SAME_STEP), "final_obs"),
        (AutoresetVectorEnv(DISABLED, None), "did not reset"),
        (AutoresetVectorEnv(NEXT_STEP, DISABLED), "reset_mask"),
        (AutoresetVectorEnv(NEXT_STEP, "sometimes"), "unknown"),
    ],
)
def test_incorrect_autoreset_mode_is_rejected(env, expected_text):
    assert_env_rejected(env, "autoreset", expected_text)


def test_unsupported_vector_interface_is_rejected():
    assert_env_rejected(
        wrappers.vector.DictInfoToList(SyncVectorEnv([make_cartpole])), "DictInfoToList"
    )

    class WithoutSingleSpaces(gymnasium.vector.VectorEnv):
        num_envs = 2

    assert_env_rejected(WithoutSingleSpaces(), "WithoutSingleSpaces", "single_observation_space")

    class LegacyStepVectorEnv(AutoresetVectorEnv):
        def step(self, actions):
            observations, rewards, terminated, _, info = super().step(actions)
            return observations, rewards, terminated, info

    assert_env_rejected(LegacyStepVectorEnv(NEXT_STEP, NEXT_STEP), "truncations")


@pytest.mark.parametrize(
    ("name", "option"),
    [("NormalizeObservation", "normalize"), ("NormalizeReward", "normalize_returns")],
)
def test_normalizing_wrapper_is_rejected_at_any_level(name, option):
    def make_env():
        return wrappers.TimeLimit(getattr(wrappers, name)(make_cartpole()), 50)

    async_envs = AsyncVectorEnv([make_env] * 2)
    wrapped_envs = getattr(wrappers.vector, name)(SyncVectorEnv([make_cartpole] * 2))
    for env in (make_env, make_env(), SyncVectorEnv([make_env] * 2), async_envs, wrapped_envs):
        assert_env_rejected(env, name, f"option {option} ")
    async_envs.reset(seed=0)
    async_envs.close()


def train_on_goals(envs):
    """Returns the hindsight rewards and the weights."""
    run = dqn.train(envs, steps=300, final_episodes=2, **SINGLE_LEARNER_OPTIONS, **QUIET_OPTIONS)
    envs.reset(seed=0)  # fails if the workers have exited
    envs.close()
    tensors = load_file(run.path / "checkpoint.safetensors")
    layout = np.dtype([("reward", "f4"), ("ahead", "i2"), ("ending", "i2")])
    labels = tensors["replay.hindsight.labels"].view(layout)
    return set(labels["reward"][labels["ahead"] >= 0]), tensors["online.torso.0.linear.weight"]


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_hindsight_applies_inner_and_outer_reward_wrappers(mode):
    def make_scaled_env():
        return wrappers.TransformReward(UnbatchedGoalEnv(), lambda reward: 10 * reward)

    rewards, expected = train_on_goals(SyncVectorEnv([make_scaled_env] * 2, autoreset_mode=mode))
    assert rewards == {-10, 0}
    unwrapped_envs = SyncVectorEnv([UnbatchedGoalEnv] * 2, autoreset_mode=mode)
    for envs in (
        AsyncVectorEnv([make_scaled_env] * 2, autoreset_mode=mode),
        wrappers.vector.TransformReward(unwrapped_envs, lambda rewards: 10 * rewards),
    ):
        rewards, weights = train_on_goals(envs)
        assert rewards == {-10, 0} and np.array_equal(weights, expected)


def test_aliased_final_observation_is_copied_or_rejected():
    env_factories = [partial(UnbatchedGoalEnv, reuses_arrays=True)] * 2
    expected = train_on_goals(SyncVectorEnv([UnbatchedGoalEnv] * 2, autoreset_mode=SAME_STEP))[1]
    sync_envs = SyncVectorEnv(env_factories, autoreset_mode=SAME_STEP)
    assert np.array_equal(train_on_goals(sync_envs)[1], expected)
    assert not any("step" in vars(env) for env in sync_envs.envs)
    async_envs = AsyncVectorEnv(env_factories, autoreset_mode=SAME_STEP)
    assert_env_rejected(async_envs, "final_obs", "alias")
    async_envs.close()
