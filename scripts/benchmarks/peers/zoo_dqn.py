"""Stable-Baselines3 with the settings that RL Baselines3 Zoo publishes for a task."""

import json
import sys

from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

SETTING_NAMES = (
    "learning_rate batch_size buffer_size learning_starts gamma target_update_interval "
    "gradient_steps train_freq exploration_fraction exploration_final_eps"
)
SETTINGS = {
    "CartPole-v1": (50_000, [2.3e-3, 64, 100_000, 1000, 0.99, 10, 128, 256, 0.16, 0.04]),
    "Acrobot-v1": (100_000, [6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1]),
    "MountainCar-v0": (120_000, [4e-3, 128, 10_000, 1000, 0.98, 600, 8, 16, 0.2, 0.07]),
    "LunarLander-v3": (100_000, [6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1]),
}

if __name__ == "__main__":
    step_count, values = SETTINGS[sys.argv[1]]
    settings = dict(zip(SETTING_NAMES.split(), values, strict=True))
    model = DQN(
        "MlpPolicy", sys.argv[1], policy_kwargs={"net_arch": [256, 256]}, seed=0, **settings
    )
    model.learn(step_count)
    score, _ = evaluate_policy(model, model.get_env(), n_eval_episodes=10)
    print(json.dumps({"steps": step_count, "eval_return": float(score)}))
