"""Environments that live in the caller's process, for the tests of the Python package."""

import os

import gymnasium
import numpy as np
import pandas
from gymnasium import spaces


class UnpicklableEnv(gymnasium.Env):
    """Holds an open file. The optimal action is `shelf` - 5 if `signal` is positive, else -1."""

    observation_space = spaces.Dict(
        [("signal", spaces.Box(-1, 1, (1, 2))), ("shelf", spaces.Discrete(3, start=5))]
    )
    action_space = spaces.Discrete(4, start=-1)

    def __init__(self, table=None):
        self.table = pandas.DataFrame({"up": [-1.0, 1.0]}) if table is None else table
        self.log_file = open(os.devnull, "w")  # noqa: SIM115
        self.step_count = 0

    @staticmethod
    def get_optimal_action(observation):
        return observation["shelf"] - 5 if observation["signal"][0, 0] > 0 else -1

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        signal_value = self.table["up"].iloc[self.np_random.integers(len(self.table))]
        signal = np.float32([[signal_value, self.np_random.uniform(-1, 1)]])
        self.observation = {"shelf": self.np_random.integers(5, 8), "signal": signal}
        return self.observation, {}

    def step(self, action):
        self.step_count += 1
        print(action, file=self.log_file)
        return (
            self.observation,
            float(action == self.get_optimal_action(self.observation)),
            True,
            False,
            {},
        )

    def close(self):
        self.log_file.close()


class CustomArgsError(Exception):
    """The constructor's parameters differ from `args`, so the default unpickling fails."""

    def __init__(self, station, step):
        super().__init__(f"station {station} jammed at step {step}")
        self.station = station


class RaiseAtStep(gymnasium.Wrapper):
    def __init__(self, fault_step, error=None):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.fault_step, self.error, self.step_count = fault_step, error, 0

    def step(self, action):
        self.step_count += 1
        if self.step_count == self.fault_step:
            raise self.error or CustomArgsError(7, self.fault_step)
        return self.env.step(action)


class MaskedBanditEnv(gymnasium.Env):
    """Rewards are 1, 3 and 9; action 2 is masked. The observation is constant."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, mask_source="info"):
        self.info = {"action_mask": np.int8([1, 1, 0])} if mask_source == "info" else {}
        if mask_source == "method":
            self.action_masks = lambda: [True, True, False]

    def reset(self, seed=None, options=None):
        return np.ones(1, np.float32), dict(self.info)

    def step(self, action):
        info = self.info | {"is_success": action == 1}
        return np.ones(1, np.float32), [1.0, 3.0, 9.0][action], True, False, info


class CueRecallEnv(gymnasium.Env):
    """Observes a cue, then a blank. The reward is 1 if the second action equals the cue."""

    observation_space = spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 2])])
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.is_query_step = self.np_random.integers(2), False
        return (self.cue, self.np_random.integers(2, size=2)), {}

    def step(self, action):
        is_query_step, self.is_query_step = self.is_query_step, True
        observation = (2, self.np_random.integers(2, size=2))
        return observation, float(is_query_step and action == self.cue), is_query_step, False, {}
