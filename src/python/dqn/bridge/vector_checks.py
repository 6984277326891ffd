"""Verifies a vector environment's interface, and its autoreset mode against its behaviour."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from .actions import ActionCodec
from .layouts import RowLayout
from .messages import InputError
from .seeding import seed_global_rngs

MAX_PROBE_STEPS = 1000  # vector steps to wait for the first episode to end
REQUIRED_ATTRIBUTES = ("num_envs", "single_observation_space", "single_action_space")
MODE_HINT = (
    'Set metadata["autoreset_mode"] to the gymnasium.vector.AutoresetMode that it implements: '
    'NEXT_STEP, SAME_STEP with info["final_obs"], or DISABLED with the reset option "reset_mask"'
)


def check_vector_interface(envs: Any) -> None:
    for name in REQUIRED_ATTRIBUTES:
        if getattr(envs, name, None) is None:
            raise InputError(
                f"{type(envs).__name__} has no {name}, so it does not implement the VectorEnv "
                "interface of Gymnasium 1.1; pass a function that makes one gymnasium.Env"
            )


def check_result(envs: Any, method: str, result: Any) -> Any:
    """Returns `result` of `method`, which is "reset" or "step", if it is well formed."""
    names = ["observations", *["rewards", "terminations", "truncations"] * (method == "step")]
    source = f"{type(envs).__name__}.{method}"
    if not isinstance(result, tuple | list) or len(result) != len(names) + 1:
        raise InputError(f"{source} must return ({', '.join(names)}, infos)")
    if not isinstance(result[-1], dict):
        raise InputError(
            f"{source} returned infos as a {type(result[-1]).__name__}, and a VectorEnv must "
            "return one dict of arrays; remove DictInfoToList if it is among the wrappers"
        )
    for name, array in zip(names[1:], result[1:-1], strict=True):
        if np.shape(array) != (envs.num_envs,):
            raise InputError(
                f"{source} returned {name} of shape {np.shape(array)}, expected ({envs.num_envs},)"
            )
    return result


def get_declared_mode(envs: Any) -> AutoresetMode | None:
    # The metadata may be shared with other instances, so the attribute comes first.
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    try:
        return None if mode is None else AutoresetMode(mode)
    except ValueError:
        raise InputError(f"its autoreset mode {mode!r} is unknown. {MODE_HINT}") from None


def reject_mode(envs: Any, behaviour: str) -> NoReturn:
    mode = get_declared_mode(envs)
    name = f"the autoreset mode {mode.name}" if mode else "no autoreset mode, hence NEXT_STEP"
    raise InputError(f"{type(envs).__name__} declares {name}, but {behaviour}. {MODE_HINT}")


def check_episode_end(envs: Any, mode: AutoresetMode, info: dict[str, Any]) -> None:
    """`info` is that of a step in which an episode ended."""
    if mode == AutoresetMode.SAME_STEP and "final_obs" not in info:
        reject_mode(envs, 'it ended an episode without info["final_obs"]')
    if mode != AutoresetMode.SAME_STEP and info.keys() & {"final_obs", "final_observation"}:
        reject_mode(envs, "its infos hold final observations, as under SAME_STEP")


def check_reset_step(envs: Any, done_after_reset: Any) -> None:
    """`done_after_reset` has a flag for each environment that NEXT_STEP should have just reset."""
    if done_after_reset.any():
        reject_mode(envs, "the step after the end of an episode ended one too, and did not reset")


class ProbeStep(NamedTuple):
    rows: Any  # the observations, [num_envs, row_bytes]
    rewards: Any
    done: Any

    def equals(self, other: "ProbeStep", selection: Any = ...) -> bool:
        pairs = [(self.rows, other.rows), (self.rewards, other.rewards)]
        return all(np.array_equal(lhs[selection], rhs[selection]) for lhs, rhs in pairs)


class AutoresetProbe:
    """Plays seeded random actions through the first end of an episode."""

    def __init__(self, envs: Any, layout: RowLayout, read_masks: Callable[[Any, Any], Any]) -> None:
        """`read_masks` maps observations and infos to [num_envs, options] legal actions."""
        self.envs, self.layout, self.read_masks = envs, layout, read_masks
        self.codec = ActionCodec(envs.single_action_space)
        self.declared_mode = get_declared_mode(envs)
        self.mode = self.declared_mode or AutoresetMode.NEXT_STEP

    def verify(self) -> None:
        # Gymnasium's own classes implement the mode that they were constructed with.
        if type(self.envs.unwrapped) in (SyncVectorEnv, AsyncVectorEnv):
            return
        self.reset()
        step_count, final_step = 1, self.step()
        while not final_step.done.any() and step_count < MAX_PROBE_STEPS:
            step_count, final_step = step_count + 1, self.step()
        if not final_step.done.any():
            self.require_declaration(f"no episode ended in {step_count} steps to confirm that")
            return
        check_episode_end(self.envs, self.mode, self.info)
        if self.mode == AutoresetMode.NEXT_STEP:
            self.verify_next_step(step_count, final_step)
        elif self.mode == AutoresetMode.DISABLED:
            self.verify_partial_reset(final_step)

    def verify_next_step(self, step_count: int, final_step: ProbeStep) -> None:
        """The step after `final_step` must reset the done environments and ignore their actions."""
        next_step = self.step()
        check_reset_step(self.envs, next_step.done[final_step.done])
        # A reward wrapper may shift the zero reward of a reset.
        if self.envs is self.envs.unwrapped and next_step.rewards[final_step.done].any():
            reject_mode(self.envs, "the step after the end of an episode gave a reward")
        self.reset()
        if not [self.step() for _ in range(step_count)][-1].equals(final_step):
            self.require_declaration("its episodes do not repeat from a seed to confirm that")
        elif not self.step(use_other_actions=True).equals(next_step, final_step.done):
            reject_mode(self.envs, "the step after the end of an episode depends on its action")
        elif not self.declared_mode and not self.first_action_has_effect():
            self.require_declaration("a reset cannot be told from an episode's first step")

    def verify_partial_reset(self, final_step: ProbeStep) -> None:
        reset_mask = np.arange(self.envs.num_envs) == final_step.done.argmax()
        rows = self.encode_rows(self.envs.reset(options={"reset_mask": reset_mask})[0])
        if not np.array_equal(rows[~reset_mask], final_step.rows[~reset_mask]):
            reject_mode(self.envs, 'reset changed observations outside options["reset_mask"]')

    def first_action_has_effect(self) -> bool:
        self.reset()
        first_step = self.step()
        self.reset()
        return not self.step(use_other_actions=True).equals(first_step)

    def require_declaration(self, reason: str) -> None:
        if not self.declared_mode:
            reject_mode(self.envs, reason)

    def reset(self) -> None:
        seed_global_rngs(0)
        self.rng = np.random.default_rng(0)
        self.observations, self.info = self.envs.reset(seed=0)

    def step(self, use_other_actions: bool = False) -> ProbeStep:
        """With `use_other_actions`, each choice with two legal options takes another one."""
        scores = self.rng.random((self.envs.num_envs, self.codec.option_count))
        masks = self.read_masks(self.observations, self.info)
        indices = self.codec.select_best(-scores if use_other_actions else scores, masks)
        result = check_result(self.envs, "step", self.envs.step(self.codec.decode(indices)))
        self.observations, rewards, terminated, truncated, self.info = result
        done = np.logical_or(terminated, truncated)
        return ProbeStep(self.encode_rows(self.observations), np.array(rewards), done)

    def encode_rows(self, observations: Any) -> Any:
        rows = np.zeros((self.envs.num_envs, self.layout.row_bytes), np.uint8)
        self.layout.make_writer(rows)(observations)
        return rows
