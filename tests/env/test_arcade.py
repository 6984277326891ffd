"""Atari and MinAtar through the Gymnasium bridge, compared with their own packages."""

import json

import numpy as np
import torch
from conftest import open_env_probe, read_episodes, skip_if_sanitized
from minatar.gym import BaseEnv
from safetensors.numpy import load_file

SHORT_RUN_ARGS = ["--eval-every", 0, "--final-episodes", 0, "--report", "false"]


def read_metadata(run):
    extra_files = {"metadata.json": ""}
    torch.jit.load(run / "policy.pt", _extra_files=extra_files)
    return json.loads(extra_files["metadata.json"])


@skip_if_sanitized
def test_atari_frame_stacks_are_zero_padded(tmp_path):
    """The replay buffer relies on zero padding to store each frame once."""
    kwargs = "max_num_frames_per_episode=120, noop_max=1"
    with open_env_probe(tmp_path, env="gym:ALE/Breakout-v5", env_kwargs=kwargs) as step:
        stack, episode_count = np.reshape(step()[0]["next"], (4, -1)), 0
        assert not stack[:3].any()
        for _ in range(70):
            (result,) = step(1)
            observation = np.reshape(result["shown"], (4, -1))
            assert np.array_equal(observation[:3], stack[1:]) and observation[3].any()
            stack = np.reshape(result["next"], (4, -1))
            if any(result["outcome"][1:]):
                episode_count += 1
                assert not stack[:3].any() and stack[3].any()
        assert episode_count == 2


@skip_if_sanitized
def test_atari_logs_unclipped_game_scores_and_stores_clipped_life_episodes(dqn):
    env_args = ["--env", "gym:ALE/SpaceInvaders-v5", "--envs", 2, "--steps", 2400, "--warmup", 2390]
    run = dqn.train("atari", *env_args, *SHORT_RUN_ARGS)
    tensors = load_file(run / "checkpoint.safetensors")
    assert tensors["replay.ring.observations"].shape == (2402, 84 * 84)
    assert set(tensors["replay.ring.reward"]) == {0, 1}
    first_episode = read_episodes(run)[0]
    row = int(first_episode["step"]) // 2 - 1
    env_index = int(tensors["replay.ring.last_row"][2 * row] == -1)
    episode_slots = slice(env_index, 2 * row + 2, 2)
    assert tensors["replay.ring.terminated"][episode_slots].sum() == 3
    assert (
        float(first_episode["return"]) >= 5 * tensors["replay.ring.reward"][episode_slots].sum() > 0
    )
    assert read_metadata(run)["actions"]["names"][:2] == ["NOOP", "FIRE"]


def test_atari_accepts_module_prefix_and_rejects_conflicting_kwargs(dqn):
    env_args = [
        "atari",
        "--env",
        "gym:ale_py:ALE/Pong-v5",
        "--envs",
        1,
        "--steps",
        9,
        "--warmup",
        0,
    ]
    assert read_metadata(dqn.train(*env_args, *SHORT_RUN_ARGS))["observation"]["shape"] == [
        4,
        84,
        84,
    ]
    for setting in ("batch_size", "life_loss_info", "reward_clipping"):
        dqn.assert_rejected(
            "train", *env_args, "--env-kwargs", f"{setting}=1", expected_text=setting
        )


def test_minatar_matches_package_defaults(dqn):
    run = dqn.train("minatar", "--envs", 1, "--steps", 300, "--warmup", 100, *SHORT_RUN_ARGS)
    metadata = read_metadata(run)
    assert metadata["actions"]["count"] == 6
    assert [metadata["observation"][key] for key in ("shape", "dtype", "brightest")] == [
        [10, 10, 4],
        "uint8",
        1,
    ]
    observations = load_file(run / "checkpoint.safetensors")["replay.ring.observations"]
    reference_env = BaseEnv("breakout")
    assert reference_env.game.sticky_action_prob == 0.1
    assert any(
        np.array_equal(observations[0], reference_env.reset(seed=seed)[0]) for seed in range(20)
    )


def test_frame_stack_wrapper_matches_frame_stack_option(dqn):
    env_args = ["--env", "gym:CartPole-v1", "--steps", 1500, *SHORT_RUN_ARGS]
    wrapper_run = dqn.train(*env_args, "--env-wrappers", "FrameStackObservation(3)")
    assert (
        load_file(wrapper_run / "checkpoint.safetensors")["replay.ring.observations"].shape[1] == 4
    )
    assert read_episodes(wrapper_run) == read_episodes(dqn.train(*env_args, "--frame-stack", 3))
    double_stack_args = ["--env-wrappers", "FrameStackObservation(3)", "--frame-stack", 2]
    dqn.assert_rejected(
        "train", *env_args, *double_stack_args, expected_text="stacks 3 frames itself"
    )


def test_missing_game_package_is_reported(dqn, tmp_path_factory, monkeypatch):
    stub_directory = tmp_path_factory.mktemp("hiding")
    for module, preset, package in [
        ("ale_py", "atari", "ale-py"),
        ("minatar", "minatar", "minatar"),
    ]:
        (stub_directory / f"{module}.py").write_text("raise ImportError")
        monkeypatch.setenv("PYTHONPATH", str(stub_directory))
        dqn.assert_rejected("train", preset, expected_text=f"pip install {package}")


def test_unversioned_atari_id_is_preprocessed(dqn):
    env_args = ["atari", "--env", "gym:ALE/Pong", "--envs", 1, "--steps", 9, "--warmup", 0]
    assert read_metadata(dqn.train(*env_args, *SHORT_RUN_ARGS))["observation"]["shape"] == [
        4,
        84,
        84,
    ]


@skip_if_sanitized
def test_life_loss_is_terminal_with_ram_observations(dqn):
    env_args = ["--env", "gym:ALE/Breakout-v5", "--env-kwargs", "obs_type=ram", "--envs", 1]
    run = dqn.train("atari", *env_args, "--steps", 600, "--warmup", 590, *SHORT_RUN_ARGS)
    terminated = load_file(run / "checkpoint.safetensors")["replay.ring.terminated"]
    assert terminated[: int(read_episodes(run)[0]["step"])].sum() == 5


@skip_if_sanitized
def test_breakout_terminates_without_fire_action(tmp_path):
    env_kwargs = "img_height=8, img_width=8, stack_num=1"
    with open_env_probe(
        tmp_path, env="gym:ALE/Breakout-v5", env_kwargs=env_kwargs, envs=16
    ) as step:
        step()
        terminated = np.array(
            [[result["outcome"][1] for result in step(*[0] * 16)] for _ in range(700)]
        )
    assert terminated.any(0).all()
