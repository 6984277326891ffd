"""An environment with any spaces, and a naive twin of the frames of the option history."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from .spaces import list_choice_values


def list_action_values(space):
    if isinstance(space, spaces.Discrete):
        return [space.start + np.arange(space.n)]
    return list_choice_values(space)


class RandomWalkEnv(gymnasium.Env):
    """Observations and masks are random, episodes terminate at random, and actions set rewards."""

    spec = EnvSpec("RandomWalk-v0")  # in which the TimeLimit wrapper states its limit

    def __init__(self, observation_space, action_space, is_masked=False, end_probability=0.1):
        self.observation_space, self.action_space = observation_space, action_space
        self.is_masked, self.end_probability = is_masked, end_probability

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        if not self.is_masked:
            return self.observation_space.sample(), {}
        mask = np.arange(self.action_space.n) != self.np_random.integers(self.action_space.n)
        return self.observation_space.sample(), {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        terminated = self.np_random.random() < self.end_probability
        observation, info = self.observe()
        return observation, float(np.sin(np.sum(action))), terminated, False, info


class HistoryFrames(gymnasium.Wrapper):
    """Puts the previous action and the step index in front of the observation's parts."""

    def __init__(self, env, max_step_index):
        super().__init__(env)
        self.max_step_index = max_step_index
        self.action_values = list_action_values(env.action_space)
        self.counts = [len(values) for values in self.action_values]
        self.is_numbered = np.prod(self.counts) <= 256
        branch_sizes = [np.prod(self.counts)] if self.is_numbered else self.counts
        self.action_keys = [f"action {branch}" for branch in range(len(branch_sizes))]
        action_spaces = [spaces.Discrete(size + 1, start=-1) for size in branch_sizes]
        self.is_dict = isinstance(env.observation_space, spaces.Dict)
        self.observation_space = spaces.Dict(
            [
                *zip(self.action_keys, action_spaces, strict=True),
                ("step", spaces.Box(0, 1, (1,))),
                *self.list_parts(env.observation_space),
            ]
        )

    def list_parts(self, value):
        return value.items() if self.is_dict else [("value", value)]

    def make_frame(self, branch_values, observation):
        step = np.float32([min(self.step_index, self.max_step_index)]) / self.max_step_index
        frame = dict(zip(self.action_keys, branch_values, strict=True)) | {"step": step}
        self.plain_observation = observation
        return frame | dict(self.list_parts(observation))

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        self.step_index = 0
        return self.make_frame([-1] * len(self.action_keys), observation), info

    def step(self, action):
        observation, *outcome = self.env.step(action)
        self.step_index += 1
        indices = np.ravel(action) - [values[0] for values in self.action_values]
        if self.is_numbered:
            indices = [np.ravel_multi_index(tuple(indices), self.counts)]
        return self.make_frame(indices, observation), *outcome
