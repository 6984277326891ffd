"""Learning and export tests for convolutional and recurrent policies."""

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import read_summary, skip_if_sanitized
from dqn import export
from support.pages import read_health_warnings
from torch.nn import functional


def load_weights(run):
    return dict(torch.jit.load(run / "policy.pt").named_parameters())


def export_onnx_session(run):
    return onnxruntime.InferenceSession(export(run, run / "policy.onnx"))


@skip_if_sanitized
def test_catch_is_learned_from_pixels(dqn, open_report):
    run = dqn.train("catch", "--seed", 100, "--steps", 40_000)
    assert read_summary(run)["eval_return"] >= 0.95
    assert read_health_warnings(run) == {}
    page = open_report(run / "report.html")
    pixels = page.evaluate(
        "[...document.querySelector('canvas').getContext('2d').getImageData(0, 0, 10, 10).data]"
    )
    frame = np.reshape(pixels, (10, 10, 4))[..., 0]
    assert frame.sum(1).tolist() == [255, *[0] * 8, 255]
    displayed_values = [float(text) for text in page.locator(".action .value").all_text_contents()]
    expected = torch.jit.load(run / "policy.pt")(torch.tensor(frame[None]))[0].tolist()
    assert displayed_values == pytest.approx(expected, abs=1e-4)
    dqn.assert_rejected("export", run, "--out", "catch.h", expected_text="convolutional")


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_tmaze_is_learned_and_exports_keep_recurrent_state(dqn, open_report, cell):
    run = dqn.train("tmaze", "--seed", 100, "--recurrent", cell)
    assert read_summary(run)["eval_return"] >= 0.95
    assert read_health_warnings(run) == {}
    open_report(run / "report.html")
    policy, session = torch.jit.load(run / "policy.pt"), export_onnx_session(run)
    episode = torch.zeros(11, 2, 2)
    episode[0, :, 0], episode[10, :, 1] = torch.tensor([-1, 1]), 1
    state, onnx_state = None, np.zeros((2, 32 if cell == "gru" else 64), np.float32)
    for obs in episode:
        q, _ = policy(obs, state)
        action, state = policy.act(obs, state=state)
        onnx_q, _, onnx_state = session.run(None, {"obs": obs.numpy(), "state": onnx_state})
        assert onnx_q == pytest.approx(q.numpy(), abs=1e-4)
    assert action.tolist() == [0, 1]
    assert q.flatten().tolist() == pytest.approx([1, -1, -1, 1], abs=0.2)


def test_tmaze_needs_frame_stack_that_covers_the_cue(dqn):
    feedforward_args = [
        "tmaze",
        "--recurrent",
        "none",
        "--train-every",
        4,
        "--final-episodes",
        2000,
    ]
    assert abs(read_summary(dqn.train(*feedforward_args, "--frame-stack", 10))["eval_return"]) < 0.1
    assert read_summary(dqn.train(*feedforward_args, "--frame-stack", 11))["eval_return"] == 1


def test_exported_nature_network_matches_reference_implementation(dqn):
    short_run_args = ["--steps", 300, "--warmup", 0, "--capacity", 300, "--eval-every", 0]
    run = dqn.train("atari-nature", *short_run_args, "--final-episodes", 0, "--report", "false")
    weights = load_weights(run)
    obs = torch.randint(256, (3, 4, 84, 84), dtype=torch.uint8)
    x = obs / 255
    for i, stride in enumerate([4, 2, 1]):
        x = functional.conv2d(
            x, weights[f"conv_{i}_weight"], weights[f"conv_{i}_bias"], stride
        ).relu()
    x = x.permute(0, 2, 3, 1).flatten(1)
    x = functional.linear(
        x, weights["torso_0_linear_weight"], weights["torso_0_linear_bias"]
    ).relu()
    x = functional.linear(x, weights["torso_1_linear_weight"], weights["torso_1_linear_bias"])
    assert torch.allclose(torch.jit.load(run / "policy.pt")(obs), x, atol=1e-5)
    assert sum(map(torch.numel, weights.values())) == 1_687_206


@pytest.mark.parametrize("options", ["--torso impala", "--frame-stack 2 --recurrent lstm"])
def test_onnx_exports_impala_and_recurrent_torsos(dqn, options):
    session = export_onnx_session(
        dqn.train("catch", "--steps", 200, "--batch-size", 4, *options.split())
    )
    assert session.get_inputs()[0].shape[-2:] == [10, 10]
