"""Seeds the global generators, which many environments use in place of their np_random."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def seed_global_rngs(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def save_rng_states() -> Callable[[], None]:
    """Returns a function that restores the current states of the global generators."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch = sys.modules.get("torch")
    torch_state = torch and torch.default_generator.get_state()

    def restore_states() -> None:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.default_generator.set_state(torch_state)

    return restore_states


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Makes draws in the block depend on `seed` alone, even those from an unseeded generator."""
    seed_global_rngs(seed)
    module: Any = np.random.bit_generator  # whose randbits is NumPy's only source of entropy
    original_randbits, module.randbits = module.randbits, random.Random(seed).getrandbits
    try:
        yield
    finally:
        module.randbits = original_randbits
