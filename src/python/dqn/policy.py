"""A trained policy, run by the trainer's kernels."""

import ctypes
import json
import os
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .observations import Layout
from .policy_abi import get_addresses, get_last_error, load_library
from .tables import TableReader

# The recurrent states with any history, and the frame stacks. Each has a row per environment.
State = tuple[Any, Any]


def parse_action_names(names: list[str]) -> Any:
    """Returns a log's actions as numbers, rows of integers or strings; None without `names`."""
    for parse_name in (int, float, lambda name: list(map(int, name.split()))):
        with suppress(ValueError):
            return np.array([parse_name(name) for name in names]) if names else None
    return np.array(names)


class Policy:
    """Maps an environment's observation, or a batch of them, to that environment's actions."""

    def __init__(self, run: str | os.PathLike[str], trust: bool = False) -> None:
        self.path = Path(run).absolute()
        handle = load_library().dqn_policy_open(os.fsencode(self.path), trust)
        if not handle and not self.path.exists():
            raise FileNotFoundError(get_last_error())
        self._attach_handle(handle)

    def _attach_handle(self, handle: int | None) -> None:
        if not handle:
            raise get_last_error()
        self._handle, self._library = handle, load_library()
        weakref.finalize(self, self._library.dqn_policy_close, handle).atexit = False
        self.metadata: dict[str, Any] = json.loads(self._library.dqn_policy_metadata(handle))
        actions = self.metadata["actions"]
        # A Discrete action is one choice. A mask concatenates the options of all choices.
        choices = actions.get("choices", [actions])
        self._option_counts = [choice["count"] for choice in choices]
        self._option_starts = np.array([choice["start"] for choice in choices])
        self._option_offsets = np.cumsum([0, *self._option_counts[:-1]])
        self._action_shape, self._action_dtype = actions.get("shape", []), actions.get("dtype")
        self._is_tuple: bool = actions.get("tuple", False)
        self._state_size: int = self.metadata["state_size"]
        self._frame_count: int = self.metadata["options"]["frame_stack"]
        self._has_history: bool = self.metadata["options"]["history"] > 0
        self._layout = Layout(self.metadata["observation"], self._frame_count)
        is_from_log = self.metadata["options"]["env"] == "data"
        self._table_reader = TableReader(self.metadata, handle) if is_from_log else None
        self._logged_actions = parse_action_names(actions["names"]) if is_from_log else None
        observes_mask = any(path[:1] == ["'action_mask'"] for path, _ in self._layout.leaves)
        self._requires_masks: bool = actions["masked"] or observes_mask
        self._temp_file: Any = None

    def __fspath__(self) -> str:
        """Returns `path` while it holds this policy, and otherwise a temporary file that does."""
        archive = self._get_archive()
        with suppress(OSError):
            file = self.path / "policy.pt" if self.path.is_dir() else self.path
            if file.read_bytes() == archive:
                return str(self.path)
        if not self._temp_file:
            self._temp_file = tempfile.NamedTemporaryFile(suffix=".pt")  # noqa: SIM115
            Path(self._temp_file.name).write_bytes(archive)
        return str(self._temp_file.name)

    def __repr__(self) -> str:
        return f"dqn.load({str(self.path)!r})"

    def __getstate__(self) -> tuple[Path, bytes]:
        """A copy holds the weights, since the file changes when its run is resumed."""
        return self.path, self._get_archive()

    def __setstate__(self, state: tuple[Path, bytes]) -> None:
        self.path, archive = state
        open_archive = load_library().dqn_policy_open_archive
        self._attach_handle(open_archive(os.fsencode(self.path), archive, len(archive)))

    def _get_archive(self) -> bytes:
        size = ctypes.c_int64()
        address = self._library.dqn_policy_get_archive(self._handle, ctypes.byref(size))
        return ctypes.string_at(address, size.value)

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, State | None]:
        """Returns the best legal action, or one per row of a batch, and the next state.

        With recurrence, a history or a frame stack, pass the state back in. None or `episode_start`
        begins an episode. Unless `deterministic`, it is epsilon-greedy at the run's final epsilon.
        A policy that was trained with masks needs `action_masks`, unless the observation holds
        them. A history records the returned action; call `set_action` if another one is played.
        """
        rows, is_batch = self._read_rows(observation)
        if action_masks is None and self._requires_masks:
            action_masks = self._read_masks(observation)
        masks = None if action_masks is None else self._convert_masks(action_masks, len(rows))
        actions = np.empty((len(rows), *self._action_shape), np.int64)
        if state is None and self._table_reader and self._table_reader.has_episodes(observation):
            actions[...] = self._table_reader.score_episodes(self, observation, masks)[0]
        else:
            state = self._forward(rows, state, episode_start, masks, None, actions)
        if not deterministic:
            addresses = get_addresses(masks, actions)
            self._library.dqn_policy_explore(self._handle, len(rows), *addresses)
        if self._has_history and state is not None:
            self._write_actions(state[0], actions)
        if self._logged_actions is not None:
            actions = self._logged_actions[actions]
        elif self._action_dtype:
            actions = actions.astype(self._action_dtype)
        result = actions if is_batch else actions[0]
        # Gymnasium batches a Tuple space as one array per part.
        return (tuple(result.T) if self._is_tuple else result), state

    def set_action(self, state: State | None, action: Any) -> State | None:
        """Returns a copy of `state` whose history has `action` instead of the predicted action.

        `state` is a result of `predict`, and `action` has the form of that call's action. Without
        the option history, the state holds no action and is returned as it is.
        """
        if not self._has_history:
            return state
        if state is None:
            raise ValueError("state must be the state that predict returned, not None")
        hidden_states = np.array(state[0], np.float32)
        actions = np.stack(action, -1) if self._is_tuple else np.asarray(action)
        expected_shape = (len(hidden_states), *self._action_shape)
        if expected_shape not in (actions.shape, (1, *actions.shape)):
            raise ValueError(f"action must have the shape {expected_shape}, not {actions.shape}")
        indices = actions.reshape(len(hidden_states), -1) - self._option_starts
        if not np.all((indices >= 0) & (indices < self._option_counts) & (indices % 1 == 0)):
            raise ValueError(f"action {actions.tolist()} is outside the action space")
        self._write_actions(hidden_states, actions)
        return hidden_states, state[1]

    def _format_decision(self, observation: Any, action_masks: Any) -> dict[str, Any]:
        """Returns the flags of `dqn explain`. A stack or history is given whole, as a flat list."""
        is_whole = self._frame_count > 1 or self._has_history
        values = np.ravel(observation if is_whole else self._read_rows(observation)[0]).tolist()
        for index, field in enumerate(self.metadata["observation"]["fields"]):
            if "labels" in field and not is_whole:
                values[index] = field["labels"][int(values[index])]
        if action_masks is None and self._requires_masks:
            action_masks = self._read_masks(observation)
        if action_masks is None or not self.metadata["actions"]["masked"]:
            return {"observation": values}
        return {
            "observation": values,
            "mask": self._convert_masks(action_masks, 1).astype(int).ravel(),
        }

    def _write_actions(self, hidden_states: Any, actions: Any) -> None:
        """The last entries of a row hold the action; see export/history_policy.h."""
        starts = self._option_starts
        hidden_states[:, -len(starts) :] = actions.reshape(-1, len(starts)) - starts

    def q_values(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: Any = None,
        action_masks: Any = None,
    ) -> Any:
        """Returns each action's value in reward units, as [actions] or [batch, actions].

        `state` is the one that `predict` would be given. Masked actions get -inf. For an action of
        several choices, see `metadata["actions"]["numbered"]` in docs/spaces.md.
        """
        rows, is_batch = self._read_rows(observation)
        values = np.empty((len(rows), self.metadata["actions"]["count"]))
        masks = None if action_masks is None else self._convert_masks(action_masks, len(rows))
        if state is None and self._table_reader and self._table_reader.has_episodes(observation):
            return self._table_reader.score_episodes(self, observation, masks)[1]
        self._forward(rows, state, episode_start, masks, values, None)
        return values if is_batch else values[0]

    def _read_rows(self, observation: Any) -> tuple[Any, bool]:
        if isinstance(observation, list) and observation and isinstance(observation[0], Mapping):
            return np.concatenate([self._read_rows(item)[0] for item in observation]), True
        if self._table_reader and hasattr(observation, "keys"):
            return self._table_reader.read_rows(observation)
        return self._layout.read_rows(observation)

    def _read_masks(self, observation: Any) -> Any:
        """Reads the entry "action_mask" of a Dict observation, or a table's mask columns."""
        if isinstance(observation, list) and observation and isinstance(observation[0], Mapping):
            return list(map(self._read_masks, observation))
        if self._table_reader and hasattr(observation, "keys"):
            return self._table_reader.read_masks(observation)
        if isinstance(observation, Mapping) and "action_mask" in observation:
            return observation["action_mask"]
        raise ValueError(
            "this policy was trained with action masks, so its values of illegal actions are "
            'untrained; pass action_masks, such as info["action_mask"] or env.action_masks()'
        )

    def _convert_masks(self, value: Any, row_count: int) -> Any:
        counts = self._option_counts
        if self._action_shape and isinstance(value, tuple) and len(value) == len(counts):
            value = np.concatenate(value, -1) if np.ndim(value[0]) else value
        masks = np.ascontiguousarray(np.atleast_2d(value), bool)
        if self._action_shape and masks.shape[-2:] == (len(counts), counts[0]):  # a row per choice
            masks = masks.reshape(-1, len(counts) * counts[0])
        if masks.shape != (expected := (row_count, sum(counts))):
            raise ValueError(f"action_masks must have the shape {expected}, not {np.shape(value)}")
        if not (has_legal := np.logical_or.reduceat(masks, self._option_offsets, 1)).all():
            raise ValueError(f"row {has_legal.all(1).argmin()} of action_masks has no legal action")
        return masks

    def _forward(
        self, rows: Any, state: State | None, starts: Any, masks: Any, values: Any, actions: Any
    ) -> State | None:
        hidden_states = next_state = None
        if self._state_size or self._frame_count > 1:
            hidden_states, rows = next_state = self._push_frames(rows, state, starts)
        addresses = get_addresses(rows, masks, hidden_states, values, actions)
        if not self._library.dqn_policy_run(self._handle, len(rows), *addresses):
            raise get_last_error()
        return next_state

    def _push_frames(self, rows: Any, state: State | None, starts: Any) -> State:
        """Returns new arrays, so that the caller's `state` is unchanged."""
        row_count, frame_size = rows.shape
        hidden_states = np.empty((row_count, self._state_size), np.float32)
        stacks = np.empty((row_count, self._frame_count, frame_size), rows.dtype)
        is_start = np.empty(row_count, bool)
        is_start[:] = True if state is None else starts
        if state is not None:
            expected, actual = [hidden_states.shape, stacks.shape], list(map(np.shape, state))
            if actual != expected:
                raise ValueError(f"state must have the shapes {expected}, not {actual}")
            hidden_states[...], stacks[...] = state
        addresses = get_addresses(rows, is_start, stacks, hidden_states)
        frame_bytes = frame_size * rows.itemsize
        self._library.dqn_policy_push_frames(self._handle, row_count, frame_bytes, *addresses)
        return hidden_states, stacks
