"""Stable-Baselines3 with hindsight replay, until 95% of its episodes succeed."""

import json
import sys
import time
from typing import Any

import gymnasium
import torch
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback

from ..spaces.success_criterion import (
    EPISODE_COUNT,
    EVALUATION_INTERVAL,
    MAX_STEPS,
    MIN_SUCCESS_RATE,
)

# Stable-Baselines3's defaults are tuned for Atari; these settings learn this task faster.
SETTINGS: dict[str, Any] = {"learning_rate": 1e-3, "train_freq": 1, "learning_starts": 100}
SETTINGS |= {"exploration_final_eps": 0.02, "target_update_interval": 500, "batch_size": 32}


class StopWhenSolvedCallback(BaseCallback):
    def __init__(self, env: Any) -> None:
        super().__init__()
        self.env, self.success_rate, self.test_seconds = env, 0.0, 0.0

    def run_test_episode(self, seed: int) -> bool:
        observation, _ = self.env.reset(seed=seed)
        while True:
            action = self.model.predict(observation, deterministic=True)[0]
            observation, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                return bool(info["is_success"])

    def _on_step(self) -> bool:
        if self.num_timesteps % EVALUATION_INTERVAL == 0:
            start_time = time.perf_counter()
            self.success_rate = (
                sum(map(self.run_test_episode, range(EPISODE_COUNT))) / EPISODE_COUNT
            )
            self.test_seconds += time.perf_counter() - start_time
        return self.success_rate < MIN_SUCCESS_RATE


if __name__ == "__main__":
    env_id, env_kwargs, seed = sys.argv[1:]
    torch.set_num_threads(1)
    env, test_env = (
        gymnasium.make(env_id, disable_env_checker=True, **json.loads(env_kwargs)).unwrapped
        for _ in range(2)
    )
    model = DQN(
        "MultiInputPolicy",
        env,
        replay_buffer_class=HerReplayBuffer,
        buffer_size=100_000,
        seed=int(seed),
        **SETTINGS,
    )
    callback, start_time = StopWhenSolvedCallback(test_env), time.perf_counter()
    model.learn(MAX_STEPS, callback=callback)
    seconds = time.perf_counter() - start_time - callback.test_seconds
    print(
        json.dumps(
            {
                "seconds": seconds,
                "steps": model.num_timesteps,
                "success_rate": callback.success_rate,
            }
        )
    )
