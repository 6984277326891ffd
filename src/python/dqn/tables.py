"""Converts a table with a log's columns to the inputs of a policy that was trained on that log."""

import csv
import io
import os
from typing import Any

import numpy as np

from .logs import open_as_file, stack_arrays
from .policy_abi import encode_cells, get_column_key
from .process import capture_output


class ColumnLookup:
    """A DataFrame, a Series or a dict, whose columns are found by name as in a file."""

    def __init__(self, table: Any) -> None:
        if hasattr(table, "columns") and any(table.index.names):
            table = table.reset_index()
        self.table = table
        self.keys = {get_column_key(str(key)): key for key in table.keys()}  # noqa: SIM118
        self.arrays: dict[str, Any] = {}

    def get_cells(self, name: str) -> Any:
        """NAME_3 may be an element of a column of arrays, and obs.NAME a part of an observation."""
        for key in (get_column_key(name), get_column_key(name).removeprefix("obs.")):
            if key in self.keys:
                return np.asarray(self.table[self.keys[key]])
            stem, _, index = key.rpartition("_")
            if stem in self.keys and index.isdigit():
                if stem not in self.arrays:
                    cells = np.asarray(self.table[self.keys[stem]])
                    is_batch = cells.ndim > 1 or hasattr(self.table, "columns")
                    self.arrays[stem] = stack_arrays(cells) if is_batch else cells.ravel()
                if self.arrays[stem] is not None and int(index) < self.arrays[stem].shape[-1]:
                    return self.arrays[stem][..., int(index)]
        raise ValueError(f"there is no column {name!r}")


class TableReader:
    def __init__(self, metadata: dict[str, Any], policy_handle: int) -> None:
        fields = metadata["observation"]["fields"]
        self.frame_count: int = metadata["options"]["frame_stack"]
        self.fields = fields[-(len(fields) // self.frame_count) :]
        self.schema = metadata.get("log_schema", {})
        self.actions = metadata["actions"]
        self.policy_handle = policy_handle

    def read_rows(self, table: Any) -> tuple[Any, bool]:
        """Returns the observations, [count, size], and whether the table was a batch."""
        columns, inputs = ColumnLookup(table), []
        for index, field in enumerate(self.fields):
            cells = columns.get_cells(field["name"])
            if cells.dtype.kind == "m":
                cells = cells / np.timedelta64(1, "s")
            is_checked = field.get("labels") or field["name"] in self.schema.get("unseen_codes", {})
            if is_checked or cells.dtype.kind not in "biuf":
                codes: dict[Any, int] = {}
                code_indices = [codes.setdefault(cell, len(codes)) for cell in cells.flat]
                values = encode_cells(self.policy_handle, index, list(map(format_cell, codes)))
                cells = values[code_indices].reshape(cells.shape)
            inputs.append(cells.astype(np.float32))
        return np.stack(inputs, -1).reshape(-1, len(inputs)), inputs[0].ndim > 0

    def read_masks(self, table: Any) -> Any:
        columns = ColumnLookup(table)
        masks = np.stack([columns.get_cells(name) for name in self.schema["mask_columns"]], -1)
        if not (is_flag := np.isin(masks, (0, 1))).all():
            raise ValueError(f"the mask columns must hold true or false, not {masks[~is_flag][0]}")
        return masks

    def has_episodes(self, table: Any) -> bool:
        """Whether `table` is a DataFrame in which a frame stack spans several rows."""
        if self.frame_count == 1 or not hasattr(table, "columns"):
            return False
        columns, roles = ColumnLookup(table), dict(self.schema.get("roles", []))
        present_roles = [role for role in roles if get_column_key(roles[role]) in columns.keys]
        if "episode" in present_roles:
            return len(set(columns.get_cells(roles["episode"]))) < len(table)
        order_columns = [roles[role] for role in present_roles if role in ("step", "time")]
        return any(len(set(columns.get_cells(name))) > 1 for name in order_columns)

    def score_episodes(self, policy: os.PathLike[str], table: Any, masks: Any) -> tuple[Any, Any]:
        """Returns each row's action and Q-values from `dqn act`, which orders the rows."""
        with open_as_file(table) as path:
            stdout = capture_output(["act", os.fspath(policy), path, "--trust"])
        rows = list(csv.reader(io.StringIO(stdout)))[1:]
        values = np.array([row[1 : 1 + self.actions["count"]] for row in rows], float)
        if masks is not None:
            values[~masks] = -np.inf
        # The command puts an apostrophe before a name that a spreadsheet would evaluate.
        names = list(enumerate(self.actions["names"]))
        indices = {prefix + name: index for prefix in ("'", "") for index, name in names}
        start = self.actions["start"]
        best = np.array([indices[row[0]] if indices else int(row[0]) - start for row in rows])
        is_legal = np.isfinite(values[range(len(rows)), best])
        return np.where(is_legal, best, values.argmax(1)) + start, values


def format_cell(cell: Any) -> str:
    return str(cell.total_seconds() if hasattr(cell, "total_seconds") else cell)
