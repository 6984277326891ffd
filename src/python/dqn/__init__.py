"""A fast Deep Q-Network trainer. All learning is done by the C++ program that this package starts.

run = dqn.train(env, steps=50_000)
action, state = run.policy.predict(observation)
"""

from typing import TYPE_CHECKING, Any

from .commands import compare, evaluate, explain, export, load, resume, train, tune
from .monitor import Episode, Evaluation
from .options import Options
from .run import Run

if TYPE_CHECKING:
    from .policy import Policy

__all__ = [
    "Episode",
    "Evaluation",
    "Options",
    "Policy",
    "Run",
    "compare",
    "evaluate",
    "explain",
    "export",
    "load",
    "resume",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Imports Policy lazily, since NumPy would dominate the time of `import dqn`."""
    if name != "Policy":
        raise AttributeError(f"module 'dqn' has no attribute {name!r}")
    from .policy import Policy

    return Policy
