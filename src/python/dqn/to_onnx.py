"""Converts a policy.pt to ONNX, and checks the result under onnxruntime before writing it.

The model takes `obs` (float32, [batch, ...], raw) and, if the environment has masks, `mask`
(bool, a row for each observation). It gives `q` and `action`. With recurrence or a history it also
takes `state`, zeros at the start of an episode, and gives `next_state`. Needs torch, onnx and
onnxruntime.
"""

import argparse
import io
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from .commands import StrPath, export

TOLERANCE = 1e-5
PART_PREFIX = "obs."  # of the model input for one part of the observation
MAX_BRANCH_DEPTH = 100
VALUE_READING_OPS = {
    *("aten::Bool", "aten::Int", "aten::Float", "aten::item", "aten::equal", "aten::allclose"),
    *("aten::IntImplicit", "aten::FloatImplicit", "aten::ScalarImplicit", "aten::is_nonzero"),
    "prim::tolist",
}


class ExportModule(torch.nn.Module):
    """The policy without its shape check, which ONNX cannot express."""

    def __init__(self, policy: Any, metadata: dict[str, Any], names: list[str]) -> None:
        super().__init__()
        self.value_offset, self.value_scale = policy.value_offset, policy.value_scale
        # The exporter would change the modes of a torso's layers, so it never gets the module.
        self.pruned: Any = prune_branches(policy, metadata) if hasattr(policy, "user") else None
        self.policy = None if self.pruned else policy
        self.actions = metadata["actions"]
        self.frame_count = metadata["observation"].get("frames", 1)
        # See the definition of `act` in export/torchscript.cpp.
        self.choice_tables = [getattr(policy, f"choice_{n}", None) for n in ("columns", "shifts")]
        self.action_starts = getattr(policy, "action_starts", None)  # only with a history
        self.names = names

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        inputs = dict(zip(self.names, tensors, strict=True))
        mask = inputs.pop("mask", None)
        if parts := [inputs.pop(name) for name in self.names if name.startswith(PART_PREFIX)]:
            rows = [part.float().reshape(part.size(0), self.frame_count, -1) for part in parts]
            inputs = {"obs": torch.cat(rows, 2).flatten(1), **inputs}
        network = self.pruned if self.policy is None else self.policy.traced
        q, *state = to_tuple(network(*inputs.values()))
        action = self.select_action(q, mask)
        if self.action_starts is not None:  # mirrors the policy's scripted `set_action`
            choice_count = len(self.action_starts)
            indices = action.reshape(-1, choice_count) - self.action_starts
            state = [torch.cat([state[0][:, :-choice_count], indices.float()], 1)]
        return q * self.value_scale + self.value_offset, action, *state

    def select_action(self, q: Any, mask: Any) -> Any:
        """Mirrors the policy's scripted `act`, which cannot be traced."""
        columns, shifts = self.choice_tables
        if mask is not None:
            if self.actions.get("numbered"):
                mask = mask[:, columns].float().amin(2) > 0
            q = q.masked_fill(~mask, -torch.inf)
        if columns is None:
            return q.argmax(1) + self.actions["start"]
        if self.actions["numbered"]:
            indices = columns[q.argmax(1)]
        else:
            indices = q[:, columns].argmax(2) + columns[:, 0]
        return (indices + shifts).reshape(-1, *self.actions["shape"])


def get_action_values(action: Any, q: Any, metadata: dict[str, Any]) -> Any:
    """Returns the Q-value of each row's action."""
    choices = metadata["actions"].get("choices", [metadata["actions"]])
    counts, starts = (np.array([choice[key] for choice in choices]) for key in ("count", "start"))
    options = action.reshape(len(q), -1) - starts
    if metadata["actions"].get("numbered"):
        return q[np.arange(len(q)), np.ravel_multi_index(tuple(options.T), tuple(counts))]
    return np.take_along_axis(q, options + np.cumsum(counts) - counts, 1).mean(1)


def split_parts(inputs: dict[str, Any], metadata: dict[str, Any]) -> dict[str, Any]:
    """Replaces `obs` by its parts, each in its own dtype."""
    frame_count, part_inputs, start = metadata["observation"]["frames"], {}, 0
    rows = inputs["obs"].reshape(len(inputs["obs"]), frame_count, -1)
    for part in metadata["observation"]["parts"]:
        end = start + int(np.prod(part["shape"]))
        shape = [len(rows), *[frame_count] * (frame_count > 1), *part["shape"]]
        values = rows[:, :, start:end].reshape(shape)
        part_inputs[PART_PREFIX + part["name"]] = values.astype(part["dtype"])
        start = end
    return part_inputs | {name: array for name, array in inputs.items() if name != "obs"}


def join_parts(inputs: dict[str, Any], frame_count: int) -> Any:
    rows = [x.reshape(len(x), frame_count, -1) for name, x in inputs.items() if PART_PREFIX in name]
    return np.concatenate(rows, 2, dtype=np.float32).reshape(len(rows[0]), -1)


