"""A task whose best action depends on the discount: `gym:support.horizons:DepositEnv-v0`."""

import gymnasium
import numpy as np
from gymnasium import spaces


class DepositEnv(gymnasium.Env):
    """The first action earns 1 at once, or 2 after 100 steps.

    The later reward is worth 0.74 under a discount of 0.99, and 1.81 under 0.999.
    """

    observation_space = spaces.Box(0, 100, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, reward_scale=1):
        self.reward_scale = reward_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.float32([0, 0]), {}

    def step(self, action):
        self.age += 1
        reward = 1 if (self.age, action) == (1, 0) else 2 if self.age == 100 else 0
        return np.float32([self.age, 1]), reward * self.reward_scale, reward > 0, False, {}


gymnasium.register("DepositEnv-v0", DepositEnv, max_episode_steps=100)
