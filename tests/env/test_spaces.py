"""Composite observations, multi-dimensional actions and goals, in training and exports."""

import ctypes
import itertools
import json
import shlex
import subprocess
import sys

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import ROOT, SINGLE_LEARNER_ARGS, read_episodes, read_summary, skip_if_sanitized
from dqn import export, load, train
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from safetensors.numpy import load_file
from support.spaces import (
    ACTION_SPACES,
    MIXED_SPACE,
    BitFlipEnv,
    MultiActionEnv,
    list_choice_values,
)
from support.tasks import flatten_observation

MULTI_ACTION_ARGS = ["--env", "gym:support.spaces:MultiActionEnv-v0"]
BIT_FLIP_ARGS = ["--env", "gym:support.spaces:BitFlipEnv-v0"]
SHORT_RUN_ARGS = ["--steps", 400, "--eval-every", 0, "--final-episodes", 2]
SHORT_EVALUATION_ARGS = ["--eval-every", 0, "--final-episodes", 200]


@pytest.mark.parametrize(
    ("actions", "masks"),
    [("few", "rows"), ("many", "flat"), ("switches", "flat"), ("panel", "none"), ("tuple", "rows")],
)
def test_multi_dimensional_actions_are_learned(dqn, actions, masks):
    env_args = [*MULTI_ACTION_ARGS, "--env-kwargs", f"actions={actions}, masks={masks}"]
    run = dqn.train(*env_args, *SINGLE_LEARNER_ARGS, "--steps", 3000, *SHORT_EVALUATION_ARGS)
    assert read_summary(run)["eval_return"] > 0.95
    assert read_summary(run)["warnings"] == []
    env, policy = MultiActionEnv(actions, masks=masks), load(run)
    observation, _ = env.reset(seed=1)
    for mask in (env.legal_masks, np.concatenate(env.legal_masks)):
        for deterministic in (True, False):
            action, _ = policy.predict(observation, action_masks=mask, deterministic=deterministic)
            assert env.action_space.contains(action)


def sample_inputs(space, action_space, frame_count, sample_count=33):
    """Returns frame stacks, inputs by part name, flattened inputs and action masks."""
    rng = np.random.default_rng(0)
    space.seed(0)
    frame_stacks = [[space.sample() for _ in range(frame_count)] for _ in range(sample_count)]
    flat_inputs = np.array(
        [
            np.concatenate([flatten_observation(space, frame) for frame in stack])
            for stack in frame_stacks
        ]
    )
    paths = {"arm.0": ("arm", 0), "arm.1": ("arm", 1)} if "arm" in space.spaces else {}
    paths |= {key: (key,) for key in space if key != "arm"}

    def get_part(frame, path):
        return get_part(frame[path[0]], path[1:]) if path else frame

    named_inputs = {
        name: np.array([[get_part(frame, path) for frame in stack] for stack in frame_stacks])
        for name, path in paths.items()
    }
    named_inputs = {
        name: array if frame_count > 1 else array[:, 0] for name, array in named_inputs.items()
    }
    sizes = map(len, list_choice_values(action_space))
    masks = np.hstack([rng.permuted(np.indices((sample_count, n))[1], axis=1) > 0 for n in sizes])
    return frame_stacks, named_inputs, flat_inputs, masks


def find_best_action(q, mask, space):
    choice_values = list_choice_values(space)
    offsets = np.cumsum([len(indices) for indices in choice_values])
    combinations = list(itertools.product(*map(range, [0, *offsets[:-1]], offsets)))
    values = (
        q if len(q) == len(combinations) else [q[list(indices)].mean() for indices in combinations]
    )
    is_legal = [mask[list(indices)].all() for indices in combinations]
    best_combination = combinations[np.argmax(np.where(is_legal, values, -np.inf))]
    return np.concatenate(choice_values)[list(best_combination)].reshape(space.shape)


