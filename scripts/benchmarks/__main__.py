"""Times this trainer, and prints Markdown tables. docs/performance.md gives the method."""

import argparse
import random
from pathlib import Path

from . import (
    arcade,
    baselines,
    behaviour,
    bridge,
    build_comparison,
    defaults,
    features,
    health_warnings,
    offline,
    peer_comparison,
    pqn,
    python_package,
    report,
    scaling,
    selection,
    small_tasks,
    spaces,
    standalone,
    tasks,
    trading,
    tutorial,
    wide_inputs,
)
from .measurement import get_machine_info
from .peers.shared_settings import parse_widths
from .workload import LARGE_WORKLOAD, MEDIUM_WORKLOAD, SMALL_WORKLOAD, Workload

SUITES = {
    "peers": "every trainer on the three  standard networks, or on the one given by --hidden",
    "against": "this build compared with the executable given by --other",
    "shapes": "random and extreme shapes, compared with stock LibTorch and the JAX program",
    "wide": "the default options on large observations, compared with the FLOP lower bound",
    "variants": "the cost of each variant",
    "drift": "time and memory over a million updates",
    "crowd": "one concurrent run per core",
    "scores": "the presets' returns in Gymnasium",
    "bridge": "what the Gymnasium bridge adds to a step",
    "python": "dqn.train and predict, compared with the command and Stable-Baselines3",
    "checkpoints": "the share of a run that periodic checkpoints take, with a 1 GB replay",
    "report": "what the report adds to a run, and the page of a million episodes",
    "arcade": "steps per second on MinAtar and Atari, compared with Stable-Baselines3",
    "pqn": "PQN's steps per second on MinAtar's shapes, compared with a JAX program",
    "bsuite": "the default and explore presets on DeepMind's Behaviour Suite",
    "offline": "exact scores from logs, and the coverage of their estimates",
    "estimates": "the coverage of off-policy intervals, under three kinds of logging policy",
    "d3rlpy": "learning from logs of CartPole and LunarLander, compared with d3rlpy's DiscreteCQL",
    "logs": "the time and memory that logs take to read",
    "frames": "the memory that a million Atari transitions take",
    "markets": "the trading preset on the planted market and on random walks",
    "prices": "the time and memory that price files take to read",
    "ranks": "one MPI rank compared with two, and the terms of the cost model",
    "features": "updates, commands, interfaces and exports, compared with their lower bounds",
    "defaults": "the default options on exact and structured tasks, and Stable-Baselines3's",
    "baselines": "training from a mediocre rule, and the coverage of the comparison with it",
    "explain": "the ranking of planted inputs, and the return of the tree",
    "spaces": "the default options on Dict observations, MultiDiscrete actions and goals",
    "hindsight": "the time to solve bit flipping, compared with Stable-Baselines3's HER",
    "units": "the default options on Taxi and CartPole, with their rewards in other units",
    "verdicts": "the warnings on failing runs and on healthy ones",
    "selection": "the regret of the exported policy, on noisy and unstable tasks",
    "tutorial": "the tutorial's grid, compared with exact value iteration",
    "toys": "the default preset on Taxi, FrozenLake and Blackjack, and their optimal returns",
    "tabular": "tabular Q-learning compared with DQN, as the grid grows",
    "race": "the presets' time compared with Stable-Baselines3 with the Zoo's settings",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="\n".join(f"{name:12}{description}" for name, description in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suite", nargs="?", choices=SUITES, default="peers")
    parser.add_argument("--hidden", type=parse_widths, help="hidden layer widths, such as 100,50")
    parser.add_argument("--inputs", type=int, default=8)
    parser.add_argument("--actions", type=int, default=4)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3, help="interleaved runs per median")
    parser.add_argument(
        "--seed", type=int, default=100, help="seed of the random shapes, or of the first run"
    )
    parser.add_argument(
        "--count", type=int, help="number of shapes or seeds; 20, or fewer for the slow suites"
    )
    parser.add_argument("--alone", action="store_true", help="skip Stable-Baselines3 in `defaults`")
    parser.add_argument(
        "--tasks", nargs="+", choices=tasks.GYMNASIUM_IDS, default=list(tasks.GYMNASIUM_IDS)
    )
    parser.add_argument("--preset", help="preset to score instead of each task's own")
    parser.add_argument(
        "--other", type=Path, default=Path("dqn"), help="another build's executable"
    )
    parser.add_argument("--only", default="", help="run only the rows whose name contains this")
    args = parser.parse_args()

    default_counts = {
        "defaults": 5,
        "spaces": 5,
        "selection": 4,
        "estimates": 2,
        "baselines": 3,
        "explain": 10,
    }
    args.count = args.count or default_counts.get(args.suite, 20)
    custom_workloads = []
    if args.hidden:
        custom_workloads = [
            Workload("synthetic", args.inputs, tuple(args.hidden), args.actions, args.batch)
        ]
    machine_info = get_machine_info()
    peak_gflops = machine_info["fp32_peak_gflops"]
    core_count, simd_target = machine_info["cpus"], machine_info["simd"]
    print(f"{core_count} cores, {simd_target}, {peak_gflops:.0f} GFLOP/s a core in fp32")
    match args.suite:
        case "peers":
            peer_comparison.compare_peers(
                custom_workloads or [SMALL_WORKLOAD, MEDIUM_WORKLOAD, LARGE_WORKLOAD],
                args.rounds,
                args.only,
            )
        case "baselines":
            baselines.compare_starts(args.seed, args.count, args.only)
            baselines.measure_coverage(args.seed)
        case "explain":
            baselines.score_explanations(args.seed, args.count)
        case "against":
            build_comparison.compare_builds(args.other, args.rounds, args.seed, args.only)
        case "shapes":
            rng = random.Random(args.seed)
            random_workloads = [
                peer_comparison.make_random_workload(rng) for _ in range(args.count)
            ]
            peer_comparison.compare_shapes(
                custom_workloads or peer_comparison.EXTREME_WORKLOADS + random_workloads
            )
        case "wide":
            wide_inputs.time_updates(args.rounds)
        case "variants":
            standalone.time_variants(args.rounds)
        case "drift":
            standalone.measure_drift()
        case "crowd":
            standalone.measure_contention(args.rounds)
        case "bridge":
            bridge.measure_overhead(args.rounds)
        case "python":
            python_package.compare_interfaces(args.rounds)
        case "checkpoints":
            standalone.time_checkpoints()
        case "scores":
            tasks.print_scores(args.tasks, args.seed, args.count, args.preset)
        case "tutorial":
            tutorial.print_scores(args.seed, args.count)
        case "report":
            report.measure_costs(args.rounds)
        case "arcade":
            arcade.compare_throughput(args.rounds, args.only)
        case "pqn":
            pqn.compare_throughput(args.rounds)
        case "bsuite":
            behaviour.print_scores(args.seed, args.only)
        case "offline":
            offline.print_scores(args.seed, args.only)
        case "estimates":
            from .offline.estimates import print_coverage

            print_coverage(args.seed, args.count, args.only)
        case "d3rlpy":
            offline.compare_with_d3rlpy(args.seed)
        case "logs":
            offline.time_log_loading()
        case "frames":
            arcade.measure_memory()
        case "markets":
            trading.print_market_returns(args.seed, args.count)
        case "prices":
            trading.time_price_loading(args.rounds)
        case "ranks":
            scaling.compare_rank_counts(args.rounds)
        case "features":
            features.print_ranking(args.only)
        case "defaults":
            defaults.print_scores(
                args.preset or "default", args.seed, args.count, not args.alone, args.only
            )
        case "spaces":
            spaces.print_scores(args.seed, args.count, args.only)
        case "hindsight":
            spaces.compare_hindsight(args.seed, args.rounds, args.only)
        case "units":
            defaults.compare_reward_scales(args.seed)
        case "verdicts":
            health_warnings.print_warnings(args.seed, args.only)
        case "selection":
            selection.print_regrets(args.seed, args.count, args.only)
        case "toys":
            small_tasks.print_toy_text_scores(args.seed, args.count)
        case "tabular":
            small_tasks.compare_tabular_with_dqn(args.seed, args.count)
        case "race":
            tasks.compare_with_zoo(args.tasks, args.seed)


main()
