"""Compares each export format with the trainer's in-memory network."""

import ctypes
import itertools
import json
import subprocess

import dqn as package
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import BUILD
from support.tasks import SPACES, flatten_observation

GYM_CONFIG = 'env = "gym:support.tasks:RandomSpaceEnv"; steps = 600; eval_every = 0'
CAR_CONFIG = 'env = "mountaincar"; steps = 1500'
CASES = {
    "plain": f"{CAR_CONFIG}; normalize = false; layer_norm = false",
    "dueling": f"{CAR_CONFIG}; dueling = true",
    "noisy": f"{CAR_CONFIG}; noisy = true; hidden = [33]",
    "categorical": f"{CAR_CONFIG}; head = 'categorical'; v_min = -100",
    "quantile": f"{CAR_CONFIG}; head = 'quantile'; atoms = 9; munchausen = true; risk = 0.3",
    "all": f"{CAR_CONFIG}; head = 'categorical'; v_min = -100; "
    "dueling = true; noisy = true; hidden = [9]",
    "implicit": f"{CAR_CONFIG}; head = 'implicit'; risk = 0.3; dueling = true; train_every = 16",
    "cautious": f"{CAR_CONFIG}; head = 'categorical'; risk = 0.3; train_every = 16",
    "nested": f"{GYM_CONFIG}; env_kwargs = 'space=nested'",
    "discrete": f"{GYM_CONFIG}; env_kwargs = 'space=discrete, masks=none'",
    "image": f"{GYM_CONFIG}; env_kwargs = 'space=image'; normalize = false",
    "matrix": f"{GYM_CONFIG}; env_kwargs = 'space=matrix'; head = 'quantile'; dueling = true",
    "table": "steps = 5000; agent = 'tabular'; double = false; n_step = 1; layer_norm = false",
}


def format_observations(observations):
    return " ".join(map(str, observations.ravel()))


class ExportedPolicy:
    def __init__(self, name, directory):
        self.name, self.directory, self.file = name, directory, directory / "policy.pt"
        rng = np.random.default_rng(0)
        if space := SPACES.get(name):
            space.seed(0)
            rows = np.stack([flatten_observation(space, space.sample()) for _ in range(256)])
            self.observations = rows.reshape(256, *space.shape or [-1])
        else:
            scale = [1, 1] if name == "table" else [1, 0.05]
            self.observations = (rng.uniform(-1, 1, (256, 2)) * scale).astype(np.float32)
        (directory / "config.toml").write_text(CASES[name].replace("; ", "\n"))
        command = [BUILD / "probe", "values", directory / "config.toml", self.file]
        probe_output = subprocess.check_output(
            command, input=format_observations(self.observations), text=True
        )
        self.values = np.reshape(json.loads(probe_output), (256, -1))
        assert np.ptp(self.values, axis=0).min() > 0.001
        self.mask = rng.permuted(np.indices(self.values.shape)[1], axis=1) > 0
        self.first_action = -1 if space else 0
        self.is_masked = name in ("nested", "image", "matrix")

    def assert_outputs_match(self, values, actions, mask=None):
        expected = self.values[: len(values)]
        assert np.abs(values - expected).max() <= 1e-5 * max(1, np.abs(expected).max())
        masked_values = values if mask is None else np.where(mask, values, -np.inf)
        # Values that differ inside the network may round to the same Q-value.
        action_indices = np.int64(actions) - self.first_action
        assert np.array_equal(
            masked_values[np.arange(len(masked_values)), action_indices], masked_values.max(1)
        )


@pytest.fixture(scope="module", params=CASES)
def exported_policy(request, tmp_path_factory):
    return ExportedPolicy(request.param, tmp_path_factory.mktemp(request.param))


def test_torchscript_matches_network_in_python_and_cpp(exported_policy):
    policy, observations = torch.jit.load(exported_policy.file), exported_policy.observations
    for batch_size in (1, 7, 256):
        obs, mask = torch.from_numpy(observations[:batch_size]), exported_policy.mask[:batch_size]
        exported_policy.assert_outputs_match(
            policy(obs).numpy(), policy.act(obs, torch.from_numpy(mask)).numpy(), mask
        )
    command = [BUILD / "load_policy", exported_policy.file, *map(str, observations.shape)]
    output = subprocess.check_output(command, input=format_observations(observations), text=True)
    rows = np.loadtxt(output.splitlines(), ndmin=2)
    exported_policy.assert_outputs_match(rows[:, 1:], rows[:, 0])


