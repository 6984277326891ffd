"""For random spaces, masks and frame stacks, every export matches the trainer's actions."""

import ctypes
import os
import subprocess

import dqn
import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import skip_if_sanitized
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from support.spaces import list_choice_values
from support.tasks import flatten_observation

pytestmark = [skip_if_sanitized, pytest.mark.usefixtures("temporary_cwd")]
EPISODE_LENGTH = 4
C_SOURCE = """
#include "policy.h"
int act(const float *obs, const unsigned char *mask, int *action) {
#ifdef POLICY_CHOICES
  return policy_act(obs, mask, action) == 0;
#else
  return (*action = policy_act(obs, mask)) != POLICY_NO_ACTION;
#endif
}
"""


def sample_discrete_space(rng, max_size=6):
    return spaces.Discrete(rng.integers(2, max_size), start=rng.integers(-3, 4))


def sample_observation_space(rng, depth=0):
    match rng.integers(7 if depth < 2 else 5):
        case 0:
            return spaces.Box(-1, 1, (rng.integers(1, 5),))
        case 1:
            return spaces.Box(900, 1100, tuple(rng.integers(1, 4, 2)), np.float64)
        case 2:
            return sample_discrete_space(rng)
        case 3:
            return spaces.MultiDiscrete(rng.integers(2, 5, 2), start=rng.integers(-2, 3, 2))
        case 4:
            return spaces.MultiBinary(int(rng.integers(1, 5)))
        case 5:
            return spaces.Tuple([sample_observation_space(rng, depth + 1) for _ in range(2)])
    return spaces.Dict({key: sample_observation_space(rng, depth + 1) for key in "zab"})


def sample_action_space(rng, kind):
    """A `kind` with many action combinations selects the branching network."""
    match kind:
        case 0:
            return sample_discrete_space(rng)
        case 1:
            return spaces.Tuple([sample_discrete_space(rng) for _ in range(rng.integers(1, 4))])
        case 2:
            shape = rng.integers(1, 3, 2)
            return spaces.MultiDiscrete(
                rng.integers(2, 4, shape), np.int32, start=rng.integers(-2, 3, shape)
            )
        case 3:
            return spaces.MultiBinary(int(rng.choice([3, 9])))
    return spaces.Tuple([spaces.Discrete(n, start=-1) for n in rng.integers(7, 10, 3)])


class RecordingEnv(gymnasium.Env):
    """Returns random observations and masks, and records each with the action taken."""

    def __init__(self, observation_space, action_space, mask_source):
        self.observation_space, self.action_space = observation_space, action_space
        is_discrete = isinstance(action_space, spaces.Discrete)
        self.choice_values = list_choice_values(
            spaces.Tuple([action_space]) if is_discrete else action_space
        )
        self.mask_source, self.episodes = mask_source, []
        if mask_source == "method":
            self.action_masks = lambda: self.mask

    def observe(self):
        samples = [self.np_random.random(len(options)) for options in self.choice_values]
        self.mask = np.concatenate([sample <= max(sample.min(), 0.6) for sample in samples])
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self.observation = self.observation_space.sample()
        return self.observation, {"action_mask": self.mask} if self.mask_source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = []
        return self.observe()

    def step(self, action):
        self.steps.append((self.observation, self.mask, np.ravel(action)))
        terminated = len(self.steps) == EPISODE_LENGTH
        self.episodes += [self.steps] * terminated
        observation, info = self.observe()
        return observation, self.np_random.normal(), terminated, False, info


def stack_frames(space, episode, step, frame_count):
    frames = [episode[max(index, 0)][0] for index in range(step - frame_count + 1, step + 1)]
    return np.concatenate([flatten_observation(space, frame) for frame in frames])


