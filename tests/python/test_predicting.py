"""Compares `predict` and `q_values` with policy.pt, and runs them under Stable-Baselines3."""

import copy
import pickle
import shutil

import dqn
import gymnasium
import numpy as np
import pytest
import torch
from conftest import ROOT, SINGLE_LEARNER_OPTIONS, CliRunner, skip_if_sanitized
from dqn.observations import Layout
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from support.local_envs import CueRecallEnv, MaskedBanditEnv, UnpicklableEnv

pytestmark = [skip_if_sanitized, pytest.mark.usefixtures("temporary_cwd")]
QUIET_OPTIONS = {"report": False, "verbose": False}


@pytest.fixture(scope="module")
def dict_run(tmp_path_factory):
    return dqn.train(
        UnpicklableEnv(), steps=4000, out=tmp_path_factory.mktemp("ledger") / "run", **QUIET_OPTIONS
    )


def test_dict_observation_is_read_by_key_single_or_batched(dict_run):
    env, policy = UnpicklableEnv(), dqn.load(dict_run.path / "policy.pt")
    observations = [env.reset(seed=seed)[0] for seed in range(300)]
    optimal_actions = [env.get_optimal_action(observation) for observation in observations]
    assert [policy.predict(observation) for observation in observations] == [
        (action, None) for action in optimal_actions
    ]
    assert env.action_space.contains(policy.predict(observations[0])[0])
    batch = {
        key: np.stack([observation[key] for observation in observations])
        for key in ("shelf", "signal")
    }
    assert (
        list(policy.predict(batch)[0]) == list(policy.predict(observations)[0]) == optimal_actions
    )
    assert policy.predict({key: part[:1] for key, part in batch.items()})[0].shape == (1,)
    assert policy.q_values({key: part[:0] for key, part in batch.items()}).shape == (0, 4)
    flat_inputs = torch.tensor(
        [[*observation["signal"][0], observation["shelf"]] for observation in observations]
    )
    expected = torch.jit.load(dict_run.path / "policy.pt")(flat_inputs).numpy()
    assert pickle.loads(pickle.dumps(policy)).q_values(batch) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("observation", "expected_text"),
    [
        ({"shelf": 5}, r"no observation\['signal'\]"),
        ({"shelf": 5, "signal": [1, 0]}, r"must have the shape \(1, 2\)"),
        ({"shelf": 8, "signal": [[1, 0]]}, "whole numbers from 5 to 7"),
        ({"shelf": 5, "signal": [[np.nan, 0]]}, "nan at index 0"),
        ({"shelf": [5, 6], "signal": [[1, 0]]}, "same batch"),
        (({"shelf": 5, "signal": [[1, 0]]}, {}), r"reset returns \(observation, info\)"),
        ([1, 0, 5], "no observation"),
    ],
)
def test_invalid_observation_is_rejected(dict_run, observation, expected_text):
    with pytest.raises(ValueError, match=expected_text):
        dict_run.policy.predict(observation)


def test_masks_apply_to_greedy_and_random_actions():
    policy = dqn.train(
        MaskedBanditEnv("never"), steps=2500, epsilon_end=0.5, **QUIET_OPTIONS
    ).policy
    assert policy.predict([1])[0] == 2
    assert list(policy.predict([[1], [1]], action_masks=[[1, 1, 0], [1, 0, 0]])[0]) == [1, 0]
    masks = np.tile([True, True, False], (4000, 1))
    actions = policy.predict(np.ones((4000, 1)), deterministic=False, action_masks=masks)[0]
    assert np.bincount(actions) / 4000 == pytest.approx([0.25, 0.75], abs=0.05)
    assert policy.q_values([1], action_masks=masks[0]) == pytest.approx([1, 3, -np.inf], abs=0.1)
    with pytest.raises(ValueError, match="no legal action"):
        policy.predict([1], action_masks=[0, 0, 0])


@pytest.mark.parametrize(
    "memory_options",
    [{"frame_stack": 2}, {"recurrent": "lstm"}, {"recurrent": "gru", "frame_stack": 3}],
)
def test_stable_baselines_evaluates_stateful_policy(memory_options):
    policy = dqn.train(
        CueRecallEnv,
        steps=3000,
        batch_size=16,
        **memory_options,
        **SINGLE_LEARNER_OPTIONS,
        **QUIET_OPTIONS,
    ).policy
    assert evaluate_policy(policy, make_vec_env(CueRecallEnv, 3), 60) == (1, 0)
    env, rewards = CueRecallEnv(), []
    for seed in range(20):
        _, state = policy.predict(env.reset(seed=seed)[0])
        blank_observation = env.step(0)[0]
        action = policy.predict(blank_observation, state)[0]
        assert action == policy.q_values(blank_observation, state).argmax()
        rewards.append(
            (env.step(action)[1], policy.predict(blank_observation, state, [True])[0] == env.cue)
        )
    stateful_reward, stateless_reward = np.mean(rewards, 0)
    assert stateful_reward == 1 and stateless_reward < 0.9


