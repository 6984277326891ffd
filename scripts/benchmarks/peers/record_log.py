"""Writes a log of a policy.pt with epsilon = 0.1. Prints one JSON line."""

import csv
import json
import sys

import gymnasium
import numpy as np
import torch


def main(gym_id: str, policy_file: str, log_path: str, min_row_count: str) -> None:
    env, policy, rng = (
        gymnasium.make(gym_id),
        torch.jit.load(policy_file),
        np.random.default_rng(0),
    )
    observation, returns, row_count = env.reset(seed=0)[0], [0.0], 0
    env.action_space.seed(0)
    with open(log_path, "w", newline="") as file:
        writer = csv.writer(file)
        column_names = [f"x{i}" for i in range(len(observation))]
        writer.writerow(["episode", *column_names, "action", "reward", "terminated", "truncated"])
        while True:
            greedy_action = int(policy.act(torch.from_numpy(observation[None])))
            action = env.action_space.sample() if rng.random() < 0.1 else greedy_action
            next_observation, reward, terminated, truncated, _ = env.step(action)
            writer.writerow(
                [len(returns), *observation, action, reward, int(terminated), int(truncated)]
            )
            observation, row_count = next_observation, row_count + 1
            returns[-1] += float(reward)
            if terminated or truncated:
                if row_count >= int(min_row_count):
                    break
                observation = env.reset()[0]
                returns.append(0)
    print(json.dumps({"return": np.mean(returns)}))


main(*sys.argv[1:])
