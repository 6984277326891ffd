"""Steps Gymnasium environments in a plain loop: ID COPIES STEPS. Also registers a slow task."""

import json
import random
import sys
import time
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class SlowCartPoleEnv(CartPoleEnv):
    def step(self, action: int) -> Any:
        deadline = time.thread_time() + 1e-3
        while time.thread_time() < deadline:
            pass
        return super().step(action)


gymnasium.register("Slow", SlowCartPoleEnv, max_episode_steps=500)

if __name__ == "__main__":
    envs = [gymnasium.make(sys.argv[1].rpartition(":")[2]) for _ in range(int(sys.argv[2]))]
    env_actions = [(envs[i % len(envs)], random.randrange(2)) for i in range(int(sys.argv[3]))]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    start_time = time.perf_counter()
    for env, action in env_actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    print(json.dumps({"us_per_step": (time.perf_counter() - start_time) / len(env_actions) * 1e6}))