def to_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def make_example_inputs(policy: Any, metadata: dict[str, Any], batch_size: int) -> dict[str, Any]:
    """Draws random inputs on the scale of the training data, where the policy records that."""
    rng = np.random.default_rng(batch_size)
    observation, actions = metadata["observation"], metadata["actions"]
    obs = rng.normal(size=(batch_size, int(np.prod(observation["shape"]))))
    if hasattr(policy, "user"):
        # A user's torso may use its inputs as indices, or take their square root.
        obs = rng.random(obs.shape).round(0 if observation["dtype"] == "uint8" else 6)
    elif observation["dtype"] == "uint8":
        obs = rng.integers(observation.get("brightest", 255) + 1, size=obs.shape)
    elif hasattr(policy, "encoder_mean") and len(policy.encoder_mean) == obs.shape[1]:
        obs = obs / policy.encoder_scale.numpy() + policy.encoder_mean.numpy()
    start = 0
    for field in observation["fields"]:
        if count := field["categories"] or field.get("brightest", -1) + 1:
            samples = rng.integers(count, size=(batch_size, field["size"]))
            obs[:, start : start + field["size"]] = field["first"] + samples
        start += field["size"]
    inputs = {"obs": obs.astype(np.float32).reshape(batch_size, *observation["shape"])}
    if actions["masked"]:
        draws = [rng.random((batch_size, c["count"])) for c in actions.get("choices", [actions])]
        # Each choice keeps at least one legal option.
        inputs["mask"] = np.hstack([item <= item.min(1, keepdims=True).clip(0.7) for item in draws])
    _, *state = to_tuple(policy(torch.from_numpy(inputs["obs"])))
    if state:
        inputs["state"] = state[0].numpy()
    return inputs


def is_data_dependent(condition: Any) -> bool:
    """Whether `condition` depends on tensor values, not only on shapes, types and settings."""
    pending, visited = [condition], set()
    while pending:
        value = pending.pop()
        if value.unique() in visited or value.type().kind() == "TensorType":
            continue
        visited.add(value.unique())
        node = value.node()
        inputs = list(node.inputs())
        if node.kind() in VALUE_READING_OPS and "TensorType" in (i.type().kind() for i in inputs):
            return True
        pending += inputs + [output for block in node.blocks() for output in block.outputs()]
    return False


def prune_branches(policy: Any, metadata: dict[str, Any]) -> Any:
    """Returns the policy's network without the branches whose condition is constant.

    Scripted layers check their arguments and choose among kernels in ways that ONNX cannot express.
    """
    graph = torch.jit.freeze(policy, ["traced"], optimize_numerics=False).traced.graph.copy()
    graph.eraseInput(0)

    def set_constant_input(node: Any, index: int, value: bool) -> None:
        graph.setInsertPoint(node)
        node.replaceInput(index, graph.insertConstant(value))
        graph.setInsertPoint(graph.return_node())

    # Under autocast, attention avoids its fused kernels.
    for node in graph.findAllNodes("aten::is_autocast_enabled"):
        for use in node.output().uses():
            set_constant_input(use.user, use.offset, True)
    batches = [make_example_inputs(policy, metadata, batch_size) for batch_size in (1, 2, 7)]
    stacks = [tuple(torch.from_numpy(b[key]) for key in b if key != "mask") for b in batches]
    for _ in range(MAX_BRANCH_DEPTH):
        torch._C._jit_pass_constant_propagation(graph)
        torch._C._jit_pass_dce(graph)
        probe = graph.copy()
        for node in probe.findAllNodes("prim::If", recurse=False):
            probe.registerOutput(node.inputsAt(0))
        probe.makeMultiOutputIntoTuple()
        results = [torch._C._jit_interpret_graph(probe, stack) for stack in stacks]
        branches = graph.findAllNodes("prim::If", recurse=False)
        constant_branches = [
            (node, results[0][i])
            for i, node in enumerate(branches, start=1)
            if len({result[i] for result in results}) == 1
            and not is_data_dependent(node.inputsAt(0))
        ]
        if not constant_branches:
            break
        for node, condition in constant_branches:
            set_constant_input(node, 0, condition)
    return torch._C._create_function_from_graph("traced", graph)


def export_unflatten(graph: Any, tensor: Any, dim: Any, sizes: Any) -> Any:
    """Replaces the exporter's symbolic, which drops the rank that attention then needs."""
    rank = tensor.type().dim() or 2  # unknown only where a head reshapes its rows
    dim = int(dim.node().t("value")) % rank
    shape = graph.op("Shape", tensor)
    leading_dims, trailing_dims = (
        graph.op("Gather", shape, graph.op("Constant", value_t=torch.arange(*ends)))
        for ends in [(0, dim), (dim + 1, rank)]
    )
    parts = [leading_dims] * (dim > 0) + [sizes] + [trailing_dims] * (dim + 1 < rank)
    result = graph.op("Reshape", tensor, graph.op("Concat", *parts, axis_i=0))
    is_list = sizes.node().kind() == "prim::ListConstruct"
    count = sizes.node().inputsSize() if is_list else len(sizes.node().t("value"))
    result.setType(tensor.type().with_sizes([None] * (rank - 1 + count)))
    return result