def test_c_header_matches_network(dqn, exported_policy):
    if exported_policy.name == "table":
        dqn.assert_rejected("export", exported_policy.file, "--out", "my.h", expected_text="table")
        return
    dqn("export", exported_policy.file, "--out", "my-policy.h")
    (dqn.directory / "use.c").write_text(
        '#include "my-policy.h"\n'
        "int run(const float *obs, const unsigned char *mask, float *q) {\n"
        "  my_policy_q(obs, q);\n  return my_policy_act(obs, mask);\n}\n"
    )
    strict_flags = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "use.c"]
    for command in (
        ["cc", "-std=c99", "-nostdlib", "-fno-stack-protector", "-Wl,-z,defs", "-shared", "-fPIC"],
        ["c++", "-xc++", "-fsyntax-only"],
    ):
        subprocess.run([*command, *strict_flags], cwd=dqn.directory, check=True)
    (dqn.directory / "flags.cpp").write_text(
        'extern "C" {\n#include "my-policy.h"\n'
        "int run(const float *obs, const unsigned char *mask, float *q) {\n"
        "  int legal[MY_POLICY_ACTIONS];\n  my_policy_q(obs, q);\n"
        "  if (!mask) return my_policy_act(obs, nullptr);\n"
        "  for (int a = 0; a < MY_POLICY_ACTIONS; ++a) legal[a] = 256 * mask[a];\n"
        "  return my_policy_act(obs, legal);\n}\n}\n"
    )
    command = ["c++", "-shared", "-fPIC", "flags.cpp", "-o", "b.out"]
    subprocess.run(command, cwd=dqn.directory, check=True)
    # dlopen caches a library by its path, and pytest reuses the directory of a test that passed.
    c_functions = [
        ctypes.CDLL(
            (dqn.directory / name).rename(dqn.directory / f"{exported_policy.name}-{name}")
        ).run
        for name in ("a.out", "b.out")
    ]
    values = np.zeros(exported_policy.values.shape, np.float32)
    for c_function, mask in itertools.product(
        c_functions, [exported_policy.mask, None][: 2 - exported_policy.is_masked]
    ):
        actions = [
            c_function(obs.ctypes, None if mask is None else mask[row].ctypes, values[row].ctypes)
            for row, obs in enumerate(exported_policy.observations)
        ]
        exported_policy.assert_outputs_match(values, actions, mask)


def test_onnx_matches_network(exported_policy):
    onnx_path = package.export(exported_policy.directory, exported_policy.directory / "policy.onnx")
    session = onnxruntime.InferenceSession(onnx_path)
    for batch_size in (1, 7, 256):
        inputs = {"obs": exported_policy.observations[:batch_size]}
        if exported_policy.is_masked:
            inputs["mask"] = exported_policy.mask[:batch_size]
        exported_policy.assert_outputs_match(
            *session.run(["q", "action"], inputs), inputs.get("mask")
        )


def test_torchscript_applies_mask_and_stores_metadata(dqn):
    run = dqn.train("grid", "--seed", 4)
    dqn("export", run, "--out", "shipped/grid.pt")
    extra_files = {"metadata.json": ""}
    policy = torch.jit.load(dqn.directory / "shipped/grid.pt", _extra_files=extra_files)

    cells = torch.tensor([[1, 2 / 3], [2 / 3, 1]], dtype=torch.float64)
    assert torch.equal(policy(cells), torch.jit.load(run / "policy.pt")(cells))
    assert policy.act(cells).tolist() == [3, 1]
    assert policy.act(cells).dtype == torch.int64
    for dtype in (torch.bool, torch.int8, torch.float32):
        mask = torch.tensor([[1, 0, 0, 0], [0, 1, 1, 0]], dtype=dtype)
        assert policy.act(cells, mask).tolist() == [0, 1]
    with pytest.raises(torch.jit.Error, match=r"shape \[batch, 2\]"):
        policy(cells[0])

    metadata = json.loads(extra_files["metadata.json"])
    assert metadata["observation"]["shape"] == [2]
    assert metadata["actions"]["names"] == ["up", "down", "left", "right"]
    assert metadata["options"]["seed"] == 4
    assert metadata["options"]["hidden"] == [64, 64]
    assert sum(parameter.numel() for parameter in policy.parameters()) == 4612


def test_export_overwrites_only_previous_exports(dqn):
    run = dqn.train("grid", "--episodes", 5)
    (dqn.directory / "own.h").write_text("struct Simulator;")
    torch.jit.script(torch.nn.Linear(2, 2)).save(dqn.directory / "own.pt")
    (dqn.directory / "own.onnx").write_text("someone's model")
    for extension in ("h", "pt", "onnx"):
        unrelated_file = dqn.directory / f"own.{extension}"
        original_bytes = unrelated_file.read_bytes()
        with pytest.raises(ValueError, match="is no policy that dqn wrote"):
            package.export(run, unrelated_file)
        assert unrelated_file.read_bytes() == original_bytes
        for _ in range(2):
            package.export(package.load(run), dqn.directory / f"policy.{extension}")


def test_export_never_overwrites_policy_of_run(dqn):
    source_run, other_run = (
        dqn.train("grid", "--episodes", 5, "--head", "quantile") for _ in range(2)
    )
    (dqn.directory / "link").symlink_to(other_run)
    original_bytes = [(run / "policy.pt").read_bytes() for run in (source_run, other_run)]
    for output_path in (other_run / "policy.pt", "link/policy.pt"):
        dqn.assert_rejected(
            "export", source_run, "--out", output_path, expected_text="policy of a run"
        )
    dqn.assert_rejected(
        "export",
        source_run,
        "--out",
        source_run / "policy.pt",
        "--risk",
        0.5,
        expected_text="of a run",
    )
    assert [(run / "policy.pt").read_bytes() for run in (source_run, other_run)] == original_bytes
    dqn("export", source_run, "--out", source_run / "policy.pt")


def test_report_overwrites_only_previous_reports(dqn):
    runs = [dqn.train("grid", "--episodes", 5) for _ in range(2)]
    for name, arguments in [("notes.html", ["--out", "notes.html"]), ("comparison.html", runs[1:])]:
        (dqn.directory / name).write_text("<title>My notes</title>")
        dqn.assert_rejected(
            "report", runs[0], *arguments, expected_text=[name, "is not a dqn report"]
        )
        assert (dqn.directory / name).read_text() == "<title>My notes</title>"
        (dqn.directory / name).unlink()
        for _ in range(2):
            dqn("report", runs[0], *arguments)
