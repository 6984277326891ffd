"""Stable-Baselines3 with its default settings, on a task of the untuned suite."""

import json
import sys

import torch
from stable_baselines3 import DQN

from ..untuned import TASKS

if __name__ == "__main__":
    task_name, step_count, seed = sys.argv[1:]
    torch.set_num_threads(1)
    model = DQN("MlpPolicy", f"{task_name}-v0", seed=int(seed)).learn(int(step_count))
    actions, _ = model.predict(TASKS[task_name].observations, deterministic=True)
    print(json.dumps({"score": TASKS[task_name].score_actions(actions)}))
