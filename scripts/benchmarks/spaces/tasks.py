"""Tasks with Dict observations, MultiDiscrete actions and goals. Each has a known optimum."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]


class DialsEnv(gymnasium.Env[Any, Any]):
    """Set each dial to its observed target position, which is resampled at every step.

    Each matching dial is rewarded, and each distance penalized. The optimal return is 1.
    """

    TIME_LIMIT = 8

    def __init__(self, dial_count: int = 6, position_count: int = 7) -> None:
        self.position_count = position_count
        self.action_space = spaces.MultiDiscrete([position_count] * dial_count)
        self.observation_space = spaces.Box(0, 1000, (dial_count,), np.float32)

    def make_observation(self) -> Any:
        self.target_positions = self.np_random.integers(
            self.position_count, size=self.action_space.shape
        )
        return (100 + 35 * self.target_positions).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.episode_step = 0
        return self.make_observation(), {}

    def step(self, action: Any) -> StepResult:
        distances = np.abs(action - self.target_positions)
        reward = np.mean((distances == 0) - 0.1 * distances) / self.TIME_LIMIT
        self.episode_step += 1
        return (
            self.make_observation(),
            float(reward),
            False,
            self.episode_step == self.TIME_LIMIT,
            {},
        )


class LockEnv(gymnasium.Env[Any, Any]):
    """Three wheels. The observed door's code has reward 1; partial matches are penalized.

    Leaving every wheel at 0 has reward 0.3, so 0 is the best action for each wheel in isolation.
    """

    action_space = spaces.MultiDiscrete([4, 4, 4])
    observation_space = spaces.Discrete(3)
    CODES = np.array([[1, 3, 2], [3, 1, 1], [2, 2, 3]])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.door_index = int(self.np_random.integers(3))
        return self.door_index, {}

    def step(self, action: Any) -> StepResult:
        match_count = int(np.sum(action == self.CODES[self.door_index]))
        reward = 1 if match_count == 3 else 0.1 * np.sum(action == 0) - 0.3 * match_count
        return self.door_index, float(reward), True, False, {}


class BeaconEnv(gymnasium.Env[Any, Any]):
    """Select the half of a noisy image with a bright spot, or the other half if `order` is 1."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (3, 40, 56), np.uint8), order=spaces.Discrete(2)
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        image = self.np_random.integers(40, 140, (3, 40, 56), np.uint8)
        row, column, is_inverted = self.np_random.integers([36, 52, 2])
        image[:, row : row + 5, column : column + 5] = 240
        self.correct_action = int(row >= 18) ^ is_inverted
        self.observation = {"picture": image, "order": is_inverted}
        return self.observation, {}

    def step(self, action: Any) -> StepResult:
        return self.observation, float(action == self.correct_action), True, False, {}


class BitsEnv(gymnasium.Env[Any, Any]):
    """Flip bits one at a time until they match a random goal (Andrychowicz and others, 2017)."""

    def __init__(self, bit_count: int = 15) -> None:
        self.bit_count = bit_count
        self.action_space = spaces.Discrete(bit_count)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bit_count) for key in keys})

    def make_observation(self) -> dict[str, Any]:
        state = self.state.copy()
        return {"observation": state, "achieved_goal": state, "desired_goal": self.goal}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bit_count), dtype=np.int8)
        self.episode_step = 0
        return self.make_observation(), {}

    def step(self, action: Any) -> StepResult:
        self.state[action] ^= 1
        self.episode_step += 1
        is_success = self.state.tobytes() == self.goal.tobytes()
        return (
            self.make_observation(),
            is_success - 1.0,
            is_success,
            self.episode_step == self.bit_count,
            {"is_success": is_success},
        )

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1).astype(np.float32) - 1


class HopsEnv(gymnasium.Env[int, int]):
    """Pseudorandom transitions among `state_count` discrete states, at negligible cost per step."""

    def __init__(self, state_count: int) -> None:
        self.state_count = state_count
        self.observation_space = spaces.Discrete(state_count)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.state_count))
        return self.state, {}

    def step(self, action: int) -> StepResult:
        reward = float(action == self.state % 4)
        self.state = (self.state * 7919 + int(action) + 1) % self.state_count
        return self.state, reward, False, False, {}


for env_class in (DialsEnv, LockEnv, BeaconEnv, BitsEnv):
    gymnasium.register(
        f"{env_class.__name__.removesuffix('Env')}-v0", f"{__name__}:{env_class.__name__}"
    )
gymnasium.register("Hops-v0", f"{__name__}:HopsEnv", max_episode_steps=100)
gymnasium.register("BitFlipping-v0", "stable_baselines3.common.envs:BitFlippingEnv")
