"""Environments that need risk sensitivity or deep exploration."""

import gymnasium
import numpy as np


class RiskyPathEnv(gymnasium.Env):
    """The short path pays 10 with probability 0.8, else -10. The long path always pays 3."""

    observation_space = gymnasium.spaces.Discrete(5)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        if self.state == 1:
            return 1, 10.0 if self.np_random.random() < 0.8 else -10.0, True, False, {}
        if self.state == 4:
            return 4, 3.0, True, False, {}
        self.state += 1 + int(action) * (self.state == 0)
        return self.state, 0.0, False, False, {}


class DeepSeaEnv(gymnasium.Env):
    """Only 16 consecutive forward actions are rewarded, and each has a small cost."""

    size = 16
    observation_space = gymnasium.spaces.Discrete((size + 1) ** 2)
    action_space = gymnasium.spaces.Discrete(2)
    forward_actions = np.random.default_rng(0).integers(2, size=observation_space.n)

    def __init__(self, reward_scale=1):
        self.reward_scale = reward_scale

    def reset(self, *, seed=None, options=None):
        self.row = self.column = 0
        return 0, {}

    def step(self, action):
        is_forward = action == self.forward_actions[self.row * (self.size + 1) + self.column]
        self.row, self.column = self.row + 1, max(self.column + (1 if is_forward else -1), 0)
        reward = self.reward_scale * ((self.column == self.size) - is_forward * 0.01 / self.size)
        return self.row * (self.size + 1) + self.column, reward, self.row == self.size, False, {}


class FirstActionEnv(gymnasium.Env):
    """Never terminates. Each step after the first pays 1 if the first action was 3."""

    observation_space = gymnasium.spaces.Discrete(3)  # start, rewarded, unrewarded
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return self.state, {}

    def step(self, action):
        reward = float(self.state == 1)
        self.state = self.state or (1 if action == 3 else 2)
        return self.state, reward, False, False, {}


for env_class in (RiskyPathEnv, DeepSeaEnv, FirstActionEnv):
    gymnasium.register(env_class.__name__, env_class)
