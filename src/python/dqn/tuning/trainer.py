"""Runs the trainer with a trial's options, and reads its results."""

import json
import re
import statistics
import sys
import tempfile
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..arguments import format_flags
from ..env_sources import CUSTOM_ENV, EnvSource
from ..monitor import CsvTailReader
from ..process import INPUT_ERROR_EXIT_CODE, TrainerProcess

TRIAL_SETTINGS = {"threads": 1, "report": False, "tensorboard": False, "checkpoint": False}
RESERVED_OPTIONS = {*TRIAL_SETTINGS, "seed", "seeds"}  # neither searched nor in the result file
MISSED_TARGET_SECONDS = 1e6  # plus the mean shortfall, for a trial that misses target_return

Settings = dict[str, Any]


class InputError(ValueError):
    pass


class TrialCrash(RuntimeError):
    """A run was killed or its environment failed, which is no evidence about its options."""


class OptionsValidated(Exception):
    """The trainer has validated its options and written config.toml."""


def read_evaluations(run: Path) -> list[tuple[float, float]]:
    path = run / "evaluations.csv"
    rows = CsvTailReader(path).read_new_rows() if path.exists() else []
    return [(step, mean_return) for step, _, mean_return in rows]


@dataclass
class TrialResult:
    value: float
    returns: list[float]
    config_toml: str


class Trainer:
    def __init__(self, base_argv: list[str], objective: str, source: EnvSource | None) -> None:
        self.base_argv, self.objective, self.source = base_argv, objective, source
        self.options = self.resolve_options({})
        env, eval_envs = str(self.options["env"]), self.options["eval_envs"]
        is_external = env.startswith("gym:") or "/" in env or env == CUSTOM_ENV
        shares_env = eval_envs == 0 or (eval_envs == "auto" and self.options["envs"] == 1)
        self.has_single_env = is_external and shares_env  # the trainer opens no further instance

    def run_process(self, settings: Settings, run: Path, on_tick: Any) -> tuple[int, str]:
        """Returns the exit code and the last line of the error message."""
        argv = ["train", *self.base_argv, *format_flags(TRIAL_SETTINGS | settings | {"out": run})]
        result = TrainerProcess(argv, self.source, on_line=lambda _: None).run(on_tick)
        if result.env_error is not None:
            raise result.env_error
        message = result.error_message.strip().rpartition("\n")[2]
        # One searched option may depend on another, as priority_alpha does on prioritized replay.
        match = re.match(r"(\w+) has no effect", message)
        unused_name = match and match[1]
        effective = {k: v for k, v in settings.items() if k.replace("-", "_") != unused_name}
        if len(effective) == len(settings):
            return result.exit_code, message
        print(message.partition(";")[0], file=sys.stderr)
        return self.run_process(effective, run, on_tick)

    def resolve_options(self, settings: Settings) -> Settings:
        """Has the trainer validate `settings`, and kills it once it has written config.toml."""
        with tempfile.TemporaryDirectory(prefix="dqn-tune-") as temp_directory:
            config_path = Path(temp_directory, "run/config.toml")

            def stop_if_validated() -> None:
                if config_path.exists():
                    raise OptionsValidated

            with suppress(OptionsValidated):
                _, message = self.run_process(settings, config_path.parent, stop_if_validated)
                if not config_path.exists():
                    raise InputError(message)
            return tomllib.loads(config_path.read_text())

    def run_seeds(
        self, settings: Settings, seeds: range, on_progress: Any = lambda *_, **__: None
    ) -> TrialResult | None:
        """Polls on_progress(runs). Returns None if the options are invalid or the run diverges."""
        with tempfile.TemporaryDirectory(prefix="dqn-tune-") as temp_directory:
            directory = Path(temp_directory, "run")
            runs = [directory / f"seed-{seed}" for seed in seeds] if len(seeds) > 1 else [directory]
            settings = settings | {"seed": seeds[0], "seeds": len(seeds)}
            exit_code, message = self.run_process(settings, directory, lambda: on_progress(runs))
            if exit_code != 0:
                if exit_code != INPUT_ERROR_EXIT_CODE and "is not finite" not in message:
                    raise TrialCrash(message)
                print(message, file=sys.stderr)
                return None
            on_progress(runs, is_finished=True)
            summaries = [json.loads((run / "summary.json").read_text()) for run in runs]
            if any(summary["status"] == "stopped" for summary in summaries):
                raise TrialCrash("the trainer was stopped by a signal")
            config_toml = (directory / "config.toml").read_text()
        returns = [summary["eval_return"] for summary in summaries]
        if self.objective == "score":
            value = statistics.mean(returns)
        elif all(summary["status"] == "reached_target" for summary in summaries):
            value = statistics.mean(summary["train_seconds"] for summary in summaries)
        else:
            shortfalls = (max(0, self.options["target_return"] - score) for score in returns)
            value = MISSED_TARGET_SECONDS + statistics.mean(shortfalls)
        return TrialResult(value, returns, config_toml)
