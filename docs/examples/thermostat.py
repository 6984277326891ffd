"""A Gymnasium task of your own: keep a room at 20 degrees."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Thermostat(gymnasium.Env[Any, Any]):
    def __init__(self, outside: float = 5) -> None:
        self.outside = outside
        self.observation_space = spaces.Dict(
            {"degrees": spaces.Box(-50, 50, ()), "window_open": spaces.Discrete(2)}
        )
        self.action_space = spaces.Discrete(3, start=-1)  # cool, rest, heat

    def observe(self) -> dict[str, Any]:
        return {"degrees": np.array(self.degrees, np.float32), "window_open": self.window_open}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.degrees, self.window_open = self.np_random.uniform(15, 25), 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        self.degrees += action + (self.outside - self.degrees) * (0.01 + 0.03 * self.window_open)
        self.window_open = int(self.np_random.random() < 0.2)
        return self.observe(), float(abs(self.degrees - 20) < 1), False, False, {}


gymnasium.register("Thermostat-v0", Thermostat, max_episode_steps=50)


def heat_when_cold(observation: dict[str, Any]) -> int:
    """The rule in use, for --baseline."""
    return int(observation["degrees"] < 19)
