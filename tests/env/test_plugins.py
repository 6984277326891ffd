import shutil

import pytest
import torch
from conftest import SINGLE_LEARNER_ARGS, read_episodes, read_summary
from dqn import load


def test_corridor_example_learns_and_resumes_from_other_directory(dqn, plugin_directory):
    shutil.copy(plugin_directory / "libcorridor.so", dqn.directory)
    options = ["--env", "./libcorridor.so", "--envs", 3, "--horizon-steps", 21000]
    options += SINGLE_LEARNER_ARGS
    uninterrupted = dqn.train(*options, "--steps", 21000)
    # From a random start: 3.5 steps to the key on average, 1 to take it, 7 to the door.
    assert read_summary(uninterrupted)["eval_return"] == pytest.approx(1 - 0.115, abs=0.01)
    resumed = dqn.train(*options, "--steps", 999)
    dqn.directory = plugin_directory
    assert "truncated" not in dqn("resume", resumed, "--steps", 21000).stderr
    assert read_episodes(resumed) == read_episodes(uninterrupted)


def test_lights_example_with_composite_spaces_is_learned(dqn, plugin_directory):
    run = dqn.train(
        "--env", plugin_directory / "liblights.so", "--steps", 20000, *SINGLE_LEARNER_ARGS
    )
    assert read_summary(run)["eval_return"] > 0.97
    policy = torch.jit.load(run / "policy.pt")
    observation = {
        "camera": torch.zeros(1, 8, 8, dtype=torch.uint8),
        "level": torch.tensor([[2.0]]),
    }
    observation["camera"][0, 5] = 255
    assert (
        policy.act(observation).tolist() == load(run).predict(observation)[0].tolist() == [[5, 2]]
    )


@pytest.mark.parametrize("name", ["in_c", "version_1", "version_2"])
def test_c_plugin_without_save_truncates_episodes_on_resume(dqn, plugin_directory, name):
    run = dqn.train("--env", plugin_directory / f"lib{name}.so", "--steps", 3001, "--gamma", 0.5)
    assert read_summary(run)["eval_return"] == 15
    assert "count as truncated" in dqn("resume", run, "--steps", 3007).stderr
    assert [row["length"] for row in read_episodes(run)[-4:]] == ["3", "1", "3", "3"]


@pytest.mark.parametrize(
    ("name", "settings", "expected_text"),
    [
        ("faulty", "construct", "no licence"),
        ("faulty", "shape", "shape [0]"),
        ("faulty", "short", "index 2 of its shape [3] unwritten"),
        ("faulty", "long", "longer than its shape [3]"),
        ("faulty", "nan", "reward of nan"),
        ("faulty", "mask", "no legal action"),
        ("corridor", "size=3", "constructor"),
        ("newer", "", "version 4"),
        ("empty", "", "DQN_EXPORT"),
        ("missing", "", "libmissing.so"),
    ],
)
def test_faulty_plugin_is_rejected(dqn, plugin_directory, name, settings, expected_text):
    dqn.assert_rejected(
        "train",
        "--env",
        plugin_directory / f"lib{name}.so",
        "--env-kwargs",
        settings,
        expected_text=expected_text,
    )


def test_plugin_exception_is_reported_with_step(dqn, plugin_directory):
    completed = dqn(
        "train", "--env", plugin_directory / "libfaulty.so", "--env-kwargs", "throw", status=1
    )
    assert "step 500: the plug-in failed: the belt jammed" in completed.stderr
