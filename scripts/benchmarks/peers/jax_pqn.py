"""Speed baseline: PQN on MinAtar's shapes, with the whole loop compiled by XLA.

The environment is the trainer's synthetic one: a stack of images of a queue of past actions.
Needs jax and optax. Prints one JSON line.
"""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from .jax_dqn import SyntheticEnv, time_compiled_training
from .shared_settings import CLIP_NORM, EPSILON, GAMMA, LEARNING_RATE

IMAGE_SIDE, ACTION_COUNT, FILTER_COUNT, HIDDEN_SIZE = 10, 6, 16, 128
ENV_COUNT, ROLLOUT_LENGTH, BATCH_SIZE, EPOCH_COUNT, LAMBDA = 128, 32, 128, 2, 0.65
Weights = dict[str, tuple[Array, ...]]


def apply_norm_and_relu(x: Array, gain: Array, shift: Array) -> Array:
    return jax.nn.relu(jax.nn.standardize(x) * gain + shift)


def compute_q_values(weights: Weights, images: Array) -> Array:
    kernel, bias, *norm_parameters = weights["conv"]
    # On a CPU, an im2col matrix product is faster than XLA's convolution.
    output_side = IMAGE_SIDE - 2
    patches = [
        images[:, y : y + output_side, x : x + output_side] for y in range(3) for x in range(3)
    ]
    x = (jnp.concatenate(patches, 3) / 255).reshape(-1, kernel[..., 0].size)
    x = x @ kernel.reshape(-1, FILTER_COUNT)
    x = apply_norm_and_relu(x + bias, *norm_parameters).reshape(len(images), -1)
    matrix, bias, *norm_parameters = weights["hidden"]
    return (
        apply_norm_and_relu(x @ matrix + bias, *norm_parameters) @ weights["out"][0]
        + weights["out"][1]
    )


def init_weights(key: Array, channel_count: int) -> Weights:
    def init_layer(*shape: int) -> tuple[Array, ...]:
        zeros = jnp.zeros(shape[-1])
        return jax.nn.initializers.he_normal()(key, shape), zeros, zeros + 1, zeros

    return {
        "conv": init_layer(3, 3, channel_count, FILTER_COUNT),
        "hidden": init_layer(FILTER_COUNT * (IMAGE_SIDE - 2) ** 2, HIDDEN_SIZE),
        "out": init_layer(HIDDEN_SIZE, ACTION_COUNT)[:2],
    }


def make_train_function(channel_count: int, step_count: int) -> Callable[[Array], Any]:
    env = SyntheticEnv(IMAGE_SIDE, ACTION_COUNT)
    optimizer = optax.chain(optax.clip_by_global_norm(CLIP_NORM), optax.adam(LEARNING_RATE))

    def step_envs(weights: Weights, carry: Any, random_draws: Any) -> tuple[Any, Any]:
        queues, images = carry
        q = compute_q_values(weights, images)
        action = jnp.where(random_draws[0], random_draws[1], q.argmax(1))
        queues, reward, _ = jax.vmap(env.step)(queues, action)
        rows = (127 * (1 + queues)).astype(jnp.uint8)[:, :, None, None]
        newest_frames = jnp.broadcast_to(rows, (ENV_COUNT, IMAGE_SIDE, IMAGE_SIDE, 1))
        next_images = jnp.concatenate([images[..., 1:], newest_frames], 3)
        return (queues, next_images), (images, action, reward, q.max(1))

    def compute_lambda_return(
        next_estimates: tuple[Array, Array], transition: tuple[Array, Array]
    ) -> tuple[Any, Array]:
        target = transition[0] + GAMMA * (
            LAMBDA * next_estimates[0] + (1 - LAMBDA) * next_estimates[1]
        )
        return (target, transition[1]), target

    def compute_loss(weights: Weights, images: Array, action: Array, target: Array) -> Array:
        q = jnp.take_along_axis(compute_q_values(weights, images), action[:, None], 1)[:, 0]
        return jnp.square(q - target).mean()

    def update_weights(train_state: Any, batch: Any) -> tuple[Any, None]:
        parameter_updates, optimizer_state = optimizer.update(
            jax.grad(compute_loss)(train_state[0], *batch), train_state[1]
        )
        return (optax.apply_updates(train_state[0], parameter_updates), optimizer_state), None

    def run_iteration(carry: Any, key: Array) -> tuple[Any, None]:
        train_state, env_state = carry
        explore_key, action_key, *shuffle_keys = jax.random.split(key, 2 + EPOCH_COUNT)
        is_exploring = jax.random.uniform(explore_key, (ROLLOUT_LENGTH, ENV_COUNT)) < EPSILON
        random_draws = (
            is_exploring,
            jax.random.randint(action_key, (ROLLOUT_LENGTH, ENV_COUNT), 0, ACTION_COUNT),
        )
        env_state, rollout = jax.lax.scan(
            lambda *scan_arguments: step_envs(train_state[0], *scan_arguments),
            env_state,
            random_draws,
        )
        last_values = compute_q_values(train_state[0], env_state[1]).max(1)
        _, targets = jax.lax.scan(
            compute_lambda_return, (last_values, last_values), rollout[2:], reverse=True
        )
        permutations = jnp.stack(
            [
                jax.random.permutation(shuffle_key, ROLLOUT_LENGTH * ENV_COUNT)
                for shuffle_key in shuffle_keys
            ]
        )
        batches = [
            column.reshape(-1, *column.shape[2:])[permutations.reshape(-1, BATCH_SIZE)]
            for column in (*rollout[:2], targets)
        ]
        return (jax.lax.scan(update_weights, train_state, batches)[0], env_state), None

    def train(key: Array) -> Any:
        weights = init_weights(key, channel_count)
        queues = jax.vmap(env.reset)(jax.random.split(key, ENV_COUNT))
        env_state = queues, jnp.zeros((ENV_COUNT, IMAGE_SIDE, IMAGE_SIDE, channel_count), jnp.uint8)
        keys = jax.random.split(key, step_count // (ROLLOUT_LENGTH * ENV_COUNT))
        return jax.lax.scan(run_iteration, ((weights, optimizer.init(weights)), env_state), keys)[
            0
        ][0][0]

    return train


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, default=4)
    parser.add_argument("--steps", type=int, default=20 * ROLLOUT_LENGTH * ENV_COUNT)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    time_compiled_training(make_train_function(args.channels, args.steps), args)
