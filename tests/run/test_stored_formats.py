"""Runs and config files of earlier format versions still open, score the same and resume."""

import json
import shutil
import tomllib

import numpy as np
import pytest
import torch
from conftest import ROOT, read_episodes, read_summary
from safetensors.numpy import load_file


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_stored_run_of_each_format_scores_the_same_and_resumes(dqn, version):
    run = shutil.copytree(ROOT / f"tests/data/format-{version}", dqn.directory / "old")
    previous, expected = read_episodes(run), json.loads((run / "expected-eval.json").read_text())
    returns = json.loads(dqn("eval", run, "--episodes", 20, "--json").stdout)["returns"]
    # Rounding differs between instruction sets, which can change the argmax of near ties.
    assert np.equal(returns, expected["returns"]).sum() >= 18
    observations = torch.linspace(-0.1, 0.1, 20).view(5, 4)
    dqn("export", run, "--out", "new.pt")
    torch.testing.assert_close(
        *(
            torch.jit.load(file)(observations)
            for file in (run / "policy.pt", dqn.directory / "new.pt")
        )
    )
    dqn.resume_from_latest(run, "--steps", 3000)
    assert read_episodes(run)[: len(previous)] == previous and read_summary(run)["steps"] == 3000


def test_format_1_run_resumes_with_its_options(dqn):
    run = shutil.copytree(ROOT / "tests/data/format-1", dqn.directory / "old")
    previous, weights = read_episodes(run), load_file(run / "checkpoint.safetensors")
    dqn("eval", run, "--episodes", 1)
    dqn.resume_from_latest(run)
    assert torch.jit.load(run / "policy.pt").torso_0_linear_weight.numpy().tobytes() in [
        weights[f"{network}.torso.0.linear.weight"].tobytes() for network in ("best", "online")
    ]
    dqn("resume", run, "--steps", 3000)
    assert read_episodes(run)[: len(previous)] == previous
    assert read_summary(run)["steps"] == 3000
    stored_config = tomllib.loads((ROOT / "tests/data/format-1/config.toml").read_text())
    migrated_options = {
        "version": 6,
        "torso": "unstrided",
        "normalize_returns": False,
        "weight_average": 0,
    }
    for directory in (run, dqn.train(ROOT / "tests/data/format-1/config.toml", "--steps", 3000)):
        config = tomllib.loads((directory / "config.toml").read_text())
        assert (stored_config | migrated_options | {"steps": 3000}).items() <= config.items()


def test_old_config_versions_keep_their_conv_torso(dqn):
    for version, weight_shape in [(1, (16, 1, 3, 3)), (3, (16, 1, 3, 3)), (4, (48, 1, 4, 4))]:
        config = dqn.directory / "config.toml"
        config.write_text(f'version = {version}\nenv = "synthetic"\nsynthetic_side = 20\n')
        run = dqn.train(config, "--steps", 1, "--eval-every", 0, "--final-episodes", 0)
        assert (
            load_file(run / "checkpoint.safetensors")["online.conv.0.weight"].shape == weight_shape
        )
