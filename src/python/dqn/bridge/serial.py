"""A batch of single environments, stepped in series."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from .actions import ActionCodec, get_action_names, make_mask_reader
from .env_checks import check_interface, make_precision_check
from .goals import GoalHistory, make_goal_spec
from .layouts import RowLayout, make_stack_spec
from .messages import Channel, EnvRuntimeError
from .seeding import seed_global_rngs
from .worker import ENV_INDEX, Request, Worker
from .wrappers import check_normalizers, find_method, get_time_limit, list_reward_transforms


def convert_reward(reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        message = f"the environment gave the reward {reward!r}, which is not one number"
        raise EnvRuntimeError(message) from None


def make_envs(
    request: Request, make_env: Callable[..., Any], channel: Channel, cleanup: ExitStack
) -> list[Any]:
    envs: list[Any] = []
    cleanup.callback(lambda: [env.close() for env in envs])
    for _ in range(request["count"]):
        envs.append(make_env(request))
        channel.send(made=len(envs))
    modes = [mode for mode in ("ansi", "human") if mode in envs[0].metadata.get("render_modes", [])]
    if request["render"] and modes:
        envs[0].close()
        envs[0] = make_env(request, render_mode=modes[0])
    return envs


class SerialBatch:
    def __init__(self, envs: list[Any], request: Request, cleanup: ExitStack) -> None:
        self.envs = envs
        self.observations: list[Any] = [None] * len(envs)
        for env in envs:
            check_interface(env, cleanup)
            check_normalizers(env)
        env, is_masked = envs[0], request["masked"]  # which is None only in a run's first worker
        self.layout = RowLayout(env.observation_space, request)
        self.precision_check = make_precision_check(self.layout.leaves, is_masked is None)
        self.lives = [0] * len(envs) * request["lives"]
        self.codec = ActionCodec(env.action_space)
        observation_spec = self.layout.make_spec() | make_stack_spec(env)
        observation_spec |= make_goal_spec(self.layout, request, env, find_method)
        if is_masked is None:
            is_masked = make_mask_reader(env)(*env.reset(seed=0)) is not None
        self.spec: dict[str, Any] = {
            "observation": observation_spec,
            "actions": self.codec.make_spec(is_masked, get_action_names(env)),
            "time_limit": get_time_limit(env),
        }

    def attach_worker(self, worker: Worker) -> None:
        self.worker, codec = worker, self.codec
        self.next_writers = list(map(self.layout.make_writer, worker.next_rows))
        self.final_writers = list(map(self.layout.make_writer, worker.final_rows))
        self.next_mask_writers, self.final_mask_writers = (
            list(map(codec.make_mask_writer, self.envs, masks)) if masks.size else []
            for masks in (worker.next_masks, worker.final_masks)
        )
        self.action_indices = np.asarray(worker.actions).reshape(len(self.envs), -1)
        self.first_indices = worker.actions[:: self.action_indices.shape[1]]
        # For a Discrete space, a lookup is faster than decoding.
        all_indices = np.arange(0 if codec.shape else codec.option_count)
        self.action_table = list(codec.decode(all_indices[:, None])) if all_indices.size else []
        self.goal_history = None
        if spec := self.spec["observation"].get("goals"):
            accessors = find_method, list_reward_transforms
            self.goal_history = GoalHistory(spec, worker, self.envs, *accessors)

    def reset(self, first_seed: int) -> None:
        seed_global_rngs(first_seed)
        for index in range(len(self.envs)):
            self.worker.header[ENV_INDEX] = index
            self.reset_env(index, first_seed + index)

    def reset_env(self, index: int, seed: int | None = None) -> None:
        observation, info = self.envs[index].reset(seed=seed)
        self.observations[index] = observation
        self.next_writers[index](observation)
        if self.next_mask_writers:
            self.next_mask_writers[index](observation, info, True)
        if self.lives:
            self.lives[index] = info.get("lives", 0)
        if self.goal_history:
            self.goal_history.set_desired_goal(index, observation)
        self.check_precision(index, observation)

    def check_precision(self, index: int, observation: Any) -> None:
        if self.precision_check and index == 0 and not self.precision_check(observation):
            self.precision_check = None

    def step(self) -> None:
        worker, table = self.worker, self.action_table
        header, rewards, flags = worker.header, worker.rewards, worker.flags
        for index, first_index in enumerate(self.first_indices):
            flags[index] = 0
            if first_index < 0:  # idle
                continue
            header[ENV_INDEX] = index
            action = table[first_index] if table else self.codec.decode(self.action_indices[index])
            observation, reward, terminated, truncated, info = self.envs[index].step(action)
            if self.goal_history:
                self.goal_history.add_step(index, observation, info)
            rewards[index] = reward if type(reward) is float else convert_reward(reward)
            if worker.metric_names:
                worker.write_metrics(index, info)
            if terminated or truncated:
                flags[index] = worker.encode_flags(bool(terminated), bool(truncated))
                flags[index] += worker.encode_success(info.get("is_success"))
                self.final_writers[index](observation)
                if self.final_mask_writers:
                    self.final_mask_writers[index](observation, info, False)
                self.reset_env(index)
            else:
                self.observations[index] = observation
                self.next_writers[index](observation)
                if self.next_mask_writers:
                    self.next_mask_writers[index](observation, info, True)
                if self.lives:
                    previous_lives, self.lives[index] = self.lives[index], info.get("lives", 0)
                    if self.lives[index] < previous_lives:
                        flags[index] = worker.flag_bits["lost_life"]
                if self.precision_check:
                    self.check_precision(index, observation)

    def get_observations(self) -> list[Any]:
        return self.observations

    def render(self) -> Any:
        env = self.envs[0]
        # In the mode "human", an environment renders to its own window during step.
        output = {"ansi": env.render, "human": lambda: " "}.get(env.render_mode, str)()
        return output.getvalue() if isinstance(output, io.StringIO) else output
