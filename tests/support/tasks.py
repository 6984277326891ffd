"""Gymnasium test environments: `gym:support.tasks:NAME`."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

SPACES = {
    "scalar": spaces.Box(-1, 1, (), np.float64),
    "matrix": spaces.Box(-5000, 5000, (2, 3), np.int16),
    "image": spaces.Box(0, 255, (3, 2, 2), np.uint8),
    "discrete": spaces.Discrete(5, start=-2),
    "multi": spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, 1], [-1, 7]]),
    "binary": spaces.MultiBinary([2, 2]),
    "nested": spaces.Dict(
        {
            "z": spaces.Tuple((spaces.Discrete(3), spaces.Box(900, 1100, (2,)))),
            "a": spaces.Dict({"bits": spaces.MultiBinary(2), "code": spaces.MultiDiscrete([2, 3])}),
        }
    ),
    "text": spaces.Tuple((spaces.Discrete(2), spaces.Text(5))),
}


def flatten_observation(space, value):
    """Flattens `value` in the documented input layout of policy.pt."""
    if isinstance(space, spaces.Dict):
        return np.concatenate(
            [flatten_observation(part, value[key]) for key, part in space.items()]
        )
    if isinstance(space, spaces.Tuple):
        return np.concatenate(
            [flatten_observation(*pair) for pair in zip(space, value, strict=True)]
        )
    return np.ravel(value).astype(np.float32)


class RandomSpaceEnv(gymnasium.Env):
    """Random observations and masks; episodes both terminate and truncate."""

    def __init__(self, space="nested", masks="info"):
        self.observation_space = SPACES[space]
        self.action_space = spaces.Discrete(3, start=-1)
        self.masks = masks
        if masks == "method":
            self.action_masks = lambda: list(self.action_mask)

    def observe(self):
        self.action_mask = self.np_random.permutation([1, 1, 0]).astype(np.int8)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        info = {"action_mask": self.action_mask} if self.masks == "info" else {}
        return self.observation_space.sample(), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        assert action in (-1, 0, 1)
        assert self.masks == "none" or self.action_mask[action + 1]
        observation, info = self.observe()
        return (
            observation,
            action + self.np_random.random(),
            self.np_random.random() < 0.1,
            False,
            info,
        )


class FaultInjectionEnv(gymnasium.Env):
    """Reuses its observation array, prints, and injects `fault` at `fault_step`."""

    observation_space = spaces.Box(0, 1e9, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, fault="none", fault_step=300, pid_file=None):
        self.fault, self.fault_step, self.step_count = fault, fault_step, 0
        self.observation_buffer = np.zeros(2, np.float32)
        print("hello from the environment")
        if fault == "torch":
            import torch

            assert torch.ones(99, 99).matmul(torch.ones(99)).sum() == 99 * 99
        if pid_file:
            child_process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            with Path(pid_file).open("a") as file:
                print(os.getppid(), os.getpid(), child_process.pid, file=file)

    def reset(self, *, seed=None, options=None):
        self.observation_buffer[0] = 0
        return self.observation_buffer, {"action_mask": [1, 1]}

    def step(self, action):
        self.step_count += 1
        self.observation_buffer += 1
        observation, reward, mask = self.observation_buffer, 1.0, [1, 1]
        match self.fault if self.step_count == self.fault_step else "none":
            case "raise":
                raise KeyError("the simulator lost its key")
            case "exit":
                os._exit(3)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                Path("hanging").touch()
                sum(range(10**12))  # never releases the GIL
            case "nan":
                reward = np.nan
            case "inf":
                observation = np.array([0, np.inf], np.float32)
            case "shape":
                observation = self.observation_buffer[:1]
            case "mask":
                mask = [0, 0]
            case "long_mask":
                mask = [1, 1, 1]
        return observation, reward, False, False, {"action_mask": mask}


class AssertLegalActions(gymnasium.Wrapper):
    def reset(self, **kwargs):
        observation, self.info = self.env.reset(**kwargs)
        return observation, self.info

    def step(self, action):
        assert self.info["action_mask"][action], "a masked action was taken"
        *result, self.info = self.env.step(action)
        return *result, self.info


class NamedActionsEnv(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, name):
        self.get_action_meanings = lambda: [name, f"{name} too"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action), False, False, {}


class GlobalRngEnv(gymnasium.Env):
    """Uses the global RNGs, has its mask in the observation, and needs NumPy integer actions."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), prize=spaces.Box(0, 1))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.action_mask = np.random.permutation([1, 1, 0]).astype(np.int8)
        return {"action_mask": self.action_mask, "prize": np.float32([random.random()])}, {}

    def step(self, action):
        assert self.action_mask[action.item()]
        return self.reset()[0], np.random.random() + random.random(), False, False, {}


class RiskyBanditEnv(gymnasium.Env):
    """Action 0 pays 100. Action 1, which is optimal, pays 2,000 with probability 0.1."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        is_success = action == 1 and self.np_random.random() < 0.1
        reward = 2000.0 * is_success if action else 100.0
        return np.zeros(1, np.float32), reward, True, False, {"is_success": is_success}


gymnasium.register("RiskyBanditEnv-v0", RiskyBanditEnv)
gymnasium.register("GlobalRngEnv-v0", GlobalRngEnv, max_episode_steps=5)
gymnasium.register("NamedActionsEnv-v0", NamedActionsEnv, max_episode_steps=5)
gymnasium.register("RandomSpaceEnv", RandomSpaceEnv, max_episode_steps=7)
gymnasium.register(
    "FaultInjectionEnv", FaultInjectionEnv, max_episode_steps=10, disable_env_checker=True
)
