"""`--torso FILE.pt`, with modules defined and verified in PyTorch."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import torch
from conftest import ROOT, SINGLE_LEARNER_ARGS, read_episodes, read_summary, skip_if_sanitized
from dqn import export
from torch import Tensor, nn

CARTPOLE_ARGS = ["--env", "cartpole", "--steps", 1200, "--eval-every", 600, "--final-episodes", 3]
CARTPOLE_ARGS += ["--train-every", 16]
CATCH_ARGS = ["--env", "catch", "--steps", 200, "--eval-every", 0, "--final-episodes", 3]


def save_torso(dqn, module, name="net.pt"):
    script = module if isinstance(module, torch.jit.ScriptModule) else torch.jit.script(module)
    script.save(dqn.directory / name)
    return name


def make_mlp(*middle_layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), *middle_layers, nn.Tanh())


def load_trained_torso(run):
    return torch.jit.load(run / "policy.pt").user


def run_onnx_export(source, *flags):
    command = [sys.executable, ROOT / "scripts/tools/to_onnx.py", source, *flags]
    return subprocess.run(command, capture_output=True, text=True)


class TiedWeightsTorso(nn.Module):
    """Has tied and unused weights and buffers of two dtypes, and modifies its input in place."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.register_buffer("order", torch.tensor([3, 2, 1, 0]))
        self.register_buffer("scale", torch.tensor([1.0, 2, 3, 4]))

    def forward(self, x: Tensor) -> Tensor:
        x *= self.scale
        return self.second(self.first(x.index_select(1, self.order)).relu()).view(x.size(0), -1)


