"""Tasks with a few relevant inputs among 50 of noise, at indices that `layout` seeds."""

from typing import Any

import gymnasium
import numpy as np

NOISE_COUNT = 50
RELEVANT_COUNTS = {"Routing": 3, "Restocking": 2}


def list_relevant_indices(task_name: str, layout: int) -> list[int]:
    count = RELEVANT_COUNTS[task_name]
    return [int(i) for i in np.random.default_rng(layout).permutation(NOISE_COUNT + count)[:count]]


class PlantedEnv(gymnasium.Env[Any, int]):
    """The noise has a scale of its own in each input, from 0.01 to 100."""

    def __init__(self, layout: int, action_count: int) -> None:
        self.indices = list_relevant_indices(type(self).__name__, layout)
        size = NOISE_COUNT + len(self.indices)
        self.scales = 10 ** np.random.default_rng(layout).uniform(-2, 2, size)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = gymnasium.spaces.Discrete(action_count)

    def observe(self, *relevant_values: float) -> Any:
        observation = self.np_random.normal(size=len(self.scales)) * self.scales
        observation[self.indices] = relevant_values
        return observation.astype(np.float32)


class Routing(PlantedEnv):
    """Three lanes with waiting times of unlike spread; the reward is a noisy negative wait."""

    def __init__(self, layout: int) -> None:
        super().__init__(layout, 3)

    def draw_waits(self) -> Any:
        self.waits = self.np_random.normal(5, [2, 1, 0.5])
        return self.observe(*self.waits)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.draw_waits(), {}

    def step(self, action: int) -> Any:
        reward = self.np_random.normal(-self.waits[action], 0.5)
        return self.draw_waits(), reward, False, False, {}


class Restocking(PlantedEnv):
    """The order should follow the stock and a forecast of the demand."""

    def __init__(self, layout: int) -> None:
        super().__init__(layout, 4)

    def draw_forecast(self) -> Any:
        self.forecast = self.np_random.uniform(1, 9)
        return self.observe(self.stock, self.forecast)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.stock = 5
        return self.draw_forecast(), {}

    def step(self, action: int) -> Any:
        available = min(self.stock + 3 * int(action), 25)
        demand = int(self.np_random.poisson(self.forecast))
        self.stock = max(available - demand, 0)
        reward = -self.stock - 4.0 * max(demand - available, 0)
        return self.draw_forecast(), reward, False, False, {}


for name in RELEVANT_COUNTS:
    gymnasium.register(f"{name}-v0", f"{__name__}:{name}", max_episode_steps=50)
