"""The command dqn-tune, and the TOML file that it writes."""

import argparse
import os
import statistics
import sys
import tomllib
import warnings
from contextlib import ExitStack
from pathlib import Path

import optuna
import sqlalchemy

from ..env_sources import EnvSource
from . import __doc__ as description
from .search import Search
from .space import check_space, read_space
from .study import StudyConfig, TuningResult
from .trainer import MISSED_TARGET_SECONDS, RESERVED_OPTIONS, InputError, Trainer, TrialCrash

FILE_HEADER = "# Written by dqn-tune"


def parse_arguments() -> tuple[StudyConfig, list[str]]:
    parser = argparse.ArgumentParser(
        "dqn-tune", description=description, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    add_arg = parser.add_argument
    add_arg("preset", help="the preset or TOML file that trials start from; the first argument")
    add_arg("--space", type=Path, help="a TOML file of the options to search")
    add_arg("--objective", help="score, or time, which needs --target-return")
    add_arg("--trials", type=int, help="total over all workers; 100 unless --minutes is given")
    add_arg("--minutes", type=float, help="time limit of this worker's search")
    add_arg("--jobs", type=int, help="concurrent trials; one per core, or 1 for a single-copy env")
    add_arg("--seeds", type=int, help="seeds per trial")
    add_arg("--seed", type=int, help="first seed of each trial")
    add_arg("--confirm-seeds", type=int, help="seeds per confirmation run")
    add_arg("--storage", help="a database URL; give one with a password in DQN_STORAGE instead")
    add_arg("--heartbeat", type=int, help="interval in seconds; a trial that misses two fails")
    add_arg("--out", type=Path, help="the TOML file to write; the study is stored beside it as .db")
    args, flags = parser.parse_known_args()
    if any("://" in arg for arg in [args.preset, *flags]):
        parser.error("a URL goes after --storage")
    return StudyConfig(**vars(args)), flags


def run_study(config: StudyConfig, flags: list[str], source: EnvSource | None) -> TuningResult:
    """`flags` apply to every run. With `source`, this process provides the environments."""
    if config.out.exists() and not config.out.read_text(errors="replace").startswith(FILE_HEADER):
        raise InputError(f"--out: {config.out} exists, and was not written by dqn-tune")
    if source and source.is_instance and (config.jobs or 1) > 1:
        raise InputError(f"jobs={config.jobs} cannot share one object; pass a function as env")
    space = read_space(config.space)
    trainer = Trainer([config.preset, *flags], config.objective, source)
    if config.objective == "time" and "target_return" not in trainer.options:
        raise InputError("--objective time needs --target-return")
    if trainer.options["final_episodes"] == 0:
        raise InputError("final_episodes must be above 0, or a trial has no score")
    config.jobs = config.jobs or (1 if trainer.has_single_env else len(os.sched_getaffinity(0)))
    with ExitStack() as cleanup:
        cleanup.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        cleanup.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        check_space(trainer, space)
        config.out.parent.mkdir(parents=True, exist_ok=True)
        search = Search(config, trainer, space)
        search.run_trials()
        best, seeds = search.confirm_best_trial(), search.test_seeds

    mean_return, min_return = statistics.mean(best.returns), min(best.returns)
    score = f"mean greedy return {mean_return:.5g} (worst {min_return:.5g})"
    if config.objective == "time":
        has_missed = best.value >= MISSED_TARGET_SECONDS
        score += ", and not all reached the target" if has_missed else f", in {best.value:.3g} s"
    verdict = f"On fresh seeds {seeds[0]} to {seeds[-1]}: {score}."
    lines = best.config_toml.splitlines(keepends=True)
    body = "".join(line for line in lines if line.split(" = ")[0] not in RESERVED_OPTIONS)
    temp_path = config.out.with_suffix(f".{os.getpid()}.partial")
    temp_path.write_text(f"{FILE_HEADER}. {verdict}\n{body}")
    temp_path.replace(config.out)
    searched_names = {name.replace("-", "_") for name in space}
    options = {k: v for k, v in tomllib.loads(best.config_toml).items() if k in searched_names}
    summary = f"{len(search.get_finished_trials())} trials in study {search.study.study_name}."
    return TuningResult(config.out, options, best.returns, f"{summary} {verdict}")


def main() -> None:
    try:
        result = run_study(*parse_arguments(), source=None)
        print(f"{result.verdict}\nWrote {result.path}")
    except (InputError, sqlalchemy.exc.SQLAlchemyError, ImportError, OSError) as error:
        print(f"dqn-tune: {str(error).splitlines()[0]}", file=sys.stderr)
        sys.exit(2)
    except TrialCrash as error:
        print(f"dqn-tune: {error}; rerun the same command to resume the study", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("dqn-tune: stopped; rerun the same command to resume the study", file=sys.stderr)
        sys.exit(130)
