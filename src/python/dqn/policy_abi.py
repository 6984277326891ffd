"""The ctypes bindings of policy_abi.cpp."""

import ctypes
import functools
import importlib
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_bool, c_char_p, c_int64, c_void_p
from typing import Any

import numpy as np

from . import native

SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "dqn_last_error": (c_char_p, []),
    "dqn_get_column_key": (c_char_p, [c_char_p]),
    "dqn_policy_open": (c_void_p, [c_char_p, c_bool]),
    "dqn_policy_open_archive": (c_void_p, [c_char_p, c_char_p, c_int64]),
    "dqn_policy_get_archive": (c_void_p, [c_void_p, c_void_p]),
    "dqn_policy_close": (None, [c_void_p]),
    "dqn_policy_metadata": (c_char_p, [c_void_p]),
    "dqn_policy_encode_cells": (c_bool, [c_void_p, c_int64, c_int64, c_void_p, c_void_p]),
    "dqn_policy_push_frames": (None, [c_void_p, c_int64, c_int64, *[c_void_p] * 4]),
    "dqn_policy_run": (c_bool, [c_void_p, c_int64, *[c_void_p] * 5]),
    "dqn_policy_explore": (None, [c_void_p, c_int64, c_void_p, c_void_p]),
}


@functools.cache
def load_library() -> ctypes.CDLL:
    # A process can hold only one LibTorch, which must be torch's if torch is ever imported.
    with suppress(ModuleNotFoundError):
        importlib.import_module("torch")
    library = ctypes.CDLL(str(native.find_file("lib/dqn/libdqn.so", "src/libdqn.so")))
    for name, signature in SIGNATURES.items():
        getattr(library, name).restype, getattr(library, name).argtypes = signature
    return library


def get_last_error() -> ValueError:
    return ValueError(load_library().dqn_last_error().decode(errors="replace"))


def get_addresses(*arrays: Any) -> list[int | None]:
    return [None if array is None else array.ctypes.data for array in arrays]


@functools.lru_cache(1 << 14)
def get_column_key(name: str) -> str:
    return str(load_library().dqn_get_column_key(name.encode(errors="replace")).decode())


def encode_cells(handle: int, column: int, cells: Sequence[str]) -> Any:
    values, texts = np.empty(len(cells)), (c_char_p * len(cells))(*map(str.encode, cells))
    if load_library().dqn_policy_encode_cells(handle, column, len(cells), texts, values.ctypes):
        return values
    raise get_last_error()
