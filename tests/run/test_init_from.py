"""`--init-from`, which starts a run from the weights of another."""

import pytest
import torch
from conftest import read_summary


@pytest.mark.parametrize("head", ["scalar", "categorical", "quantile"])
def test_init_from_preserves_q_values_across_normalization(dqn, head):
    env_args = ["--env", "cartpole", "--gamma", 0.99, "--head", head, "--eval-every", 0]
    unnormalized_args = ["--normalize-returns", "false"] + ["--v-min", -20, "--v-max", 150] * (
        head == "categorical"
    )
    for source_args, target_args in [([], unnormalized_args), (unnormalized_args, [])]:
        source_run = dqn.train(*env_args, *source_args, "--steps", 5000)
        initialized_run = dqn.train(
            *env_args, *target_args, "--steps", 200, "--lr", 1e-9, "--init-from", source_run
        )
        previous, current = (
            torch.jit.load(run / "policy.pt")(torch.zeros(1, 4))
            for run in (source_run, initialized_run)
        )
        torch.testing.assert_close(current, previous, rtol=0.05, atol=0)
    other_head = "quantile" if head == "categorical" else "categorical"
    dqn.assert_rejected(
        "train",
        *env_args,
        "--head",
        other_head,
        "--init-from",
        source_run,
        expected_text=[head, other_head],
    )


def test_init_from_loads_pretrained_weights(dqn):
    source_run = dqn.train("cartpole", "--seed", 100)
    fine_tune_args = ["cartpole", "--steps", 1600, "--lr", 1e-5, "--seed", 101]
    assert read_summary(dqn.train(*fine_tune_args))["eval_return"] < 200
    assert read_summary(dqn.train(*fine_tune_args, "--init-from", source_run))["eval_return"] > 480
    dqn.assert_rejected(
        "train",
        *fine_tune_args,
        "--hidden",
        8,
        "--init-from",
        source_run,
        expected_text=["[32, 4]", "[8, 4]"],
    )
