"""The same update of the Nature network in PyTorch, with replay on the device."""

import argparse
import copy
import json
import time
from typing import Any

import torch
from torch import nn

CAPACITY, TAU = 4096, 0.025


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["eager", "compiled"])
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--updates", type=int, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    is_on_gpu = args.device == "cuda"
    torch.set_default_device(args.device)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    layers = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()]
    layers += [nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()]
    online_network = nn.Sequential(*layers, nn.Linear(512, 6)).to(memory_format=torch.channels_last)
    target_network = copy.deepcopy(online_network).requires_grad_(False)
    optimizer = torch.optim.Adam(
        online_network.parameters(), 1e-4, fused=True, capturable=is_on_gpu
    )
    frames = torch.randint(256, (CAPACITY + 4, 84, 84), dtype=torch.uint8)
    actions, rewards = torch.randint(6, (CAPACITY,)), torch.randn(CAPACITY)

    def compute_loss(indices: Any) -> Any:
        frame_windows = frames[indices[:, None] + torch.arange(5)]
        observations, next_observations = (
            (frame_stack / 255).contiguous(memory_format=torch.channels_last)
            for frame_stack in (frame_windows[:, :4], frame_windows[:, 1:])
        )
        with torch.autocast(args.device, torch.bfloat16, args.precision == "bf16", False):
            selected_values = (
                online_network(observations).gather(1, actions[indices, None])[:, 0].float()
            )
            targets = rewards[indices] + 0.99 * target_network(next_observations).amax(1).float()
        return nn.functional.huber_loss(selected_values, targets)

    loss_function = torch.compile(compute_loss) if args.mode == "compiled" else compute_loss

    def update_weights() -> None:
        optimizer.zero_grad()
        loss_function(torch.randint(CAPACITY, (args.batch,))).backward()
        nn.utils.clip_grad_norm_(online_network.parameters(), 10)
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(
                list(target_network.parameters()), list(online_network.parameters()), TAU
            )

    run_update = update_weights
    if is_on_gpu:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            for _ in range(5):
                update_weights()
            torch.cuda.synchronize()
    if is_on_gpu and args.mode == "compiled":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            update_weights()
        run_update = graph.replay

    def time_updates(update_count: int) -> float:
        start_time = time.perf_counter()
        for _ in range(update_count):
            run_update()
        online_network[0].bias.sum().item()
        return time.perf_counter() - start_time

    time_updates(3)
    print(json.dumps({"us_per_update": time_updates(args.updates) / args.updates * 1e6}))


if __name__ == "__main__":
    main()