def convert_to_onnx(policy: Any, metadata: dict[str, Any], parts: bool) -> bytes:
    inputs, buffer = make_example_inputs(policy, metadata, 2), io.BytesIO()
    inputs = split_parts(inputs, metadata) if parts else inputs
    outputs = ["q", "action"] + ["next_state"] * ("state" in inputs)
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.register_custom_op_symbolic("aten::unflatten", export_unflatten, 17)
    module = ExportModule(policy, metadata, list(inputs))  # the trace does not keep it alive
    # The newer exporter cannot read TorchScript.
    torch.onnx.export(
        torch.jit.trace(module, tensors),
        tensors,
        buffer,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in [*inputs, *outputs]},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(model, {"metadata.json": json.dumps(metadata)})
    return bytes(model.SerializeToString())


def compute_max_error(model: bytes, policy: Any, metadata: dict[str, Any], parts: bool) -> float:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    errors = []
    for batch_size in (1, 7, 256):
        inputs = flat_inputs = make_example_inputs(policy, metadata, batch_size)
        if parts:
            inputs = split_parts(flat_inputs, metadata)  # whose dtypes may round the values
            flat_inputs["obs"] = join_parts(inputs, metadata["observation"]["frames"])
        tensors = {name: torch.from_numpy(array) for name, array in flat_inputs.items()}
        torch_action = to_tuple(policy.act(**tensors))[0].numpy()
        tensors.pop("mask", None)
        q, action, *onnx_state = session.run(None, inputs)
        torch_q, *torch_state = to_tuple(policy(**tensors))
        expected = torch_q.numpy()
        next_state = [policy.set_action(s, torch.from_numpy(action)).numpy() for s in torch_state]
        errors += [np.abs(a - b).max() for a, b in zip(onnx_state, next_state, strict=True)]
        # Actions may differ only between nearly equal values.
        values = [get_action_values(a, expected, metadata) for a in (action, torch_action)]
        regret = np.ptp(values, axis=0).max() / 2
        value_scale = max(policy.value_scale, np.abs(expected).max())
        errors.append(np.maximum(np.abs(q - expected).max(), regret) / value_scale)
    return float(np.max(errors))


def write_onnx(source: Path, out: Path, parts: bool) -> float:
    """Runs the code in `source`, and returns the maximum error. Raises ValueError if unsuitable."""
    if out.is_file() and out.stat().st_size and b"metadata.json" not in out.read_bytes():
        raise ValueError(
            f"{out} exists, and is no policy that dqn wrote; choose another name, or remove it"
        )
    with warnings.catch_warnings(action="ignore"):  # TorchScript's deprecation
        extra_files = {"metadata.json": ""}
        policy = torch.jit.load(source, _extra_files=extra_files)
        metadata = json.loads(extra_files["metadata.json"])
        if parts and "parts" not in metadata["observation"]:
            raise ValueError("the policy has no parts: its observation is one array")
        try:
            model = convert_to_onnx(policy, metadata, parts)
        except RuntimeError as cause:
            reason = str(cause).splitlines()[0]
            raise ValueError(f"cannot convert the policy to ONNX: {reason}") from cause
        error = compute_max_error(model, policy, metadata, parts)
    if not error <= TOLERANCE:
        raise RuntimeError(f"the ONNX model's relative error {error:.1e} exceeds {TOLERANCE}")
    temp_path = out.with_suffix(".onnx.partial")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        temp_path.write_bytes(model)
        temp_path.replace(out)
    except OSError as cause:
        temp_path.unlink(missing_ok=True)
        raise RuntimeError(f"cannot write {out}: {cause.strerror}") from cause
    return error


def export_onnx(run: StrPath, out: Path, trust: bool, parts: bool, risk: float | None) -> float:
    """The trainer checks trust in the torso, and writes a copy with all other code regenerated."""
    with tempfile.TemporaryDirectory(prefix="dqn-") as temp_directory:
        policy_path = export(run, Path(temp_directory, "policy.pt"), trust=trust, risk=risk)
        return write_onnx(policy_path, out, parts)


def main() -> int:
    parser = argparse.ArgumentParser("dqn-onnx", description=__doc__)
    parser.add_argument("policy", type=Path, help="a run directory, or its policy.pt")
    parser.add_argument("--out", type=Path, help="by default, policy.onnx beside policy.pt")
    parser.add_argument("--parts", action="store_true", help="make each part an input, obs.NAME")
    parser.add_argument("--trust", action="store_true", help="run a torso that is not yet trusted")
    args = parser.parse_args()
    source = args.policy / "policy.pt" if args.policy.is_dir() else args.policy
    out = args.out or source.with_suffix(".onnx")
    try:
        if out.suffix != ".onnx":
            raise ValueError(f"--out must end in .onnx, not {out}")
        error = export_onnx(args.policy, out, args.trust, args.parts, risk=None)
    except (ValueError, RuntimeError) as cause:
        print(cause, file=sys.stderr)
        return 2 if isinstance(cause, ValueError) else 1
    print(f"Wrote {out}, within {error:.1e} of policy.pt under onnxruntime")
    return 0
