import json
import subprocess

import pytest
import torch
from conftest import BUILD, read_summary

HAS_GPU = json.loads(subprocess.check_output([BUILD / "dqn", "machine"]))["cuda"]
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="this build finds no GPU")


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_cuda_device_is_rejected_without_gpu(dqn):
    is_cuda_build = "DQN_CUDA:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
    dqn.assert_rejected(
        "train", "--device", "cuda", expected_text="nvidia-smi" if is_cuda_build else "DQN_CUDA=1"
    )


@requires_gpu
@pytest.mark.parametrize(
    "options", ["catch", "catch --precision bf16", "tmaze", "rainbow --steps 100000 --envs 8"]
)
def test_training_on_gpu_reaches_target_return(dqn, options):
    run = dqn.train(*options.split(), "--device", "cuda")
    assert read_summary(run)["eval_return"] >= (200 if "rainbow" in options else 0.95)


@requires_gpu
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_checkpoints_and_exports_move_between_devices(dqn, devices):
    run = dqn.train("catch", "--steps", 32_000, "--horizon-steps", 100_000, "--device", devices[0])
    dqn("resume", run, "--steps", 100_000, "--device", devices[1])
    assert read_summary(run)["eval_return"] >= 0.95
    assert torch.jit.load(run / "policy.pt")(torch.zeros(1, 10, 10)).device.type == "cpu"
    assert json.loads(dqn("eval", run, "--json").stdout)["mean_return"] >= 0.9
