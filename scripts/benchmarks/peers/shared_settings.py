"""The hyperparameters and command-line options that all peers share."""

import argparse

CAPACITY, GAMMA, TAU, EPSILON, LEARNING_RATE, CLIP_NORM = 5_000, 0.95, 0.005, 0.1, 1e-3, 10.0


def parse_widths(text: str) -> list[int]:
    return [int(width) for width in text.split(",")]


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--env", choices=["grid", "cartpole", "synthetic"], default="grid")
    parser.add_argument("--inputs", type=int, default=8, help="for --env synthetic")
    parser.add_argument("--actions", type=int, default=4, help="for --env synthetic")
    parser.add_argument("--hidden", type=parse_widths, default=[64, 64])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs per median")
    return parser