class TransformerTorso(nn.Module):
    def __init__(self, batch_first=True, dropout=0.0):
        super().__init__()
        self.embed = nn.Linear(1, 8)
        self.position_embedding = nn.Parameter(torch.randn(4, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=batch_first)

    def forward(self, x: Tensor) -> Tensor:
        return self.block(self.embed(x.unsqueeze(2)) + self.position_embedding).mean(1)


class ConditionalTorso(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Tensor:
        # The clamp branch is taken neither in training nor on the exporter's example inputs.
        return self.linear(x.clamp_max(100) if bool(x.max() > 100) else x)


class ConvTorso(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 3, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x.unsqueeze(1) / 255).relu().flatten(1)


MODULES = {
    "mixed": (TiedWeightsTorso, CARTPOLE_ARGS),
    "traced": (lambda: torch.jit.trace(make_mlp(), torch.zeros(2, 4)), CARTPOLE_ARGS),
    "identity": (nn.Identity, CARTPOLE_ARGS),
    "eval mode": (lambda: make_mlp(nn.BatchNorm1d(16), nn.Dropout(0.5)).eval(), CARTPOLE_ARGS),
    "transformer": (TransformerTorso, CARTPOLE_ARGS),
    "transformer in eval mode": (lambda: TransformerTorso(dropout=0.1).eval(), CARTPOLE_ARGS),
    "pixels": (ConvTorso, CATCH_ARGS),
}


@pytest.mark.parametrize("name", MODULES)
def test_torso_is_trained_and_included_in_both_exports(dqn, name):
    make_module, env_args = MODULES[name]
    torch.manual_seed(1)
    module = make_module()
    run = dqn.train(
        *env_args, "--torso", save_torso(dqn, module), "--hidden", 8, "--layer-norm", "false"
    )
    assert (run / "torso.pt").read_bytes() == (dqn.directory / "net.pt").read_bytes()
    (dqn.directory / "net.pt").unlink()

    trained_state = load_trained_torso(run).state_dict()
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for key, before in module.state_dict().items():
        is_trainable = key in parameters and not key.startswith("unused")
        assert torch.equal(trained_state[key], before) != is_trainable, key

    # Reference: the original module with the trained weights, followed by the dense layers.
    module.load_state_dict(trained_state)
    policy = torch.jit.load(run / "policy.pt")
    obs = torch.rand(5, 4) if env_args is CARTPOLE_ARGS else 255 * torch.rand(5, 10, 10).round()
    with torch.no_grad():
        x = module(obs.clone()) @ policy.torso_0_linear_weight.T + policy.torso_0_linear_bias
        x = x.relu() @ policy.torso_1_linear_weight.T + policy.torso_1_linear_bias
        expected = x * policy.value_scale + policy.value_offset
        original_obs = obs.clone()
        torch.testing.assert_close(policy(obs), expected)
        assert torch.equal(obs, original_obs)

    session = onnxruntime.InferenceSession(export(run, run / "policy.onnx"))
    np.testing.assert_allclose(session.run(["q"], {"obs": obs.numpy()})[0], expected, 1e-4, 1e-4)
    for file in ("policy.onnx", "report.html"):
        assert str(dqn.directory).encode() not in (run / file).read_bytes()


def test_onnx_preserves_data_dependent_branch(dqn):
    run = dqn.train(
        *CARTPOLE_ARGS, "--torso", save_torso(dqn, ConditionalTorso()), "--layer-norm", "false"
    )
    session = onnxruntime.InferenceSession(export(run, run / "policy.onnx"))
    q_above_limit, q_at_limit = (
        session.run(["q"], {"obs": np.float32([[x, 0, 0, 0]])})[0] for x in (900, 100)
    )
    np.testing.assert_allclose(q_above_limit, q_at_limit, 1e-5)


def test_policy_contains_no_source_paths(dqn):
    def find_paths(file):
        with zipfile.ZipFile(file) as archive:
            text = b"".join(archive.read(name) for name in archive.namelist())
        return [path in text for path in (str(ROOT).encode(), str(dqn.directory).encode())]

    run = dqn.train(*CARTPOLE_ARGS, "--torso", save_torso(dqn, TiedWeightsTorso()))
    assert find_paths(run / "torso.pt")[0]
    assert find_paths(run / "policy.pt") == [False, False]


def test_frozen_parameters_are_unchanged(dqn):
    module = make_mlp(nn.ReLU(), nn.Linear(16, 16))
    module[0].requires_grad_(False)
    for extra_args in ([], ["--kernels", "stock"]):
        trained_state = load_trained_torso(
            dqn.train(*CARTPOLE_ARGS, "--torso", save_torso(dqn, module), *extra_args)
        ).state_dict()
        is_unchanged = {
            key: torch.equal(trained_state[key], initial)
            for key, initial in module.state_dict().items()
        }
        assert is_unchanged == {
            "0.weight": True,
            "0.bias": True,
            "2.weight": False,
            "2.bias": False,
        }


@pytest.mark.parametrize(
    "variant",
    [
        "--head categorical --dueling true --noisy true --replay prioritized --n-step 3",
        "--head quantile --munchausen true --envs 3 --optimizer rmsprop --target-every 50",
        "--recurrent gru --batch-size 4 --sequence-length 4 --precision auto",
        "--frame-stack 3 --kernels stock",
    ],
)
def test_torso_run_resumes_exactly_across_threads_and_directories(dqn, variant):
    torch.manual_seed(0)
    torso = save_torso(
        dqn, nn.Sequential(nn.Flatten(), nn.Linear(12 if "stack" in variant else 4, 9))
    )
    threads = [1, 1] if "stock" in variant else [1, 2]
    options = [*CARTPOLE_ARGS, "--torso", torso, *variant.split(), "--horizon-steps", 1200]
    uninterrupted = dqn.train(*options, "--threads", threads[0])
    resumed = dqn.train(*options, "--steps", 600, "--threads", threads[1]).rename(
        dqn.directory / "moved"
    )
    (dqn.directory / torso).unlink()
    dqn("resume", resumed, "--steps", 1200)
    assert read_episodes(resumed) == read_episodes(uninterrupted)
    actual, expected = (
        safetensors.numpy.load_file(run / "checkpoint.safetensors")
        for run in (resumed, uninterrupted)
    )
    torso_keys = [key for key in expected if key.endswith("online.user.1_weight")]
    assert torso_keys
    assert all(np.array_equal(actual[key], expected[key]) for key in torso_keys)
    assert export(resumed, resumed / "policy.onnx").exists()


def test_seeds_init_from_and_config_preserve_torso(dqn):
    runs = dqn.train(*CARTPOLE_ARGS, "--torso", save_torso(dqn, make_mlp()), "--seeds", 2)
    (dqn.directory / "net.pt").unlink()
    dqn("resume", runs, "--steps", 1300)
    dqn("resume", runs / "seed-1", "--steps", 1400)
    assert "torso-" in (runs / "report.html").read_text()
    initialized_run = dqn.train(
        runs / "seed-0/config.toml", "--init-from", runs / "seed-0", "--lr", 1e-30
    )
    first, second = (
        load_trained_torso(run).state_dict() for run in (runs / "seed-0", initialized_run)
    )
    torch.testing.assert_close(first, second)
    dqn.assert_rejected(
        "train", *CARTPOLE_ARGS, "--init-from", initialized_run, expected_text="network mismatch"
    )
    dqn.assert_rejected("export", initialized_run, "--out", "policy.h", expected_text="torso")


def test_torso_from_another_user_requires_trust(dqn, monkeypatch):
    run = dqn.train(*CARTPOLE_ARGS, "--torso", save_torso(dqn, make_mlp()))
    expected = json.loads(dqn("eval", run, "--json").stdout)
    dqn("export", run, "--out", "alone.pt")
    assert json.loads(dqn("eval", "alone.pt", "--json").stdout) == expected
    monkeypatch.setenv("XDG_DATA_HOME", str(dqn.directory / "another user"))
    for command in (["eval", "alone.pt"], ["resume", run], ["export", run, "--out", "again.pt"]):
        dqn.assert_rejected(*command, expected_text=["torso", "--trust"])
    assert json.loads(dqn("eval", "alone.pt", "--json", "--trust").stdout) == expected
    dqn("resume", run, "--trust")
    save_torso(dqn, make_mlp(nn.ReLU()), run / "torso.pt")
    dqn.assert_rejected("resume", run, expected_text="--trust")


class TupleOutput(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x, x


class TwoInputs(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y


class IntegerOutput(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.long()


class SqueezedOutput(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.squeeze()


class CallCounter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return x * self.calls


class DetachedOutput(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.detach()


INVALID_TORSOS = {
    "dropout": (lambda: make_mlp(nn.Dropout(0.001)), ['"1" (Dropout)', ".eval()"]),
    "traced dropout": (
        lambda: torch.jit.trace(make_mlp(nn.Dropout()), torch.zeros(2, 4), check_trace=False),
        ["random", "Dropout"],
    ),
    "transformer's dropout": (lambda: TransformerTorso(dropout=0.1), ["block.dropout"]),
    "batch norm": (lambda: make_mlp(nn.BatchNorm1d(16)), ["1.running_mean", ".eval()"]),
    "batch statistics": (
        lambda: make_mlp(nn.BatchNorm1d(16, track_running_stats=False)),
        ["others in its batch", "BatchNorm1d"],
    ),
    "sequence first": (
        lambda: TransformerTorso(batch_first=False),
        ["block.self_attn", "batch_first"],
    ),
    "a counter": (CallCounter, ['"calls"']),
    "wrong inputs": (lambda: nn.Linear(5, 3), ["[13, 4]", "cannot be multiplied"]),
    "three dimensions": (lambda: nn.Unflatten(1, (2, 2)), ["[batch, features]", "[13, 2, 2]"]),
    "a batch of one": (SqueezedOutput, ["[batch, features]", "[1, 4]"]),
    "a tuple": (TupleOutput, ["one tensor", "Tuple"]),
    "two inputs": (TwoInputs, ["one tensor of observations"]),
    "integers": (IntegerOutput, ["Long", "float32"]),
    "doubles": (lambda: make_mlp().double(), ["0.weight", "float32"]),
    "detached": (lambda: make_mlp(DetachedOutput()), ["no gradient"]),
    "in place": (lambda: make_mlp(nn.Sigmoid(), nn.ReLU(inplace=True)), ["backward", "inplace"]),
}


@pytest.mark.parametrize("fault", INVALID_TORSOS)
def test_invalid_torso_is_rejected_with_cause(dqn, fault):
    make_module, expected_text = INVALID_TORSOS[fault]
    dqn.assert_rejected(
        "train",
        *CARTPOLE_ARGS,
        "--torso",
        save_torso(dqn, make_module()),
        expected_text=["net.pt", *expected_text],
    )


def test_invalid_torso_files_are_rejected(dqn):
    torch.save(make_mlp().state_dict(), dqn.directory / "weights.pt")
    (dqn.directory / "empty.pt").touch()
    archive_bytes = (dqn.directory / save_torso(dqn, make_mlp())).read_bytes()
    (dqn.directory / "cut.pt").write_bytes(archive_bytes[:-100])
    for name in ("weights.pt", "empty.pt", "cut.pt"):
        dqn.assert_rejected(
            "train", *CARTPOLE_ARGS, "--torso", name, expected_text=[name, "torch.jit.script"]
        )
    dqn.assert_rejected("train", *CARTPOLE_ARGS, "--torso", "gone.pt", expected_text="gone.pt")
    dqn.assert_rejected("train", *CARTPOLE_ARGS, "--torso", "net.pth", expected_text="FILE.pt")


@skip_if_sanitized
def test_attention_example_outperforms_dense_network(dqn):
    shutil.copy(ROOT / "docs/examples/objects.py", dqn.directory)
    subprocess.run([sys.executable, "objects.py"], cwd=dqn.directory, check=True)
    env_args = ["--env", "gym:objects:Nearest-v0", "--steps", 10000, *SINGLE_LEARNER_ARGS]
    env_args += ["--eval-every", 0, "--final-episodes", 1000]
    assert read_summary(dqn.train(*env_args, "--torso", "attention.pt"))["eval_return"] > 0.9
    assert read_summary(dqn.train(*env_args))["eval_return"] < 0.7


class EmbeddingTorso(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(16, 8, sparse=sparse)

    def forward(self, x: Tensor) -> Tensor:
        return self.table(x.long()).flatten(1)


def test_sparse_embedding_matches_dense_embedding(dqn):
    env_args = ["--env", "gym:FrozenLake-v1", "--steps", 600, "--eval-every", 0]
    dense, sparse = (
        load_trained_torso(
            dqn.train(*env_args, "--torso", save_torso(dqn, EmbeddingTorso(is_sparse)))
        ).table.weight
        for is_sparse in (False, True)
    )
    torch.testing.assert_close(sparse, dense, atol=1e-3, rtol=0)
    assert (sparse - EmbeddingTorso(True).table.weight).abs().max() > 0.01


def test_onnx_export_of_untrusted_torso_requires_trust(dqn, monkeypatch):
    run = dqn.train(*CARTPOLE_ARGS, "--torso", save_torso(dqn, make_mlp()))
    monkeypatch.setenv("XDG_DATA_HOME", str(dqn.directory / "stranger"))
    completed = run_onnx_export(run)
    assert completed.returncode == 2 and "--trust" in completed.stderr
    assert not (run / "policy.onnx").exists()
    assert run_onnx_export(run, "--trust").returncode == 0
