"""The trainer's commands, as functions."""

import json
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from .arguments import check_option_names, format_flags, save_torso
from .env_sources import CUSTOM_ENV, EnvSource, make_env_source
from .monitor import Callback, Monitor
from .options import Options
from .process import TrainerProcess, capture_output
from .run import ReportPage, Run

if TYPE_CHECKING:
    from .policy import Policy
    from .tuning.study import TuningResult

StrPath = str | os.PathLike[str]


def train(
    env: Any = None,
    preset: StrPath | None = None,
    *,
    callback: Callback | None = None,
    verbose: bool = True,
    **options: Unpack[Options],
) -> Run:
    """Trains a policy, and returns the run.

    `env` is an ID, a `gymnasium.Env`, a function that makes one, or a vector environment. `preset`
    is a preset's name or a TOML file. `callback` gets each `Episode` and `Evaluation`, and stops
    the run by returning False. An interrupt or an exception is raised once the run is saved.
    `data` may be several paths, or a DataFrame or a Minari dataset, whose training columns are
    then copied to the run directory. `baseline` may be a function from an observation to an
    action, a run or a policy.
    """
    with ExitStack() as cleanup:
        source, settings = resolve_options(env, options, cleanup)
        preset_args = [] if preset is None else [format_preset(preset)]
        argv = ["train", *preset_args, *format_flags(settings)]
        return run_training(argv, source, callback, verbose)


def resume(
    run: StrPath,
    env: Any = None,
    *,
    callback: Callback | None = None,
    verbose: bool = True,
    trust: bool = False,
    **options: Unpack[Options],
) -> Run:
    """Continues a stopped run, or extends one to more `steps`.

    Objects and functions that were its `env` or `baseline` must be given again, unless `run` is
    the result of `train`.
    """
    source, settings = resolve_options(resolve_env(run, env), add_run_baseline(run, options))
    if source.env is not None:  # the options that derive from it keep their stored values
        del settings["env"]
        if source.is_instance:
            del settings["envs"]
        if settings.get("env_kwargs") == "":
            del settings["env_kwargs"]
    argv = ["resume", format_path(run), *format_flags(settings), *["--trust"] * trust]
    return run_training(argv, source, callback, verbose)