def test_built_in_cartpole_policy_transfers_to_gymnasium():
    policy = dqn.train(preset="cartpole", seed=100, **QUIET_OPTIONS).policy
    assert evaluate_policy(policy, gymnasium.make("CartPole-v1"), 5, warn=False)[0] >= 475


def test_image_observations_must_be_bytes():
    run = dqn.train(preset="catch", steps=320, **QUIET_OPTIONS)
    observation = run.policy.metadata["observation"]
    frame_count = run.options["frame_stack"]
    frames = np.random.default_rng(0).integers(
        2, size=(3, *observation["shape"][frame_count > 1 :])
    )
    stacked_frames = np.repeat(frames[:, None], frame_count, 1) if frame_count > 1 else frames
    expected = torch.jit.load(run.path / "policy.pt")(torch.tensor(stacked_frames)).numpy()
    assert run.policy.q_values(frames) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="bytes"):
        run.policy.predict(frames / 2)


def test_policy_without_layout_falls_back_to_fields(dict_run):
    file = ROOT / "tests/data/format-1/policy.pt"
    policy = dqn.load(file)
    row = np.zeros(policy.metadata["observation"]["shape"], np.float32)
    expected = torch.jit.load(file)(torch.tensor(row[None]))
    assert policy.q_values(row) == pytest.approx(expected[0].numpy(), abs=1e-5)
    observation_metadata = dqn.train(
        CueRecallEnv, steps=1100, frame_stack=2, **QUIET_OPTIONS
    ).policy.metadata["observation"]
    layout = Layout(observation_metadata | {"layout": None}, 2)
    assert layout.read_rows((2, np.array([0, 1])))[0].tolist() == [[2, 0, 1]]
    assert layout.read_rows((np.array([2, 1]), np.eye(2)))[0].tolist() == [[2, 1, 0], [1, 0, 1]]


def test_policy_copy_is_independent_of_run_directory():
    run = dqn.train("cartpole", steps=500, eval_every=0, **QUIET_OPTIONS)
    policy, observation = run.policy, np.full(4, 0.01)
    expected, pickled = list(policy.q_values(observation)), pickle.dumps(policy)
    dqn.resume(run, steps=1500, verbose=False)
    assert list(run.policy.q_values(observation)) != expected
    exported = dqn.load(dqn.export(policy, "old.pt"))
    shutil.rmtree(run)
    for policy_copy in (pickle.loads(pickled), copy.deepcopy(policy), copy.copy(policy), exported):
        assert list(policy_copy.q_values(observation)) == expected


def test_masked_policy_requires_masks_in_every_interface(tmp_path):
    run = dqn.train(MaskedBanditEnv(), steps=2500, **QUIET_OPTIONS)
    with pytest.raises(ValueError, match="action_masks"):
        evaluate_policy(run.policy, MaskedBanditEnv(), warn=False)
    with pytest.raises(ValueError, match="gives none"):
        dqn.evaluate(run, MaskedBanditEnv("never"))
    cli, table_path = CliRunner(tmp_path), tmp_path / "rows.csv"
    dqn.evaluate(run, record="log.csv")
    cli("eval", run.path, "--data", "log.csv")
    (tmp_path / "log.csv").write_text(
        (tmp_path / "log.csv").read_text().replace("action_mask", "m")
    )
    assert "no mask columns" in cli("eval", run.path, "--data", "log.csv", status=2).stderr
    table_path.write_text("obs\n1\n")
    cli.assert_rejected("act", run.path, table_path, expected_text="action_mask_0 is missing")
    header = "action_mask_2,obs,action_mask_0,action_mask_1\n"
    table_path.write_text(header + "0,1,1,1\n0,1,1,0\nTrue,1,False,False\n")
    assert [row[0] for row in cli("act", run.path, table_path).stdout.split()[1:]] == [
        "1",
        "0",
        "2",
    ]
    table_path.write_text(header + "0,1,1,1\n0,1,0,0\n")
    cli.assert_rejected("act", run.path, table_path, expected_text=["line 3", "no legal action"])
