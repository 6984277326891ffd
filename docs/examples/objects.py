"""A task whose observation is a set of objects, and a torso that attends over them.

Run this file to write attention.pt.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SLOTS = 12


class Nearest(gymnasium.Env[Any, Any]):
    """Say in which quadrant the nearest object lies. A row is x, y, and 1 if it holds an object."""

    observation_space = spaces.Box(-1, 1, (SLOTS, 3))
    action_space = spaces.Discrete(4)

    def scatter(self) -> Any:
        objects = np.ones((SLOTS, 3), np.float32)
        objects[:, :2] = self.np_random.uniform(-1, 1, (SLOTS, 2))
        objects[self.np_random.integers(1, SLOTS + 1) :] = 0
        self.np_random.shuffle(objects)
        x, y, _ = min(objects[objects[:, 2] == 1], key=lambda row: np.hypot(row[0], row[1]))
        self.quadrant = 2 * (x > 0) + (y > 0)
        return objects

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        return self.scatter(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        reward = float(action == self.quadrant)
        return self.scatter(), reward, True, False, {}


gymnasium.register("Nearest-v0", Nearest)

if __name__ == "__main__":
    import torch
    from torch import Tensor, nn

    class Attention(nn.Module):
        """Each head weighs the objects by a learned score, so their order cannot matter."""

        def __init__(self, width: int = 32, heads: int = 4) -> None:
            super().__init__()
            self.embed = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width))
            self.score = nn.Linear(width, heads)

        def forward(self, objects: Tensor) -> Tensor:
            tokens = self.embed(objects[:, :, :2])  # [batch, slots, width]
            scores = self.score(tokens).masked_fill(objects[:, :, 2:] == 0, -1e9)
            return (scores.softmax(1).transpose(1, 2) @ tokens).flatten(1)

    torch.manual_seed(0)
    torch.jit.script(Attention()).save("attention.pt")