def evaluate(
    run: StrPath,
    env: Any = None,
    *,
    trust: bool = False,
    record: StrPath | None = None,
    episode_seed: int | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Plays `episodes` greedy episodes (default 100) and returns the result of `dqn eval --json`.

    `record` is a new CSV file to log them in. With `data`, it estimates the return from that log.
    `episode_seed` plays just that episode, such as the summary's `worst_seed`.
    """
    for name in options.keys() & {"eval_episodes", "n_eval_episodes"}:
        raise ValueError(f"unknown option {name!r}; did you mean 'episodes'?")
    with ExitStack() as cleanup:
        is_on_log = "data" in options
        env = env if is_on_log else resolve_env(run, env)
        source, settings = resolve_options(
            env, options if is_on_log else add_run_baseline(run, options), cleanup
        )
        if source.is_instance:
            del settings["envs"]
        if record is not None:
            settings["record"] = format_path(record)
        if episode_seed is not None:
            settings["episode_seed"] = episode_seed
        argv = ["eval", format_path(run), "--json", *format_flags(settings), *["--trust"] * trust]
        return dict(json.loads(capture_output(argv, source)))


def explain(
    run: StrPath,
    env: Any = None,
    *,
    observation: Any = None,
    action_masks: Any = None,
    trust: bool = False,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Returns the result of `dqn explain --json`, whose `importance` has a number for each input.

    That is the explanation that training stored, unless `env` or an option such as `episodes` asks
    for a new one. `observation` and `action_masks`, as for `predict`, choose the `decision`.
    """
    is_stored = env is None and not options and Path(run, "explanation.json").exists()
    source, settings = resolve_options(None if is_stored else resolve_env(run, env), options)
    if source.is_instance:
        del settings["envs"]
    if observation is not None:
        settings |= load(run, trust=trust)._format_decision(observation, action_masks)
    argv = ["explain", format_path(run), "--json", *format_flags(settings), *["--trust"] * trust]
    return dict(json.loads(capture_output(argv, source)))


def load(run: StrPath, *, trust: bool = False) -> "Policy":
    """Loads the policy of a run directory or a policy.pt. `trust` lets an untrusted torso run."""
    from .policy import Policy

    return Policy(run, trust=trust)


def export(
    run: StrPath,
    out: StrPath,
    *,
    trust: bool = False,
    parts: bool = False,
    risk: float | None = None,
) -> Path:
    """Writes a run's policy as TorchScript (.pt), ONNX (.onnx) or a C header (.h).

    With `parts`, an ONNX model has an input for each part of a Dict or Tuple observation. `risk`
    replaces the value that a distributional head was trained with.
    """
    if Path(out).suffix == ".onnx":
        from .to_onnx import export_onnx

        export_onnx(run, Path(out), trust, parts, risk)
    else:
        flags = ["--trust"] * trust + ["--risk", str(risk)] * (risk is not None)
        capture_output(["export", format_path(run), "--out", format_path(out), *flags])
    return Path(out)


def compare(*runs: StrPath, out: StrPath = "comparison.html") -> ReportPage:
    """Writes one report of several runs, which a notebook displays."""
    capture_output(["report", *map(format_path, runs), "--out", format_path(out)])
    return ReportPage(Path(out).absolute())


def tune(
    env: Any = None,
    preset: StrPath = "default",
    *,
    space: Mapping[str, Any] | StrPath | None = None,
    objective: str = "score",
    trials: int | None = None,
    minutes: float | None = None,
    jobs: int | None = None,
    confirm_seeds: int | None = None,
    storage: str | None = None,
    **options: Unpack[Options],
) -> "TuningResult":
    """Searches for hyperparameters with Optuna. `train` takes the result as its preset.

    `space` maps an option to a list of choices, or to {"low": ..., "high": ..., "log": ...}. `seed`
    and `seeds` apply to each trial. `out` is the TOML file to write; the study is stored beside it.
    """
    from .tuning.command import run_study
    from .tuning.study import StudyConfig

    with ExitStack() as cleanup:
        source, settings = resolve_options(env, options, cleanup)
        # All objects have the same env name, so by default each call gets its own study.
        default_path = f"runs/tuned-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.toml"
        kwargs = {name: settings.pop(name, None) for name in ("seed", "seeds")}
        kwargs |= {"trials": trials, "minutes": minutes, "jobs": jobs, "storage": storage}
        kwargs |= {"confirm_seeds": confirm_seeds, "space": space, "objective": objective}
        kwargs = {name: value for name, value in kwargs.items() if value is not None}
        kwargs["out"] = Path(settings.pop("out", None) or default_path)
        config = StudyConfig(format_preset(preset), **kwargs)
        return run_study(config, format_flags(settings), source)


def format_path(path: StrPath) -> str:
    """An absolute path cannot be mistaken for a flag."""
    return str(Path(path).absolute())


def format_preset(preset: StrPath) -> str:
    return preset if isinstance(preset, str) and preset[:1] != "-" else format_path(preset)


def resolve_env(run: StrPath, env: Any) -> Any:
    return run.env if env is None and isinstance(run, Run) else env


def add_run_baseline(run: StrPath, options: Mapping[str, Any]) -> dict[str, Any]:
    """A baseline that is a function is kept only by the `Run` that `train` returned."""
    function = run.baseline if isinstance(run, Run) else None
    return {**options, "baseline": options.get("baseline") or function}


def resolve_options(
    env: Any, options: Mapping[str, Any], cleanup: ExitStack | None = None
) -> tuple[EnvSource, dict[str, Any]]:
    check_option_names(options)
    settings = {name: value for name, value in options.items() if value is not None}
    if cleanup and "torso" in settings:
        temp_directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dqn-"))
        settings["torso"] = save_torso(settings["torso"], temp_directory)
    if cleanup and "data" in settings:
        from .logs import open_as_file

        settings["data"] = cleanup.enter_context(open_as_file(settings["data"]))
    function = settings.get("baseline")
    is_function = callable(function) and not isinstance(function, os.PathLike)
    source, settings = make_env_source(
        env, settings | {"baseline": CUSTOM_ENV} if is_function else settings
    )
    source.baseline = function if is_function else None
    return source, settings


@contextmanager
def defer_interrupt(process: TrainerProcess) -> Iterator[list[KeyboardInterrupt]]:
    """The first Ctrl-C lets the run finish its step and save. A second is raised at once."""
    interrupts: list[KeyboardInterrupt] = []

    def handle_sigint(*_: Any) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupts.append(KeyboardInterrupt())
        process.request_stop()

    with ExitStack() as cleanup:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            cleanup.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGINT, handle_sigint)
        yield interrupts


def run_training(
    argv: list[str], source: EnvSource, callback: Callback | None, verbose: bool
) -> Run:
    monitor = Monitor(callback, verbose)
    process = TrainerProcess(argv, source, monitor.on_event, monitor.on_line)
    monitor.request_stop = process.request_stop
    with defer_interrupt(process) as interrupts, closing(monitor):
        result = process.run()
    if verbose:
        print(result.stdout, end="")
    for error in (*interrupts, monitor.callback_error, result.get_error()):
        if error is not None:
            if monitor.directory:
                error.add_note(f"The run is in {monitor.directory}; dqn.resume goes on with it.")
            raise error
    assert monitor.directory
    return Run(monitor.directory, source.env, source.baseline)
