"""Environments with composite spaces or goals: `gym:support.spaces:NAME`."""

import gymnasium
import numpy as np
from gymnasium import spaces

MIXED_SPACE = spaces.Dict(
    arm=spaces.Tuple((spaces.Box(900, 1100, (2,)), spaces.Discrete(30, start=-2))),
    camera=spaces.Box(0, 255, (7, 9, 3), np.uint8),
    depth=spaces.Box(0, 50, (2, 6, 6)),
    lamps=spaces.Box(0, 1, (3, 1), bool),
    order=spaces.Discrete(3),
)
VECTOR_SPACE = spaces.Dict(order=spaces.Discrete(3), heat=spaces.Box(0, 9, (2,), np.float64))
ACTION_SPACES = {
    "few": spaces.MultiDiscrete([[3, 2], [2, 4]], np.int32, start=[[-1, 5], [0, 0]]),
    "many": spaces.MultiDiscrete([5, 4, 3, 7], start=[0, 1, -2, 0]),
    "switches": spaces.MultiBinary(3),
    "panel": spaces.MultiBinary([7, 10]),
    "tuple": spaces.Tuple((spaces.Discrete(3, start=1), spaces.Discrete(4))),
}


def list_choice_values(space):
    """Returns the values of each action dimension, in order."""
    if isinstance(space, spaces.Tuple):
        return [subspace.start + np.arange(subspace.n) for subspace in space]
    if isinstance(space, spaces.MultiBinary):
        return [np.arange(2)] * int(np.prod(space.shape))
    return [
        start + np.arange(n) for n, start in zip(space.nvec.flat, space.start.flat, strict=True)
    ]


class MultiActionEnv(gymnasium.Env):
    """Each action dimension has one rewarded value, set by `order`.

    One other value may be masked.
    """

    def __init__(self, actions="many", parts=False, masks="flat", has_text=False):
        self.action_space, self.masks = ACTION_SPACES[actions], masks
        self.choice_values = list_choice_values(self.action_space)
        subspaces = dict(MIXED_SPACE if parts else VECTOR_SPACE)
        if has_text:
            subspaces |= {"log": spaces.Dict(count=spaces.Discrete(2), line=spaces.Text(4))}
            subspaces |= {"a mission": spaces.Text(9)}
        self.observation_space = spaces.Dict(subspaces)
        if masks == "flat":
            self.action_masks = lambda: np.concatenate(self.legal_masks)

    def observe(self):
        observation = self.observation_space.sample()
        self.optimal_indices = [
            (observation["order"] + i) % len(values) for i, values in enumerate(self.choice_values)
        ]
        masked_indices = self.np_random.integers([len(values) for values in self.choice_values])
        self.legal_masks = tuple(
            np.int8(
                (values != values[masked_index])
                | (masked_index == optimal_index)
                | (self.masks == "none")
            )
            for values, masked_index, optimal_index in zip(
                self.choice_values, masked_indices, self.optimal_indices, strict=True
            )
        )
        return observation, {"action_mask": self.legal_masks} if self.masks == "rows" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert type(action) is (
            tuple if isinstance(self.action_space, spaces.Tuple) else np.ndarray
        )
        chosen_indices = np.ravel(action) - [values[0] for values in self.choice_values]
        assert all(
            mask[index] for mask, index in zip(self.legal_masks, chosen_indices, strict=True)
        )
        reward = np.mean(chosen_indices == self.optimal_indices)
        observation, info = self.observe()
        return observation, reward, True, False, info


class BitFlipEnv(gymnasium.Env):
    """Bit flipping with reused arrays. `reward_style` selects how compute_reward treats batches."""

    def __init__(self, bit_count=10, reward_style="batch"):
        self.bit_count, self.reward_style = bit_count, reward_style
        self.action_space = spaces.Discrete(bit_count)
        goal_space = spaces.MultiBinary(bit_count)
        self.observation_space = spaces.Dict(achieved_goal=goal_space, desired_goal=goal_space)
        self.state, self.goal = np.zeros((2, bit_count), np.int8)
        self.observation = {"achieved_goal": self.state, "desired_goal": self.goal}
        if reward_style == "mismatched":
            self.observation_space["desired_goal"] = spaces.MultiBinary([1, bit_count])
            self.observation_space["achieved_goal"] = spaces.MultiBinary(1)
            self.observation = {"achieved_goal": self.state[:1], "desired_goal": self.goal[None]}
        if reward_style == "compute_terminated":
            self.compute_terminated = lambda achieved, desired, info: all(achieved == desired)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:], self.goal[:] = self.np_random.integers(2, size=(2, self.bit_count))
        self.step_count = 0
        return self.observation, {}

    def step(self, action):
        self.state[action] ^= 1
        self.step_count += 1
        is_success = all(self.state == self.goal)
        info = {"is_success": is_success, "price": 1.0}
        return (
            self.observation,
            is_success - 1.0,
            is_success,
            self.step_count == self.bit_count,
            info,
        )

    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError

    def compute_reward(self, achieved, desired, info):
        match self.reward_style:
            case "single":
                return np.array_equal(achieved, desired) - info["price"]
            case "wrong on batches":  # for a batch: correct shape, wrong values
                return np.zeros(np.shape(achieved)[:-1]) + np.array_equal(achieved, desired) - 1
            case "only batches":
                return (achieved == desired).all(axis=1) - 1.0
            case "broken":
                return np.full(np.shape(achieved)[:-1], np.nan)
        return (achieved == desired).all(-1) - 1.0


gymnasium.register("MultiActionEnv-v0", MultiActionEnv)
gymnasium.register("BitFlipEnv-v0", BitFlipEnv)
