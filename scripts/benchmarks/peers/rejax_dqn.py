"""Rejax's DQN on the JAX program's environments. Its loss is always the squared error."""

from typing import Any

import jax.numpy as jnp
from gymnax.environments import spaces
from jax import Array
from rejax import DQN

from . import shared_settings
from .jax_dqn import Env, make_env, time_compiled_training


class GymnaxAdapter:
    default_params = None

    def __init__(self, env: Env) -> None:
        self.env = env

    def action_space(self, params: None) -> Any:
        return spaces.Discrete(self.env.action_count)

    def observation_space(self, params: None) -> Any:
        return spaces.Box(-jnp.inf, jnp.inf, (self.env.observation_size,))

    def reset(self, key: Array, params: None) -> tuple[Array, Any]:
        state = self.env.reset(key)
        return state, (state, 0)

    def step(self, key: Array, env_state: Any, action: Array, params: None) -> tuple[Any, ...]:
        state, episode_step = env_state
        next_state, reward, terminated = self.env.step(state, action)
        is_done = terminated | (episode_step + 1 >= self.env.time_limit)
        state = jnp.where(is_done, self.env.reset(key), next_state)
        return state, (state, jnp.where(is_done, 0, episode_step + 1)), reward, is_done, {}


def main() -> None:
    args = shared_settings.make_parser(__doc__).parse_args()
    algorithm = DQN.create(
        env=GymnaxAdapter(make_env(args)),
        agent_kwargs={"activation": "relu"},
        total_timesteps=args.steps,
        eval_freq=args.steps,
        skip_initial_evaluation=True,
        learning_rate=shared_settings.LEARNING_RATE,
        gamma=shared_settings.GAMMA,
        max_grad_norm=shared_settings.CLIP_NORM,
        eps_start=shared_settings.EPSILON,
        eps_end=shared_settings.EPSILON,
        buffer_size=shared_settings.CAPACITY,
        fill_buffer=0,
        batch_size=args.batch,
        polyak=1 - shared_settings.TAU,
        ddqn=False,
    )
    # `DQN.create` has no parameter for the hidden layer sizes.
    agent = algorithm.agent.clone(hidden_layer_sizes=tuple(args.hidden))
    algorithm = algorithm.replace(agent=agent, eval_callback=lambda *_: 0)
    time_compiled_training(lambda key: algorithm.train(key)[0].q_ts.params, args)


if __name__ == "__main__":
    main()
