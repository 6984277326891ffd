"""Times a trained policy's inference in each export format, on one thread."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..measurement import DQN, ONE_CORE, run_command, run_training
from ..workload import TRAIN_ONLY
from .timing import Comparison, measure_min_seconds, run_dqn

TO_ONNX_SCRIPT = Path(__file__).resolve().parents[2] / "tools/to_onnx.py"


def time_call(function: Callable[..., object], *arguments: object, call_count: int = 1000) -> float:
    import torch

    torch.set_num_threads(1)
    with torch.no_grad():
        return (
            measure_min_seconds(lambda: [function(*arguments) for _ in range(call_count)])
            / call_count
        )


def time_onnx(run_directory: Path, inputs: dict[str, Any]) -> float:
    import onnxruntime

    subprocess.run([sys.executable, TO_ONNX_SCRIPT, run_directory], check=True, capture_output=True)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(run_directory / "policy.onnx", session_options)
    return time_call(session.run, None, {name: value.numpy() for name, value in inputs.items()})


def time_c_header(run_directory: Path, call_count: int) -> float:
    run_dqn("export", run_directory, "--out", run_directory / "policy.h")
    (run_directory / "calls.c").write_text(
        '#include "policy.h"\n'
        "int main(void) {\n  float obs[4] = {0}; int sum = 0;\n"
        f"  for (int i = 0; i < {call_count}; ++i) {{ obs[i % 4] = i * 1e-6f; "
        "sum += policy_act(obs, 0); }\n  return sum < 0;\n}\n"
    )
    subprocess.run(["cc", "-O2", "-march=native", "calls.c"], cwd=run_directory, check=True)
    return (
        measure_min_seconds(subprocess.check_call, run_directory / "a.out", round_count=1)
        / call_count
    )


def time_dense_exports(directory: Path) -> Iterator[Comparison]:
    import torch

    for width in (60, 600):
        run_directory = directory / str(width)
        run_training(
            ["cartpole", "--hidden", f"{width},{width}", "--steps", 3000],
            output_directory=run_directory,
        )
        policy, obs = torch.jit.load(run_directory / "policy.pt"), torch.zeros(1, 4)
        torchscript_seconds = time_call(policy.act, obs)
        for export_format, seconds in [
            ("the C header", time_c_header(run_directory, 2 * 10**9 // width**2)),
            ("ONNX", time_onnx(run_directory, {"obs": obs})),
        ]:
            yield (
                f"An action from {export_format}, width {width}",
                seconds,
                "TorchScript",
                torchscript_seconds,
            )

        episode_count = 600_000 // width
        measurement, stdout = run_command(
            [DQN, "eval", run_directory, "--json", "--episodes", episode_count], ONE_CORE
        )
        seconds = (measurement.seconds - measure_min_seconds(run_dqn, "--version")) / sum(
            json.loads(stdout)["returns"]
        )
        batched_seconds = time_call(policy.act, obs.repeat(32, 1)) / 32
        yield (
            f"A step of `dqn eval`, width {width}",
            seconds,
            "TorchScript on 32 at once",
            batched_seconds,
        )


def time_torso_exports(directory: Path) -> Iterator[Comparison]:
    import torch
    from torch import nn

    base_options = f"--env synthetic --steps 9 --layer-norm false --normalize false {TRAIN_ONLY}"
    conv_layers = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()]
    conv_layers += [nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()]
    nature_network = nn.Sequential(*conv_layers, nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 4))
    cell, head = (
        nn.LSTMCell(8, 200),
        nn.Sequential(nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 4)),
    )
    image_inputs = {"obs": torch.zeros(1, 4, 84, 84)}
    recurrent_inputs = {"obs": torch.zeros(1, 8), "state": torch.zeros(1, 400)}
    cases: list[tuple[str, str, dict[str, Any], Callable[..., object]]] = [
        (
            "Nature",
            "--synthetic-side 84 --frame-stack 4 --hidden 512",
            image_inputs,
            lambda obs: nature_network(obs / 255),
        ),
        (
            "LSTM of 200",
            "--recurrent lstm --memory-size 200 --hidden 200",
            recurrent_inputs,
            lambda obs, state: head(cell(obs, state.chunk(2, 1))[0]),
        ),
    ]
    for name, options, inputs, eager_forward in cases:
        run_directory = directory / name
        run_training(f"{base_options} {options}".split(), output_directory=run_directory)
        eager_seconds = time_call(eager_forward, *inputs.values())
        torchscript_seconds = time_call(
            torch.jit.load(run_directory / "policy.pt"), *inputs.values()
        )
        yield (
            f"Q-values from TorchScript, {name}",
            torchscript_seconds,
            "eager PyTorch",
            eager_seconds,
        )
        yield (
            f"Q-values from ONNX, {name}",
            time_onnx(run_directory, inputs),
            "eager PyTorch",
            eager_seconds,
        )
