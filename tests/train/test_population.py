"""The default options train several learners from one replay buffer, and export the best."""

import json
import zipfile

import pytest
import torch
from conftest import list_seed_directories, read_episodes, read_summary
from safetensors import safe_open

DEPOSIT_ENV = "gym:support.horizons:DepositEnv-v0"
QUIET = ["--report", "false", "--tensorboard", "false"]
CARTPOLE = ["default", "--env", "cartpole", "--eval-every", 500, "--final-episodes", 20, *QUIET]


def read_policy_options(run):
    with zipfile.ZipFile(run / "policy.pt") as archive:
        return json.loads(archive.read("archive/extra/metadata.json"))["options"]


def read_checkpoint(run):
    with safe_open(run / "checkpoint.safetensors", "pt") as file:
        keys = set(file.keys()) - {"seconds", "checksum"}  # these depend on the clock
        return {key: file.get_tensor(key) for key in keys}


def list_active_flags(run):
    tensors = read_checkpoint(run)
    return [int(tensors[key]) for key in sorted(tensors) if key.endswith(".is_active")]


def assert_same_run(run, expected_run):
    assert read_episodes(run) == read_episodes(expected_run)
    tensors, expected_tensors = read_checkpoint(run), read_checkpoint(expected_run)
    assert tensors.keys() == expected_tensors.keys()
    assert [key for key in tensors if not torch.equal(tensors[key], expected_tensors[key])] == []
    assert read_summary(run)["selected_options"] == read_summary(expected_run)["selected_options"]


def test_long_horizon_is_selected_when_it_earns_more(dqn):
    options = ["--env", DEPOSIT_ENV, "--steps", 12_000, "--eval-every", 1000, *QUIET]
    for summary in read_summary(dqn.train(*options, "--seeds", 3))["runs"]:
        assert (summary["selected_options"]["gamma"], summary["eval_return"]) == (0.999, 2)


def test_exported_policy_describes_selected_member(dqn):
    heads = set()
    # The gaussian head wins about one in six such runs, so 50 seeds give both heads.
    for run in list_seed_directories(dqn.train(*CARTPOLE, "--steps", 600, "--seeds", 50)):
        selected, options = read_summary(run)["selected_options"], read_policy_options(run)
        assert (options["gamma"], options["head"]) == (selected["gamma"], selected["head"])
        if selected["head"] in heads:
            continue
        heads.add(selected["head"])
        dqn("eval", run)
        continued = dqn.train(*CARTPOLE, "--steps", 100, "--init-from", run)
        assert read_policy_options(continued)["head"] == selected["head"]
        assert read_policy_options(continued)["gamma"] == selected["gamma"]
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in selected.items()]
        alone = dqn.train(*CARTPOLE, "--steps", 100, *flags)
        assert read_policy_options(alone)["capacity"] == selected.pop("capacity", "auto")
        assert read_summary(alone)["selected_options"] == selected
        assert list_active_flags(alone) == []
    assert heads == {"scalar", "gaussian"}


@pytest.mark.parametrize(
    ("options", "member_count"),
    [
        ([], 3),
        (["--gamma", 0.9], 2),
        (["--head", "quantile"], 3),
        (["--gamma", 0.9, "--loss", "squared"], 0),
        (["--recurrent", "gru"], 0),
    ],
)
def test_given_options_hold_for_every_member(dqn, options, member_count):
    run = dqn.train(*CARTPOLE, "--steps", 100, *options)
    assert sum(list_active_flags(run)) == member_count
    for flag, value in zip(options[::2], options[1::2], strict=True):
        assert read_policy_options(run)[flag.removeprefix("--")] == value


@pytest.mark.parametrize("options", [[], ["--replay", "prioritized", "--envs", 4]])
def test_members_are_dropped_and_resume_is_exact_on_any_thread_count(dqn, options):
    options = [*CARTPOLE, *options, "--horizon-steps", 4000]
    expected_run = dqn.train(*options, "--steps", 4000, "--threads", 1)
    run = dqn.train(*options, "--steps", 1200, "--threads", 2)
    active_counts = [sum(list_active_flags(run))]
    for steps in (2200, 4000):
        dqn.resume_from_latest(run, "--steps", steps)
        active_counts.append(sum(list_active_flags(run)))
    assert active_counts == [3, 2, 1]
    assert_same_run(run, expected_run)


def test_reward_unit_changes_no_action(dqn):
    options = ["--env", DEPOSIT_ENV, "--steps", 4000, "--eval-every", 1000, *QUIET]
    runs = [dqn.train(*options, "--env-kwargs", f"reward_scale={x}") for x in (1, 4096)]
    lengths = [[episode["length"] for episode in read_episodes(run)] for run in runs]
    assert lengths[0] == lengths[1]
    assert read_summary(runs[0])["selected_options"] == read_summary(runs[1])["selected_options"]
