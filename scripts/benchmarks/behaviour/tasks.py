"""A Gymnasium adapter for bsuite's environments."""

from typing import Any

import bsuite
import gymnasium
import numpy as np


class BsuiteEnv(gymnasium.Env[Any, int]):
    """If `log_directory` is set, bsuite logs every episode there for its scoring."""

    def __init__(self, setting_id: str, log_directory: str = "") -> None:
        self.env = (
            bsuite.load_and_record_to_csv(setting_id, log_directory, overwrite=True)
            if log_directory
            else bsuite.load_from_id(setting_id)
        )
        shape = self.env.observation_spec().shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = gymnasium.spaces.Discrete(self.env.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return np.asarray(self.env.reset().observation, np.float32), {}

    def step(self, action: int) -> Any:
        time_step = self.env.step(action)
        terminated = time_step.last() and time_step.discount == 0
        observation = np.asarray(time_step.observation, np.float32)
        return (
            observation,
            float(time_step.reward),
            terminated,
            time_step.last() and not terminated,
            {},
        )


gymnasium.register("Bsuite-v0", f"{__name__}:BsuiteEnv")