@pytest.mark.parametrize(
    ("actions", "options"),
    [
        ("few", ""),
        ("many", "--frame-stack 2 --head categorical --dueling true"),
        ("many", "--recurrent gru --head quantile"),
        ("few", "--torso dense"),
        ("many", "--torso dense --normalize false --dueling true --hidden 20"),
    ],
)
def test_exports_agree_on_composite_spaces(dqn, actions, options):
    run = dqn.train(
        *MULTI_ACTION_ARGS,
        "--env-kwargs",
        f"actions={actions}, parts=True",
        *SHORT_RUN_ARGS,
        *options.split(),
    )
    frame_count, space = 1 + ("frame" in options), ACTION_SPACES[actions]
    frame_stacks, named_inputs, flat_inputs, masks = sample_inputs(MIXED_SPACE, space, frame_count)
    policy = load(run)
    first_frames = [stack[0] for stack in frame_stacks]
    state = policy.predict(first_frames, action_masks=masks)[1] if frame_count > 1 else None
    last_frames = [stack[-1] for stack in frame_stacks]
    expected = policy.q_values(last_frames, state)
    expected_actions = [find_best_action(*row, space) for row in zip(expected, masks, strict=True)]

    def assert_outputs_match(q, action):
        assert np.abs(q - expected).max() <= 1e-5 * max(1, np.abs(expected).max())
        assert np.array_equal(action, expected_actions)

    assert_outputs_match(expected, policy.predict(last_frames, state, action_masks=masks)[0])
    script = torch.jit.load(run / "policy.pt")
    by_name = {name: torch.from_numpy(array) for name, array in reversed(named_inputs.items())}
    for observations in (torch.from_numpy(flat_inputs), by_name):
        results = script(observations), script.act(observations, torch.from_numpy(masks))
        assert_outputs_match(
            *(array[0].numpy() if "gru" in options else array.numpy() for array in results)
        )
    with pytest.raises(torch.jit.Error, match="no part camera"):
        script({name: part for name, part in by_name.items() if name != "camera"})
    with pytest.raises(torch.jit.Error, match="camera must be a batch of the shape"):
        script(by_name | {"camera": by_name["camera"].transpose(-1, -3)})

    extra_inputs = {"mask": masks} | (
        {"state": np.zeros((33, 64), np.float32)} if "gru" in options else {}
    )
    inputs_by_part = {f"obs.{name}": array for name, array in named_inputs.items()}
    for parts, inputs in [(False, {"obs": flat_inputs}), (True, inputs_by_part)]:
        export(run, run / "policy.onnx", parts=parts)
        assert_outputs_match(
            *onnxruntime.InferenceSession(run / "policy.onnx").run(
                ["q", "action"], inputs | extra_inputs
            )
        )

    if "dense" not in options:
        return
    dqn("export", run, "--out", "my.h")
    (dqn.directory / "use.c").write_text(
        '#include "my.h"\n'
        "void run(const float *obs, const unsigned char *mask, float *q, int *action) {\n"
        "  my_q(obs, q);\n  my_act(obs, mask, action);\n}\n"
    )
    strict_flags = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "use.c"]
    for command in (
        ["cc", "-std=c99", "-shared", "-fPIC", "-o", f"{actions}.so"],
        ["c++", "-xc++", "-fsyntax-only"],
    ):
        subprocess.run([*command, *strict_flags], cwd=dqn.directory, check=True)
    q, c_actions = (
        np.zeros(expected.shape, np.float32),
        np.zeros(np.shape(expected_actions), np.int32),
    )
    for row in zip(flat_inputs, masks, q, c_actions, strict=True):
        ctypes.CDLL(str(dqn.directory / f"{actions}.so")).run(*(array.ctypes for array in row))
    assert_outputs_match(q, c_actions)


