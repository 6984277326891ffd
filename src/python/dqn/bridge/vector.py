"""A batch that steps a Gymnasium vector environment, in any autoreset mode."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from . import vector_checks
from .actions import MISSING_MASK_ERROR, ActionCodec, has_mask_part
from .goals import GOAL_KEYS, GoalHistory, make_goal_spec
from .layouts import RowLayout
from .messages import EnvRuntimeError
from .seeding import seed_global_rngs
from .sub_environments import SubEnvironments
from .worker import Request, Worker
from .wrappers import check_normalizers, get_time_limit


def select_env_info(info: dict[str, Any], index: int) -> dict[str, Any]:
    """Returns the info of environment `index`. info["_key"] marks those that have info["key"]."""
    return {
        key: select_env_info(value, index) if isinstance(value, dict) else value[index]
        for key, value in info.items()
        if f"_{key}" in info and info[f"_{key}"][index]
    }


class VectorBatch:
    """Always steps every environment, including those that the trainer leaves idle or unused."""

    def __init__(self, envs: Any, request: Request, cleanup: ExitStack) -> None:
        vector_checks.check_vector_interface(envs)
        self.envs, self.env_count = envs, request["count"]
        self.sub_envs = SubEnvironments(envs, cleanup)
        for env in (envs, *self.sub_envs.local_envs):
            check_normalizers(env)
        self.mode = vector_checks.get_declared_mode(envs) or AutoresetMode.NEXT_STEP
        if self.mode == AutoresetMode.SAME_STEP:
            self.sub_envs.protect_final_observations()
        self.codec = ActionCodec(envs.single_action_space)
        self.observes_mask = has_mask_part(envs.single_observation_space)
        self.has_mask_method = self.sub_envs.has_method("action_masks")
        self.layout = RowLayout(envs.single_observation_space, request)
        observation_spec, self.is_masked = self.layout.make_spec(), request["masked"]
        observation_spec |= make_goal_spec(self.layout, request, 0, self.sub_envs.find_method)
        if self.is_masked is None:  # only when a run first opens the environment
            result = vector_checks.check_result(envs, "reset", envs.reset(seed=0))
            self.is_masked = self.read_masks(*result) is not None
            vector_checks.AutoresetProbe(envs, self.layout, self.read_legal_actions).verify()
        self.spec: dict[str, Any] = {
            "observation": observation_spec,
            "actions": self.codec.make_spec(self.is_masked, []),
            "time_limit": get_time_limit(envs),
        }
        self.rows = np.zeros((envs.num_envs, self.layout.row_bytes), np.uint8)
        self.masks = np.ones((envs.num_envs, self.codec.option_count), bool)
        self.write_rows = self.layout.make_writer(self.rows)
        self.pending_reset = np.zeros(envs.num_envs, bool)  # which the next step only resets

    def attach_worker(self, worker: Worker) -> None:
        self.worker = worker
        actions, self.rewards, self.flags = worker.get_arrays()
        self.actions = actions.reshape(self.env_count, -1)
        self.idle_actions = np.tile(self.codec.offsets, (self.envs.num_envs, 1))
        self.final_writers = list(map(self.layout.make_writer, worker.final_rows))
        self.goal_history = None
        if spec := self.spec["observation"].get("goals"):
            accessors = self.sub_envs.find_method, self.sub_envs.list_reward_transforms
            self.goal_history = GoalHistory(spec, worker, range(self.env_count), *accessors)

    def read_masks(self, observations: Any, info: dict[str, Any]) -> Any:
        masks = observations["action_mask"] if self.observes_mask else info.get("action_mask")
        if masks is None and self.has_mask_method:
            return self.envs.unwrapped.call("action_masks")
        return masks

    def read_legal_actions(self, observations: Any, info: dict[str, Any]) -> Any:
        """Returns [num_envs, options], or True if there are no masks."""
        if (masks := self.read_masks(observations, info)) is None:
            return True
        all_legal = np.ones(self.codec.option_count, bool)
        return np.array([all_legal if m is None else self.codec.flatten_mask(m) for m in masks])

    def store_observations(self, observations: Any, info: dict[str, Any], needs_mask: Any) -> None:
        self.write_rows(observations)
        self.observations = observations
        if not self.is_masked or not needs_mask.any():
            return
        masks = self.read_masks(observations, info)
        if masks is None or not info.get("_action_mask", needs_mask)[needs_mask].all():
            raise EnvRuntimeError(MISSING_MASK_ERROR)
        for index in np.flatnonzero(needs_mask):
            self.masks[index] = self.codec.flatten_mask(masks[index])

    def publish_observations(self) -> None:
        if self.goal_history:
            for index, goal in enumerate(self.observations["desired_goal"][: self.env_count]):
                self.goal_history.set_desired_goal(index, {"desired_goal": goal})
        self.worker.next_rows[...] = self.rows[: self.env_count]
        if self.is_masked:
            self.worker.next_masks[...] = self.masks[: self.env_count]

    def reset(self, first_seed: int) -> None:
        seed_global_rngs(first_seed)
        self.pending_reset[:] = False
        observations, info = self.envs.reset(seed=first_seed)
        self.store_observations(observations, info, needs_mask=~self.pending_reset)
        self.publish_observations()

    def step(self) -> None:
        worker, env_count, codec = self.worker, self.env_count, self.codec
        actions = codec.select_first_legal(self.masks) if self.is_masked else self.idle_actions
        np.copyto(actions[:env_count], self.actions, where=self.actions[:, :1] >= 0)
        observations, rewards, terminated, truncated, info = self.envs.step(codec.decode(actions))
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        self.rewards[...], self.flags[...] = rewards[:env_count], 0
        done = terminated | truncated
        if is_any_done := done.any():
            self.flags[...] = worker.encode_flags(terminated, truncated)[:env_count]
            vector_checks.check_reset_step(self.envs, done[self.pending_reset])
            vector_checks.check_episode_end(self.envs, self.mode, info)
        if self.goal_history:
            self.record_goals(self.goal_history, observations, info)
        for index in range(env_count if worker.metric_names else 0):
            env_info = select_env_info(info, index)
            worker.write_metrics(index, env_info.get("final_info", env_info))
        if self.pending_reset.any():
            is_skipped = self.pending_reset[:env_count]
            self.flags[is_skipped] = worker.flag_bits["truncated"] + worker.flag_bits["skipped"]
            self.rewards[is_skipped] = 0
            worker.final_rows[is_skipped] = worker.next_rows[is_skipped]
            self.pending_reset[:] = False
        is_same_step = self.mode == AutoresetMode.SAME_STEP
        self.store_observations(observations, info, needs_mask=~done | is_same_step)
        if is_any_done:
            if is_same_step:
                self.write_episode_ends(done, info.get("final_info", {}), info["final_obs"])
            else:
                self.write_episode_ends(done, info)
                self.masks[done] = True
            if self.mode == AutoresetMode.NEXT_STEP:
                self.pending_reset = done
            elif self.mode == AutoresetMode.DISABLED:
                observations, info = self.envs.reset(options={"reset_mask": done})
                self.store_observations(observations, info, needs_mask=done)
        self.publish_observations()

    def record_goals(self, history: GoalHistory, observations: Any, info: dict[str, Any]) -> None:
        for index in map(int, np.flatnonzero(~self.pending_reset[: self.env_count])):
            env_info = select_env_info(info, index)
            goals = env_info.get("final_obs") or {k: observations[k][index] for k in GOAL_KEYS}
            history.add_step(index, goals, env_info.get("final_info", env_info))

    def write_episode_ends(self, done: Any, info: dict[str, Any], final_obs: Any = None) -> None:
        """Without `final_obs`, the current observations are the final ones."""

        def get_info(key: str, index: int) -> Any:
            return info[key][index] if key in info and info.get(f"_{key}", done)[index] else None

        for index in map(int, np.flatnonzero(done[: self.env_count])):
            if final_obs is None:
                self.worker.final_rows[index] = self.rows[index]
            else:
                self.final_writers[index](final_obs[index])
            self.flags[index] += self.worker.encode_success(get_info("is_success", index))
            if self.is_masked:
                mask = self.get_final_mask(index, final_obs, get_info("action_mask", index))
                flat_mask = True if mask is None else self.codec.flatten_mask(mask)
                self.worker.final_masks[index] = flat_mask

    def get_final_mask(self, index: int, final_obs: Any, info_mask: Any) -> Any:
        if final_obs is not None:
            return final_obs[index]["action_mask"] if self.observes_mask else info_mask
        masks = self.read_masks(self.observations, {})
        uses_info = masks is None or (info_mask is not None and not self.observes_mask)
        return info_mask if uses_info else masks[index]

    def get_observations(self) -> list[Any]:
        return list(iterate(self.envs.observation_space, self.observations))[: self.env_count]

    def render(self) -> str:
        return ""
