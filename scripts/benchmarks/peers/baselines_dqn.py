"""The DQN of Stable-Baselines3, or of SBX, which has the same interface."""

import json
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from . import shared_settings

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]
WARMUP_STEPS = 300


class GridEnv(gymnasium.Env[Any, Any]):
    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(4)

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        self.cell = [0, 0]
        return np.zeros(2, np.float32), {}

    def step(self, action: int) -> StepResult:
        axis = action // 2
        self.cell[axis] = min(3, max(0, self.cell[axis] + 2 * (action % 2) - 1))
        is_at_goal = self.cell == [3, 3]
        return (
            np.array(self.cell, np.float32) / 3,
            1 if is_at_goal else -0.01,
            is_at_goal,
            False,
            {},
        )


class SyntheticEnv(gymnasium.Env[Any, Any]):
    def __init__(self, observation_size: int, action_count: int) -> None:
        self.observation_space = spaces.Box(-1, 1, (observation_size,))
        self.action_space = spaces.Discrete(action_count)
        self.action_count = action_count

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        self.state = self.observation_space.sample()
        return self.state, {}

    def step(self, action: int) -> StepResult:
        self.state = np.roll(self.state, 1)
        self.state[0] = 2 * action / self.action_count - 1
        return self.state, float(self.state[-1]), False, False, {}


def make_sbx_trainer_class(hidden_sizes: list[int]) -> Any:
    """SBX's own network has two hidden layers of one width."""
    import sbx
    from flax import linen

    class QNetwork(linen.Module):
        n_actions: int
        n_units: int
        activation_fn: Any

        @linen.compact
        def __call__(self, x: Any) -> Any:
            for width in hidden_sizes:
                x = linen.relu(linen.Dense(width)(x))
            return linen.Dense(self.n_actions)(x)

    sbx.dqn.policies.QNetwork = QNetwork
    return sbx.DQN


def main() -> None:
    parser = shared_settings.make_parser(__doc__)
    parser.add_argument("--sbx", action="store_true")
    args = parser.parse_args()
    if args.sbx:
        trainer_class = make_sbx_trainer_class(args.hidden)
    else:
        from stable_baselines3 import DQN

        trainer_class = DQN
    local_env = GridEnv() if args.env == "grid" else SyntheticEnv(args.inputs, args.actions)
    model = trainer_class(
        "MlpPolicy",
        "CartPole-v1" if args.env == "cartpole" else TimeLimit(local_env, 100),
        learning_rate=shared_settings.LEARNING_RATE,
        buffer_size=shared_settings.CAPACITY,
        learning_starts=0,
        batch_size=args.batch,
        tau=shared_settings.TAU,
        gamma=shared_settings.GAMMA,
        train_freq=1,
        target_update_interval=1,
        exploration_initial_eps=shared_settings.EPSILON,
        exploration_final_eps=shared_settings.EPSILON,
        policy_kwargs={"net_arch": args.hidden},
        seed=0,
        device="cpu",
    )
    model.learn(WARMUP_STEPS)
    timed_steps = args.steps - WARMUP_STEPS
    start_time = time.perf_counter()
    model.learn(timed_steps, reset_num_timesteps=False)
    print(json.dumps({"us_per_update": (time.perf_counter() - start_time) / timed_steps * 1e6}))


if __name__ == "__main__":
    main()