def test_image_part_is_stored_as_bytes_and_convolved(dqn):
    run = dqn.train(*MULTI_ACTION_ARGS, "--env-kwargs", "parts=True", *SHORT_RUN_ARGS)
    tensors = load_file(run / "checkpoint.safetensors")
    assert tensors["replay.ring.observations"][0].nbytes == 12 + 192 + 4 * 72 + 4 + 4
    assert tensors["online.conv.0.weight"].shape == (16, 3, 3, 3)
    assert tensors["online.conv1.0.weight"].shape == (16, 2, 3, 3)
    assert np.allclose(tensors["online.encoder.mean"][:2], 1000, atol=20)
    assert np.allclose(tensors["online.encoder.mean"][-72:], 25, atol=5)
    with pytest.raises(ValueError, match=r"camera.*whole numbers from 0 to 255"):
        load(run).q_values(MIXED_SPACE.sample() | {"camera": np.full((7, 9, 3), 0.5)})


class DictInputTorso(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.order = torch.nn.Conv2d(3, 2, 3), torch.nn.Embedding(3, 8)

    def forward(self, parts: dict[str, torch.Tensor]):
        image_features = self.conv(parts["camera"].permute(0, 3, 1, 2) / 255).mean([2, 3])
        return torch.cat([image_features, self.order(parts["order"].long())], 1)


def test_user_torso_accepts_dict_input(dqn):
    torch.jit.script(DictInputTorso()).save(dqn.directory / "named.pt")
    env_args = [
        *MULTI_ACTION_ARGS,
        "--env-kwargs",
        "actions=switches, parts=True",
        "--torso",
        "named.pt",
    ]
    run = dqn.train(*env_args, *SINGLE_LEARNER_ARGS, "--steps", 1500, *SHORT_EVALUATION_ARGS)
    assert read_summary(run)["eval_return"] > 0.95
    subprocess.run([sys.executable, ROOT / "scripts/tools/to_onnx.py", run, "--parts"], check=True)
    dqn.assert_rejected(
        "train", "cartpole", "--torso", "named.pt", expected_text="one that has parts"
    )


def test_text_space_error_suggests_ignore_parts_flag(dqn):
    env_args = [*MULTI_ACTION_ARGS, "--env-kwargs", "has_text=True", *SHORT_RUN_ARGS]
    message = dqn("train", *env_args, "--ignore-parts", "heat", status=2).stderr
    assert "observation['log']['line'] is a Text" in message
    flag = shlex.split(message.partition(", add ")[2])
    assert flag == ["--ignore-parts", "heat,a mission,log.line"]
    run = dqn.train(*env_args, *flag)
    dqn("eval", run, "--episodes", 1)
    policy = load(run)
    assert [part["name"] for part in policy.metadata["observation"]["parts"]] == [
        "log.count",
        "order",
    ]
    assert policy.predict(MultiActionEnv(has_text=True).reset()[0], action_masks=np.ones(19))[
        0
    ].shape == (4,)
    dqn.assert_rejected(
        "train",
        *env_args,
        "--ignore-parts",
        "mision",
        expected_text=["no part mision", "a mission"],
    )


@pytest.mark.parametrize("actions", ["few", "many"])
def test_report_shows_action_dimensions_and_image_part(dqn, open_report, actions):
    for parts in (True, False):
        run = dqn.train(
            *MULTI_ACTION_ARGS, "--env-kwargs", f"actions={actions}, parts={parts}", *SHORT_RUN_ARGS
        )
        page = open_report(run / "report.html")
        assert page.locator("#scene canvas").count() == parts
        assert "order" in page.locator("#scene dt").all_text_contents()[-1]
        selected_labels = page.locator("#playback .chosen .name").all_text_contents()
        if actions == "few":
            assert ACTION_SPACES["few"].contains(
                np.int32(json.loads(*selected_labels)).reshape(2, 2)
            )
        else:
            assert [name.split(" =")[0] for name in selected_labels] == [
                f"choice {i}" for i in range(4)
            ]
            assert ACTION_SPACES["many"].contains(
                [int(name.split("=")[1]) for name in selected_labels]
            )
        if not parts:
            page.locator("#slice-actions").scroll_into_view_if_needed()
            page.locator("#slice-actions .hm image").wait_for()


@skip_if_sanitized
def test_hindsight_solves_sparse_goal_task(dqn):
    env_args = [*BIT_FLIP_ARGS, "--env-kwargs", "bit_count=12", "--steps", 40000]
    env_args += [*SINGLE_LEARNER_ARGS, *SHORT_EVALUATION_ARGS]
    run = dqn.train(*env_args)
    assert read_summary(run)["success_rate"] > 0.95
    assert read_summary(dqn.train(*env_args, "--hindsight", "false"))["success_rate"] < 0.5
    # A flip that reaches the goal has Q = 0: termination at goals is inferred.
    observation = {"achieved_goal": np.eye(12)[3], "desired_goal": np.zeros(12)}
    assert load(run).q_values(observation)[3] == pytest.approx(0, abs=0.5)


def read_hindsight_labels(run):
    return (
        load_file(run / "checkpoint.safetensors")["replay.hindsight.labels"]
        .view("i2")
        .reshape(-1, 4)
    )


def test_compute_reward_styles_give_identical_runs(dqn):
    styles = ["batch", "single", "wrong on batches", "only batches", "compute_terminated"]
    runs = [
        dqn.train(
            *BIT_FLIP_ARGS, "--env-kwargs", f"bit_count=4, reward_style={style!r}", *SHORT_RUN_ARGS
        )
        for style in styles
    ]
    for run in runs[1:-1]:
        assert np.array_equal(read_hindsight_labels(run), read_hindsight_labels(runs[0]))
        assert read_episodes(run) == read_episodes(runs[0])
    labels = read_hindsight_labels(runs[-1])
    labels = labels[labels[:, 2] >= 0]
    assert np.array_equal(labels[:, 3] == 1, labels[:, :2].copy().view("f4")[:, 0] == 0)
    completed = dqn("train", *BIT_FLIP_ARGS, "--env-kwargs", "reward_style=broken", status=1)
    assert "a reward of nan from compute_reward" in completed.stderr
    dqn.assert_rejected("train", "cartpole", "--hindsight", "true", expected_text="compute_reward")
    mismatched_goal_args = [
        *BIT_FLIP_ARGS,
        "--env-kwargs",
        "reward_style=mismatched",
        *SHORT_RUN_ARGS,
    ]
    assert dqn("train", *mismatched_goal_args).stderr.count("one shape and kind, so it is off") == 1
    dqn.assert_rejected(
        "train", *mismatched_goal_args, "--hindsight", "true", expected_text="one shape and kind"
    )


def test_reward_wrapper_applies_to_relabelled_goals(temporary_cwd):
    env = gymnasium.wrappers.TransformReward(BitFlipEnv(4), lambda reward: 8 * reward + 1)
    labels = read_hindsight_labels(train(env, steps=300, verbose=False).path)
    assert set(labels[labels[:, 2] >= 0, :2].copy().view("f4").flat) == {-7, 1}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_env_supports_multi_dimensional_actions_and_goals(temporary_cwd, mode):
    multi_action_envs = SyncVectorEnv([lambda: MultiActionEnv(parts=True)] * 3, autoreset_mode=mode)
    assert train(multi_action_envs, steps=300, verbose=False).summary["steps"] == 300

    class CopyObservation(gymnasium.ObservationWrapper):
        def observation(self, observation):
            return {key: part.copy() for key, part in observation.items()}

    goal_envs = SyncVectorEnv(
        [lambda: CopyObservation(BitFlipEnv(4, "single"))] * 3, autoreset_mode=mode
    )
    labels = read_hindsight_labels(train(goal_envs, steps=600, verbose=False).path)
    rewards, goal_offsets = labels[:, :2].copy().view("f4")[:, 0], labels[:, 2]
    assert set(rewards[goal_offsets == 0]) == {0}
    assert set(rewards[goal_offsets == 1]) == {-1}
