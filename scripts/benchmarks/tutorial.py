"""Scores the tutorial's grid against exact value iteration."""

import csv
import tempfile
from pathlib import Path
from statistics import mean, median

from .measurement import get_machine_info, print_header, print_row, run_training

Cell = tuple[int, int]

TUTORIAL_VARIANTS = ["grid", "grid-hard", "grid --precision bf16"]
ACTION_OFFSETS = [(-1, 0), (1, 0), (0, -1), (0, 1)]
CELLS = [(row, column) for row in range(4) for column in range(4)][:-1]
SHORTEST_PATH_LENGTH = 6


def get_next_cell(cell: Cell, action: int) -> Cell:
    row_offset, column_offset = ACTION_OFFSETS[action]
    return min(max(cell[0] + row_offset, 0), 3), min(max(cell[1] + column_offset, 0), 3)


def compute_optimal_values() -> list[float]:
    values = dict.fromkeys(CELLS, 0.0)
    for _ in range(100):
        for cell in CELLS:
            next_cells = [get_next_cell(cell, action) for action in range(4)]
            values[cell] = max(
                -0.01 + 0.95 * values[next_cell] if next_cell in values else 1
                for next_cell in next_cells
            )
    return list(values.values())


def evaluate_grid_policy(run: Path) -> tuple[int, float]:
    """Returns the greedy path length and the maximum absolute error of the state values."""
    import torch

    policy = torch.jit.load(run / "policy.pt")
    observations = torch.tensor(CELLS) / 3
    actions = dict(zip(CELLS, policy.act(observations).tolist(), strict=True))
    cell, steps = (0, 0), 0
    while cell != (3, 3) and steps < 20:
        cell, steps = get_next_cell(cell, actions[cell]), steps + 1
    errors = policy(observations).amax(1) - torch.tensor(compute_optimal_values())
    return steps, float(errors.abs().max())


def score_grid_runs(runs: list[Path]) -> tuple[float, int, float]:
    """Returns the median final return, the count of shortest paths and the median value error."""
    final_returns = []
    for run in runs:
        rows = list(csv.DictReader((run / "episodes.csv").read_text().splitlines()))
        final_returns.append(mean(float(row["return"]) for row in rows[-50:]))
    path_lengths, errors = zip(*map(evaluate_grid_policy, runs), strict=True)
    return median(final_returns), path_lengths.count(SHORTEST_PATH_LENGTH), median(errors)


def print_scores(first_seed: int, seed_count: int) -> None:
    title = f"The tutorial's grid, seeds {first_seed} to {first_seed + seed_count - 1}"
    columns = [
        "Median return, last 50 episodes",
        "6-step greedy paths",
        "Median largest value error",
    ]
    print_header(title, ["Options", *columns])
    for variant in TUTORIAL_VARIANTS:
        if "bf16" in variant and "bf16_peak_gflops" not in get_machine_info():
            continue
        with tempfile.TemporaryDirectory() as output_directory:
            run_training(
                [*variant.split(), "--seed", first_seed, "--seeds", seed_count],
                output_directory=Path(output_directory),
            )
            runs = [path.parent for path in Path(output_directory).rglob("policy.pt")]
            median_return, path_count, error = score_grid_runs(runs)
        print_row(variant, f"{median_return:.4f}", f"{path_count} of {seed_count}", f"{error:.3f}")
