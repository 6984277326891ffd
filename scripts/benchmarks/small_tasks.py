"""Benchmarks on tasks with a known optimal return: Gymnasium's toy-text tasks, and the grid."""

import json
import tempfile
from functools import cache
from pathlib import Path
from statistics import mean, median
from typing import Any

from .measurement import ALL_CORES, DQN, print_header, print_row, run_command, run_training

CARD_VALUES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10]


def compute_optimal_return(gym_id: str) -> float:
    """Backward induction over the environment's transition table, up to its time limit."""
    import gymnasium

    env: Any = gymnasium.make(gym_id)
    transition_table = env.unwrapped.P
    values = dict.fromkeys(transition_table, 0.0)
    for _ in range(env.spec.max_episode_steps):
        values = {
            state: max(
                sum(
                    p * (reward + (0 if is_done else values[next_state]))
                    for p, next_state, reward, is_done in outcomes
                )
                for outcomes in actions.values()
            )
            for state, actions in transition_table.items()
        }
    return float(
        sum(p * values[state] for state, p in enumerate(env.unwrapped.initial_state_distrib))
    )


def compute_blackjack_optimum() -> float:
    """A hand is (`total`, `has_ace`), with aces counted as 1. A natural beats any other 21."""

    def compute_hand_value(total: int, has_ace: bool) -> int:
        return total + 10 if has_ace and total <= 11 else total

    @cache
    def compute_stick_value(player_value: int, total: int, has_ace: bool) -> float:
        if (dealer_value := compute_hand_value(total, has_ace)) < 17:
            return mean(
                compute_stick_value(player_value, total + card, has_ace or card == 1)
                for card in CARD_VALUES
            )
        return (
            1.0
            if dealer_value > 21
            else float((player_value > dealer_value) - (player_value < dealer_value))
        )

    @cache
    def compute_optimal_value(total: int, has_ace: bool, dealer_card: int) -> float:
        if total > 21:
            return -1.0
        hit_value = mean(
            compute_optimal_value(total + card, has_ace or card == 1, dealer_card)
            for card in CARD_VALUES
        )
        return max(
            hit_value,
            compute_stick_value(compute_hand_value(total, has_ace), dealer_card, dealer_card == 1),
        )

    return mean(
        mean(float({dealer_card, hole_card} != {1, 10}) for hole_card in CARD_VALUES)
        if {first_card, second_card} == {1, 10}
        else compute_optimal_value(
            first_card + second_card, 1 in (first_card, second_card), dealer_card
        )
        for first_card in CARD_VALUES
        for second_card in CARD_VALUES
        for dealer_card in CARD_VALUES
    )


def print_toy_text_scores(first_seed: int, seed_count: int) -> None:
    last_seed = first_seed + seed_count - 1
    title = f"The default preset over 20,000 episodes, seeds {first_seed} to {last_seed}"
    print_header(title, ["Task", "Best possible", "Median", "Worst"])
    for gym_id in ("Taxi-v4", "FrozenLake-v1", "Blackjack-v1"):
        with tempfile.TemporaryDirectory() as output_directory:
            run_training(
                ["--env", f"gym:{gym_id}", "--seed", first_seed, "--seeds", seed_count],
                output_directory=Path(output_directory),
            )
            eval_options = ["--episodes", 20000, "--eval-envs", 32, "--json"]
            returns = [
                json.loads(run_command([DQN, "eval", run_directory, *eval_options], ALL_CORES)[1])[
                    "mean_return"
                ]
                for run_directory in Path(output_directory).glob("seed-*")
            ]
        optimal_return = (
            compute_blackjack_optimum()
            if gym_id == "Blackjack-v1"
            else compute_optimal_return(gym_id)
        )
        print_row(gym_id, f"{optimal_return:.3f}", f"{median(returns):.3f}", f"{min(returns):.3f}")


def compare_tabular_with_dqn(first_seed: int, seed_count: int) -> None:
    columns = ["Grid", "Learner", "Seeds that arrive", "Steps", "Seconds"]
    print_header("Until the greedy policy is on the shortest path, as medians over seeds", columns)
    for grid_size, is_continuous in [(4, False), (16, False), (64, False), (16, True)]:
        # Action noise lengthens the optimal path by about one step.
        target_return = 1 - 0.01 * (2 * grid_size - 3) - (0.02 if is_continuous else 0.001)
        learners: dict[str, list[object]] = {
            f"Table of {bin_count}x{bin_count}": [
                "tabular",
                "--table-bins",
                bin_count,
                "--steps",
                4_000_000,
            ]
            for bin_count in (
                [grid_size, 4 * grid_size, 16 * grid_size] if is_continuous else [grid_size]
            )
        }
        learners["DQN"] = ["default"]
        for name, options in learners.items():
            options += ["--grid-size", grid_size, "--grid-continuous", str(is_continuous).lower()]
            options += [
                "--target-return",
                target_return,
                "--eval-every",
                grid_size * grid_size * 4,
                "--final-episodes",
                0,
            ]
            options += [
                "--eval-episodes",
                32 if is_continuous else 1,
                "--seed",
                first_seed,
                "--seeds",
                seed_count,
            ]
            runs = run_training(options).summary["runs"]
            solved_runs = [
                run_summary for run_summary in runs if run_summary["status"] == "reached_target"
            ]
            cells = [
                format(median(run_summary[key] for run_summary in solved_runs), format_spec)
                if solved_runs
                else ""
                for key, format_spec in (("steps", ",.0f"), ("train_seconds", ".3f"))
            ]
            grid_label = f"{grid_size}x{grid_size}" + ", continuous" * is_continuous
            print_row(grid_label, name, f"{len(solved_runs)} of {seed_count}", *cells)
