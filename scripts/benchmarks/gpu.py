"""Times a Nature network update in dqn and in PyTorch on one device. scripts/gpu runs this."""

import argparse

from .measurement import ALL_CORES, print_header, print_row, run_peer, run_training
from .workload import make_nature_options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--updates", type=int, default=2000)
    args = parser.parse_args()
    columns = ["Batch", "Precision", "dqn", "Eager PyTorch", "Compiled PyTorch"]
    print_header(f"Microseconds per update of the Nature network, on {args.device}", columns)
    for batch_size in (32, 256):
        for precision in ("fp32", "bf16"):
            device_options = ["--device", args.device, "--precision", precision]
            # Subtracting two runs excludes device initialization, as the peers' warm-up does.
            short_seconds, long_seconds = (
                run_training(
                    [*make_nature_options(batch_size, update_count), *device_options]
                ).summary["train_seconds"]
                for update_count in (args.updates, 3 * args.updates)
            )
            dqn_microseconds = (long_seconds - short_seconds) / (2 * args.updates) * 1e6
            peer_arguments = [*device_options, "--batch", batch_size, "--updates", args.updates]
            peer_microseconds = [
                run_peer("torch_update", [mode, *peer_arguments], ALL_CORES).microseconds_per_update
                for mode in ("eager", "compiled")
            ]
            print_row(
                batch_size,
                precision,
                f"{dqn_microseconds:.0f}",
                *(
                    f"{microseconds:.0f} ({microseconds / dqn_microseconds:.1f}x)"
                    for microseconds in peer_microseconds
                ),
            )


main()
