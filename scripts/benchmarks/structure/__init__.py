"""Tasks that need different discounts, losses or inputs, scored from a naive to a strong rule."""

from . import held_out_tasks, tuning_tasks
from .task import TASKS

__all__ = ["TASKS", "held_out_tasks", "tuning_tasks"]
