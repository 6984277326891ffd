"""A network shape and batch size to time, and the command-line arguments that select them."""

from dataclasses import dataclass
from itertools import pairwise

from .peers import shared_settings


@dataclass(frozen=True)
class Workload:
    env: str
    input_count: int
    hidden_sizes: tuple[int, ...]
    action_count: int
    batch_size: int

    @property
    def layer_widths(self) -> list[int]:
        return [self.input_count, *self.hidden_sizes, self.action_count]

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.layer_widths))}, batch {self.batch_size}"

    @property
    def weight_count(self) -> int:
        return sum(fan_in * fan_out for fan_in, fan_out in pairwise(self.layer_widths))

    @property
    def flops_per_update(self) -> int:
        """Counts action selection, two forward passes, and a backward pass without input grads."""
        first_layer_weights = self.input_count * self.hidden_sizes[0]
        return 2 * (
            self.weight_count + self.batch_size * (4 * self.weight_count - first_layer_weights)
        )

    def estimate_step_count(self, seconds: float) -> int:
        """Returns the approximate number of steps that dqn runs in `seconds` on one core."""
        return max(
            20, int(seconds / (7e-6 + self.flops_per_update / 2e11 + self.weight_count * 7e-10))
        )

    def make_options(self, update_count: int) -> list[object]:
        """Selects the PyTorch tutorial's DQN, which the peers also implement."""
        size_options = [
            "--synthetic-inputs",
            self.input_count,
            "--synthetic-actions",
            self.action_count,
        ]
        return [
            *["grid", "--env", self.env, "--steps", update_count + self.batch_size - 1],
            *["--warmup", self.batch_size - 1],
            *(size_options if self.env == "synthetic" else []),
            *["--hidden", ",".join(map(str, self.hidden_sizes)), "--batch-size", self.batch_size],
            *["--epsilon-start", shared_settings.EPSILON, "--epsilon-end", shared_settings.EPSILON],
            *["--eval-every", 0, "--final-episodes", 0, "--checkpoint", "false"],
        ]

    def make_peer_arguments(self, update_count: int, repeat_count: int = 1) -> list[object]:
        return [
            *["--env", self.env, "--steps", update_count, "--repeats", repeat_count],
            *["--inputs", self.input_count, "--actions", self.action_count],
            *["--hidden", ",".join(map(str, self.hidden_sizes)), "--batch", self.batch_size],
        ]


SMALL_WORKLOAD = Workload("grid", 2, (64, 64), 4, 32)
MEDIUM_WORKLOAD = Workload("cartpole", 4, (120, 84), 2, 128)
LARGE_WORKLOAD = Workload("synthetic", 8, (256, 256), 4, 128)


TRAIN_ONLY = "--eval-every 0 --final-episodes 0 --checkpoint false --report false"


def make_nature_options(batch_size: int, update_count: int) -> list[object]:
    """Returns options for `update_count` plain DQN updates of the Nature network (6 actions)."""
    fixed_options = (
        "--env synthetic --synthetic-side 84 --synthetic-actions 6 --frame-stack 4 --envs 2 "
        "--hidden 512 --layer-norm false --n-step 1 --double false --lr 1e-4 --huber-delta 1 "
        "--epsilon-end 1 --steps 4096 --capacity 4096 --train-every 4096 "
    )
    return [
        *(fixed_options + TRAIN_ONLY).split(),
        "--batch-size",
        batch_size,
        "--gradient-steps",
        update_count,
    ]
