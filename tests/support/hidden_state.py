import gymnasium
import numpy as np


class HiddenSignalEnv(gymnasium.Env):
    """Observes random signs, and pays a signal of -1 or 1 plus noise of variance 1, for 8 steps.

    The signal is the observation or the action from `lag` steps earlier (0 before the episode's
    start), or, if `source` is "time", whether the episode is in its second half.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, source, lag):
        self.source, self.lag = source, lag

    def sample_observation(self):
        self.sign = 1 if self.np_random.random() < 0.5 else -1
        return np.float32([self.sign])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signals = [0] * self.lag
        return self.sample_observation(), {}

    def step(self, action):
        step_index = len(self.signals) - self.lag
        time_signal = 1 if step_index >= 4 else -1
        signals = {"observation": self.sign, "action": 2 * int(action) - 1, "time": time_signal}
        self.signals.append(signals[self.source])
        reward = self.signals[step_index] + self.np_random.normal()
        return self.sample_observation(), reward, False, step_index == 7, {}


gymnasium.register("HiddenSignalEnv", HiddenSignalEnv)
