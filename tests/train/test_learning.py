"""Learning quality, measured from the saved files. The seeds were not used for tuning."""

import json
import random

import pytest
from benchmarks.tutorial import TUTORIAL_VARIANTS, evaluate_grid_policy, score_grid_runs
from conftest import list_seed_directories, read_summary, skip_if_sanitized


@skip_if_sanitized
@pytest.mark.parametrize("options", TUTORIAL_VARIANTS)
def test_grid_matches_tutorial_scores(dqn, options):
    """`scripts/bench tutorial` prints the figures."""
    if "bf16" in options and "bf16_peak_gflops" not in json.loads(dqn("machine").stdout):
        pytest.skip("this CPU has no bf16 products")
    runs = list_seed_directories(dqn.train(*options.split(), "--seed", 100, "--seeds", 20))
    median_return, shortest_path_count, median_error = score_grid_runs(runs)
    assert median_return >= 0.940
    assert shortest_path_count >= 18
    assert median_error <= 0.03


FEATURE_FLAGS = [
    "--double true",
    "--dueling true",
    "--n-step 3",
    "--replay prioritized",
    "--noisy true",
    "--layer-norm true",
    "--munchausen true",
    "--normalize true",
    "--envs 4",
]
HEADS = ["--head scalar", "--head categorical", "--head quantile --atoms 16"]
OTHER_VARIANTS = [
    "--head implicit --atoms 8",
    "--kernels stock",
    "--optimizer rmsprop",
    "--optimizer sgd --lr 0.05",
]


def sample_variants(count):
    rng = random.Random(1)
    for _ in range(count):
        yield " ".join(
            [rng.choice(HEADS), *rng.sample(FEATURE_FLAGS, rng.randint(2, len(FEATURE_FLAGS)))]
        )


@pytest.mark.parametrize("variant", [*FEATURE_FLAGS, *HEADS, *OTHER_VARIANTS, *sample_variants(8)])
def test_each_variant_learns_shortest_path(dqn, variant):
    assert evaluate_grid_policy(dqn.train("grid", "--seed", 100, *variant.split()))[0] == 6


def test_tabular_agent_learns_shortest_path(dqn):
    assert evaluate_grid_policy(dqn.train("tabular", "--seed", 100))[0] == 6


@skip_if_sanitized
@pytest.mark.parametrize(
    ("options", "min_return"),
    [
        ("cartpole", 495),
        ("rainbow", 495),
        ("pqn --env cartpole", 475),
        ("default --env cartpole", 475),
    ],
)
def test_presets_solve_cartpole(dqn, options, min_return):
    """`scripts/bench scores [--preset NAME]` measures the other control tasks."""
    early_stop_args = ["--target-return", 500, "--eval-episodes", 128]
    run = dqn.train(*options.split(), *early_stop_args, "--seed", 100, "--seeds", 4)
    assert read_summary(run)["eval_return"] >= min_return
