"""Stable-Baselines3's DQN on MinAtar or Atari, with the same networks as dqn."""

import argparse
import json
import time
from typing import Any

import ale_py
import gymnasium
import torch
from minatar.gym import BaseEnv
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

EPSILON = 0.1


class SmallTorso(BaseFeaturesExtractor):
    def __init__(self, space: Any) -> None:
        super().__init__(space, 16 * 8 * 8)
        self.conv = torch.nn.Conv2d(space.shape[-1], 16, 3)

    def forward(self, observations: Any) -> Any:
        return self.conv(observations.permute(0, 3, 1, 2)).relu().flatten(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=["minatar", "atari"])
    for name in ("envs", "batch", "train-every", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    args = parser.parse_args()
    policy_kwargs: dict[str, Any] = {}
    if args.game == "atari":
        gymnasium.register_envs(ale_py)
        env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", args.envs), 4)
    else:
        env = make_vec_env(lambda: BaseEnv("breakout"), args.envs)
        policy_kwargs = {"features_extractor_class": SmallTorso, "net_arch": [128]}
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=20_000,
        learning_starts=0,
        batch_size=args.batch,
        train_freq=max(1, args.train_every // args.envs),
        gradient_steps=max(1, args.envs // args.train_every),
        target_update_interval=1000,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        policy_kwargs=policy_kwargs,
        seed=0,
        device="cpu",
    )
    model.learn(args.steps // 10)
    start_time = time.perf_counter()
    model.learn(args.steps, reset_num_timesteps=False)
    print(json.dumps({"steps": args.steps, "train_seconds": time.perf_counter() - start_time}))


if __name__ == "__main__":
    main()