@pytest.mark.parametrize("seed", range(int(os.environ.get("DQN_AGREEMENT_TRIALS", 10))))
def test_every_interface_matches_trainer_actions(seed):
    rng = np.random.default_rng(seed)
    space, action_space = sample_observation_space(rng), sample_action_space(rng, seed % 5)
    env = RecordingEnv(space, action_space, mask_source=[None, "info", "method"][seed % 3])
    frame_count, batch_size = int(rng.integers(1, 4)), int(rng.choice([1, 2, 3, 40]))
    head = str(rng.choice(["scalar", "categorical", "quantile", "implicit", "gaussian"]))
    options = {"frame_stack": frame_count, "head": head, "dueling": bool(rng.integers(2))}
    print(space, action_space, options, batch_size)
    run = dqn.train(
        env, steps=300, seed=seed, hidden=[16, 16], report=False, verbose=False, **options
    )
    env.episodes = []
    dqn.evaluate(run, episodes=batch_size)
    assert len(env.episodes) == batch_size

    script = torch.jit.load(run.path / "policy.pt")
    session = onnxruntime.InferenceSession(dqn.export(run, "policy.onnx"))
    dqn.export(run, "policy.h")
    compile_command = ["cc", "-xc", "-std=c99", "-I.", "-shared", "-fPIC", "-o", f"{seed}.so", "-"]
    subprocess.run(compile_command, input=C_SOURCE, text=True, check=True)
    act_in_c = ctypes.CDLL(os.path.abspath(f"{seed}.so")).act

    batch_state, single_state = None, None
    for step in range(EPISODE_LENGTH):
        observations, masks, expected = zip(
            *(episode[step] for episode in env.episodes), strict=True
        )
        masks, expected = np.array(masks) if env.mask_source else None, np.array(expected)
        batch = concatenate(space, observations, create_empty_array(space, batch_size))
        predicted, batch_state = run.policy.predict(batch, batch_state, action_masks=masks)
        batched_space = batch_space(action_space, batch_size)
        assert batched_space.contains(predicted)
        assert np.array_equal(
            [np.ravel(action_value) for action_value in iterate(batched_space, predicted)], expected
        )
        first_mask = None if masks is None else masks[0]
        action, single_state = run.policy.predict(
            observations[0], single_state, None, True, first_mask
        )
        assert action_space.contains(action) and np.array_equal(np.ravel(action), expected[0])

        rows = np.array(
            [stack_frames(space, episode, step, frame_count) for episode in env.episodes]
        )
        inputs = {"obs": rows.reshape(batch_size, *run.policy.metadata["observation"]["shape"])}
        inputs |= {} if masks is None else {"mask": masks}
        torchscript_actions = script.act(*map(torch.from_numpy, inputs.values())).numpy()
        for actions in (torchscript_actions, session.run(["action"], inputs)[0]):
            assert np.array_equal(actions.reshape(expected.shape), expected)
            assert action_space.contains(actions[0].astype(action_space.dtype or np.int64))
        c_actions = np.zeros(expected.shape, np.int32)
        for row in range(batch_size):
            mask = None if masks is None else masks[row].ctypes
            assert act_in_c(rows[row].ctypes, mask, c_actions[row].ctypes)
        assert np.array_equal(c_actions, expected)

    if masks is None:
        return
    for invalid_masks, expected_text in [
        (None, "trained with action masks"),
        (masks & False, "no legal"),
    ]:
        with pytest.raises(ValueError, match=expected_text):
            run.policy.predict(batch, action_masks=invalid_masks)
        with pytest.raises(torch.jit.Error, match=expected_text):
            script.act(
                torch.from_numpy(inputs["obs"]),
                None if invalid_masks is None else torch.from_numpy(invalid_masks),
            )
        assert not act_in_c(
            rows[0].ctypes,
            None if invalid_masks is None else invalid_masks.ctypes,
            c_actions.ctypes,
        )
        assert all(
            value < options[0]
            for value, options in zip(c_actions[0], env.choice_values, strict=True)
        )
    with pytest.raises(ValueError, match="mask"):
        session.run(["action"], {"obs": inputs["obs"]})
