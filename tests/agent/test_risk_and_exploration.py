"""Risk-sensitive policies and deep exploration, in training, exports and the report."""

import json

import dqn as package
import numpy as np
import pytest
import torch
from conftest import (
    SINGLE_LEARNER_ARGS,
    list_seed_directories,
    read_episodes,
    read_summary,
    skip_if_sanitized,
)
from support.pages import read_health_warnings


def get_first_action(file):
    return torch.jit.load(file).act(torch.zeros(1)).item()


@pytest.mark.parametrize(
    ("head", "hidden"), [("categorical", "16"), ("quantile", "16"), ("implicit", "64,64")]
)
def test_risk_averse_policy_selects_safe_path(dqn, head, hidden, open_report):
    options = ["--env", "gym:support.exploration:RiskyPathEnv", "--gamma", 0.99, "--head", head]
    options += ["--hidden", hidden, "--steps", 8000, "--seed", 100]
    runs = list_seed_directories(dqn.train(*options, "--seeds", 5))
    neutral_run, averse_run = runs[0], dqn.train(*options, "--risk", 0.25)
    assert read_summary(neutral_run)["eval_return"] == pytest.approx(6, abs=1.5)
    assert read_summary(averse_run)["eval_return"] == 3
    assert "values" not in read_health_warnings(averse_run)
    assert [get_first_action(run / "policy.pt") for run in (neutral_run, averse_run)] == [0, 1]

    assert json.loads(dqn("eval", neutral_run, "--risk", 0.25, "--json").stdout)["mean_return"] == 3
    assert (
        get_first_action(package.export(neutral_run, dqn.directory / "careful.pt", risk=0.25)) == 1
    )
    # A single short run estimates the tail value with high variance, so average over seeds.
    files = [package.export(run, dqn.directory / f"{run.name}.pt", risk=0.25) for run in runs]
    values = np.array([package.load(file).q_values(0) for file in files])
    assert values.mean(0) == pytest.approx([-6, 3], abs=2.5), values

    dqn("report", neutral_run)
    page = open_report(neutral_run / "report.html")
    read_heights_js = "row => [...row.children].map(bar => parseFloat(bar.style.height))"
    risky_histogram, safe_histogram = (
        np.array(row.evaluate(read_heights_js))
        for row in page.locator("#playback .histogram").all()
    )
    assert risky_histogram[:8].sum() / risky_histogram.sum() == pytest.approx(0.2, abs=0.1)
    assert risky_histogram[-6:].sum() / risky_histogram.sum() == pytest.approx(0.8, abs=0.12)
    assert safe_histogram[10:20].sum() / safe_histogram.sum() > 0.8
    assert "distribution of returns" in page.inner_text(".actions")


def test_incompatible_options_are_rejected(dqn):
    dqn.assert_rejected("train", "--risk", 0.5, expected_text=["risk", "head scalar"])
    dqn.assert_rejected(
        "eval", dqn.train("--steps", 100), "--risk", 0.5, expected_text="head scalar"
    )
    dqn.assert_rejected(
        "train", "pqn", "--replay", "prioritized", expected_text=["pqn", "prioritized"]
    )
    dqn.assert_rejected("train", "pqn", "--head", "quantile", expected_text=["pqn", "quantile"])
    dqn.assert_rejected(
        "train", "pqn", "--train-every", 40, expected_text=["batch_size", "rollout"]
    )
    dqn.assert_rejected("train", "--head", "implicit", "--hidden", "", expected_text="hidden layer")


@skip_if_sanitized
def test_ensemble_solves_deep_sea_at_large_reward_scale(dqn):
    options = ["--env", "gym:support.exploration:DeepSeaEnv", "--episodes", 2500, "--seed", 100]
    options += SINGLE_LEARNER_ARGS
    assert max(float(row["return"]) for row in read_episodes(dqn.train(*options))) <= 0
    run = dqn.train("explore", *options, "--env-kwargs", "reward_scale=1e6")
    assert read_summary(run)["eval_return"] == pytest.approx(0.99e6)
