"""Vector and goal environments that follow or violate Gymnasium's conventions."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode


class AutoresetVectorEnv(gymnasium.vector.VectorEnv):
    """Three-step episodes; the first action pays 1 if it equals the observed label.

    It implements the autoreset mode `actual_mode`, and reports `declared_mode` in its metadata.
    """

    num_envs = 6
    single_observation_space = spaces.Box(0, 3, (3,))
    single_action_space = spaces.Discrete(3)

    def __init__(self, actual_mode, declared_mode, has_final_obs=True, seeded=True, reward=1.0):
        self.actual_mode, self.has_final_obs, self.seeded = actual_mode, has_final_obs, seeded
        self.metadata = {"autoreset_mode": declared_mode} if declared_mode else {}
        self.reward = reward
        self.state = np.zeros((self.num_envs, 3), np.float32)  # label, step, previous action

    def reset_envs(self, selection):
        self.state[selection] = 0
        self.state[selection, 0] = self.np_random.integers(3, size=self.num_envs)[selection]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        uses_reset_mask = options and self.actual_mode == AutoresetMode.DISABLED
        self.reset_envs(options["reset_mask"] if uses_reset_mask else slice(None))
        return self.state.copy(), {}

    def step(self, actions):
        labels, step_counts, previous_actions = self.state.T
        was_done = step_counts >= 3
        rewards = self.reward * ((step_counts == 0) & (actions == labels))
        step_counts += 1
        previous_actions[:] = actions
        if self.actual_mode == AutoresetMode.NEXT_STEP:
            self.reset_envs(was_done)
        terminated, info = step_counts >= 3, {}
        if self.actual_mode == AutoresetMode.SAME_STEP and terminated.any():
            if self.has_final_obs:
                info = {"final_obs": self.state.copy(), "_final_obs": terminated}
            self.reset_envs(terminated)
        return self.state.copy(), rewards, terminated, np.zeros(self.num_envs, bool), info


class UnbatchedGoalEnv(gymnasium.Env):
    """A goal environment of four bits. compute_reward raises for a batch, or for an empty info."""

    goal_space = spaces.MultiBinary(4)
    observation_space = spaces.Dict(achieved_goal=goal_space, desired_goal=goal_space)
    action_space = spaces.Discrete(4)

    def __init__(self, reuses_arrays=False):
        self.reuses_arrays = reuses_arrays
        self.state, self.goal = np.zeros((2, 4), np.int8)

    def observe(self):
        parts = {"achieved_goal": self.state, "desired_goal": self.goal}
        return parts if self.reuses_arrays else {key: part.copy() for key, part in parts.items()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:], self.goal[:] = self.np_random.integers(2, size=(2, 4))
        self.step_count = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.step_count += 1
        info = {"step_cost": 1.0}
        reward = self.compute_reward(self.state, self.goal, info)
        return self.observe(), reward, reward == 0, self.step_count == 4, info

    def compute_reward(self, achieved, desired, info):
        return info["step_cost"] * (np.array_equal(achieved, desired) - 1.0)
