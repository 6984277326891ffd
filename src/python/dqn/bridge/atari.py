"""Atari games on ale-py's vector environment, which preprocesses in C++."""

from typing import Any

import gymnasium
import numpy as np

from .actions import ActionCodec
from .env_factory import get_atari_id, parse_kwargs
from .messages import InputError
from .worker import Request, Worker

ASCII_RAMP = " .:-=+*#%@"
MIN_ALE_VERSION = (0, 12)
FIRE_STEPS = 2  # sticky actions drop a whole step's action with probability 1/256


class AtariBatch:
    """The standard preprocessing, but with unclipped rewards and one episode per whole game."""

    def __init__(self, defaults: dict[str, Any], env_count: int, kwargs: dict[str, Any]) -> None:
        from ale_py import ALEInterface, LoggerMode, __version__

        if tuple(map(int, __version__.split(".")[:2])) < MIN_ALE_VERSION:
            minimum = ".".join(map(str, MIN_ALE_VERSION))
            raise InputError(f"Atari needs ale-py {minimum} or later, and this is {__version__}")
        from ale_py.vector_env import AtariVectorEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)
        inherited_keys = ("game", "repeat_action_probability", "full_action_space")
        settings = {name: defaults[name] for name in inherited_keys if name in defaults} | kwargs
        # There is already one worker per core. The other settings would reorder the games, or
        # redefine episodes, rewards or actions.
        reserved = {"num_threads": 1, "batch_size": 0, "autoreset_mode": "SameStep"}
        disabled_keys = ("reward_clipping", "episodic_life", "life_loss_info", "continuous")
        reserved |= {"num_envs": env_count} | dict.fromkeys(disabled_keys, False)
        for name in settings.keys() & reserved.keys():
            raise InputError(f"env_kwargs: {name} is reserved; see reward_clip and lives_terminate")
        self.envs = AtariVectorEnv(**settings, **reserved)
        shape = self.envs.single_observation_space.shape
        names = [action.name for action in self.envs.ale.get_action_set()]
        # Some games wait for FIRE before each life, and a greedy policy might never press it.
        uses_fire = "FIRE" in names and settings.get("use_fire_reset", True)
        self.fire_action = names.index("FIRE") if uses_fire else 0
        self.fire_steps = FIRE_STEPS if uses_fire else 0
        self.codec = ActionCodec(self.envs.single_action_space)
        max_frames = settings.get("max_num_frames_per_episode", 108_000)
        stack_spec = {"frames": shape[0], "zero_padded": True}
        self.spec = {
            "observation": {"shape": shape, "dtype": "uint8", "fields": [], **stack_spec},
            "actions": {"count": len(names), "start": 0, "masked": False, "names": names},
            "time_limit": -(-max_frames // settings.get("frameskip", 4)),
        }

    def attach_worker(self, worker: Worker) -> None:
        self.worker, shape = worker, self.envs.observation_space.shape
        self.next_frames = worker.next_rows.reshape(shape)
        self.final_frames = worker.final_rows.reshape(shape)
        self.actions, self.rewards, self.flags = worker.get_arrays()

    def reset(self, first_seed: int) -> None:
        self.next_frames[...], info = self.envs.reset(seed=first_seed)
        self.lives = info["lives"]
        self.fire_countdown = np.full(len(self.lives), self.fire_steps)

    def step(self) -> None:
        """An idle game is stepped with action 0, and the trainer ignores its results."""
        actions = np.where(self.fire_countdown > 0, self.fire_action, np.maximum(self.actions, 0))
        result = self.envs.step(actions)
        self.next_frames[...], self.rewards[...], terminated, truncated, info = result
        done = terminated | truncated
        if done.any():
            self.final_frames[done] = info["final_obs"][done]
        lost_life = (info["lives"] < self.lives) & ~done
        self.lives = info["lives"]
        for index in range(len(done) if self.worker.metric_names else 0):
            self.worker.write_metrics(index, {key: value[index] for key, value in info.items()})
        self.fire_countdown = np.where(done | lost_life, self.fire_steps, self.fire_countdown - 1)
        self.flags[...] = self.worker.encode_flags(terminated, truncated, lost_life)

    def get_observations(self) -> list[Any]:
        return list(self.next_frames.copy())

    def render(self) -> str:
        frame = np.atleast_3d(self.next_frames[0, -1]).max(2)
        rows = frame[: len(frame) // 2 * 2].reshape(len(frame) // 2, 2, -1).max(1)
        levels = rows.astype(int) * len(ASCII_RAMP) // 256
        return "".join("".join(ASCII_RAMP[level] for level in row) + "\n" for row in levels)

    def close(self) -> None:
        self.envs.close()


def make_atari_batch(request: Request) -> AtariBatch | None:
    """Returns None for another task, or if the user preprocesses the game in another way."""
    env_id, kwargs = get_atari_id(request["id"]), parse_kwargs(request["kwargs"])
    # As in gymnasium.make, an ID without a version means the latest version.
    registry = gymnasium.registry.values()
    matches = [spec for spec in registry if env_id in (spec.id, spec.id.rpartition("-v")[0])]
    spec = max(matches, key=lambda spec: spec.version or 0, default=None)
    has_custom_preprocessing = request["wrappers"] or "obs_type" in kwargs
    if not spec or spec.entry_point != "ale_py.env:AtariEnv" or has_custom_preprocessing:
        return None
    try:
        return AtariBatch(spec.kwargs, request["count"], kwargs)
    except (TypeError, gymnasium.error.Error) as error:
        raise InputError(f"env_kwargs: {error}") from None
