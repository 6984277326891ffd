"""Small tasks with an exact optimum, on which the trainer's default options are scored."""

from . import held_out_tasks, tuning_tasks
from .mdp import TASKS

__all__ = ["TASKS", "get_task_module", "held_out_tasks", "tuning_tasks"]


def get_task_module(task_name: str) -> str:
    """Returns the name of the module that defines the task, or "" for an unknown `task_name`."""
    return TASKS[task_name].outcomes.__module__ if task_name in TASKS else ""
