"""Stateful and faulty simulators: `gym:support.simulators:NAME-v0`."""

import fcntl
import io
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


def register_env(max_episode_steps=20):
    def register(env_class):
        gymnasium.register(
            f"{env_class.__name__}-v0", env_class, max_episode_steps=max_episode_steps
        )
        return env_class

    return register


@register_env()
class LineWalkEnv(gymnasium.Env):
    """Walk to position 5; the optimal mean return is 0.92.

    `fault` is injected at `fault_step` if the working directory contains the file "armed".
    """

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012
    observation_space = spaces.Box(-5, 5, (1,))
    action_space = spaces.Discrete(3)
    goal = 5

    def __init__(self, fault="", fault_step=0, api_key="", render_mode=None, print_length=0):
        self.fault, self.fault_step, self.step_count = fault, fault_step, 0
        self.render_mode, self.print_length = render_mode, print_length

    def observe(self):
        return np.float32([self.position])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(-4, 5))
        print("x" * self.print_length, end="", flush=bool(self.print_length))
        return self.observe(), {}

    def step(self, action):
        self.step_count += 1
        if self.step_count == self.fault_step and Path("armed").exists():
            Path("armed").unlink()
            if self.fault == "raise":
                raise ConnectionError("the simulator went away")
            if self.fault == "exit":
                os._exit(3)
            time.sleep(1000 * (self.fault == "hang"))
            return self.observe(), np.nan, False, False, {}
        self.position = min(max(self.position + int(action) - 1, -5), 5)
        terminated = self.position == self.goal
        return self.observe(), 1.0 if terminated else -0.02, terminated, False, {}

    def render(self):
        return io.StringIO(f"at {self.position}\n")


@register_env()
class SingleInstanceEnv(LineWalkEnv):
    """Holds an exclusive lock on "step_counts", and appends its step count on close."""

    def __init__(self):
        super().__init__()
        self.lock_file = Path("step_counts").open("a")  # noqa: SIM115
        fcntl.flock(self.lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self):
        print(self.step_count, file=self.lock_file)
        self.lock_file.close()


@register_env(max_episode_steps=None)
class NonTerminatingEnv(SingleInstanceEnv):
    goal = None


@register_env()
class RandomRewardEnv(LineWalkEnv):
    """The constructor samples the reward from the global, default and space RNGs."""

    def __init__(self):
        super().__init__()
        space = spaces.Box(0, 1)
        self.reward = np.random.random() + np.random.default_rng().random() + space.sample()[0]

    def step(self, action):
        return super().step(action)[0], float(self.reward), True, False, {}


@register_env()
class ArrayScalarEnv(LineWalkEnv):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, np.array([reward]), np.array([terminated]), np.array([truncated]), info


@register_env()
class LegacyResetEnv(LineWalkEnv):
    def reset(self):
        return super().reset()[0]


@register_env()
class LegacyStepEnv(LineWalkEnv):
    def step(self, action):
        return *super().step(action)[:3], {}


@register_env()
class TimestampEnv(LineWalkEnv):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def observe(self):
        return np.array([1.7e9 + self.position])


@register_env()
class SlowStepEnv(LineWalkEnv):
    """Sleeps 50 ms per step from `fault_step` on."""

    def step(self, action):
        if self.step_count >= self.fault_step:
            self.fault_step = 0
            Path("slow").touch()
            time.sleep(0.05)
        return super().step(action)
