"""Runs one worker's trials of a study, and confirms the best trial on new seeds."""

import hashlib
import json
import math
import signal
import statistics
import sys
import threading
import time
from pathlib import Path
from typing import Any

import optuna

from ..arguments import format_flags
from .space import suggest_settings
from .study import StudyConfig, open_storage
from .trainer import Settings, Trainer, TrialCrash, TrialResult, read_evaluations

FINISHED_STATES = (optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED)
TOP_TRIAL_COUNT = 3
MAX_CONSECUTIVE_CRASHES = 5


class Search:
    def __init__(self, config: StudyConfig, trainer: Trainer, space: Settings) -> None:
        self.config, self.trainer, self.space = config, trainer, space
        self.sign = 1 if config.objective == "score" else -1
        self.stop_event = threading.Event()
        self.crash_count = 0
        self.deadline = time.monotonic() + 60 * config.minutes
        self.trial_seeds = range(config.seed, config.seed + config.seeds)
        start, count = self.trial_seeds.stop, config.confirm_seeds
        self.selection_seeds = range(start, start + count)
        self.test_seeds = range(start + count, start + 2 * count)
        # Trials are comparable only if all of this is equal, on whichever host they ran.
        options = {k: v for k, v in trainer.options.items() if k not in ("python", "env_module")}
        identity = [options, space, config.objective, config.seed, config.seeds]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
        url = config.storage or f"sqlite:///{config.out.with_suffix('.db')}"
        self.study = optuna.create_study(
            storage=open_storage(url, config.heartbeat),
            study_name=f"{Path(config.preset).stem}-{digest}",
            direction="maximize" if self.sign > 0 else "minimize",
            sampler=optuna.samplers.TPESampler(multivariate=True, constant_liar=True),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=4),
            load_if_exists=True,
        )

    def get_finished_trials(self) -> list[Any]:
        return list(self.study.get_trials(deepcopy=False, states=FINISHED_STATES))

    def run_trial(self, trial: Any) -> float:
        report_count = 0

        def report_progress(runs: list[Path], is_finished: bool = False) -> None:
            """Reports ten times per seed the mean over seeds of the best evaluation so far."""
            nonlocal report_count
            if not is_finished and (self.stop_event.is_set() or time.monotonic() > self.deadline):
                raise TimeoutError
            curves = [curve for curve in map(read_evaluations, runs) if curve]
            while report_count < 10 * len(curves):
                index, decile = divmod(report_count, 10)
                max_step = (self.trainer.options.get("steps") or math.inf) * (decile + 1) / 10
                if not is_finished and index + 1 == len(curves) and curves[index][-1][0] < max_step:
                    break
                prefix = [p for p in curves[index] if p[0] <= max_step] or curves[index][:1]
                maxima = [max(score for _, score in curve) for curve in [*curves[:index], prefix]]
                trial.report(self.sign * statistics.mean(maxima), report_count)
                report_count += 1
            if not is_finished and report_count and trial.should_prune():
                raise optuna.TrialPruned

        try:
            settings = suggest_settings(trial, self.space)
            result = self.trainer.run_seeds(settings, self.trial_seeds, report_progress)
        except TrialCrash as error:  # recorded as failed, so it does not count towards `trials`
            self.crash_count += 1
            print(f"trial {trial.number}: {error}", file=sys.stderr)
            raise
        self.crash_count = 0
        if result is None:
            raise optuna.TrialPruned
        return result.value

    def on_trial_end(self, study: Any, trial: Any) -> None:
        trial_count, state = len(self.get_finished_trials()), trial.state.name
        result = f"{trial.value:.5g}" if state == "COMPLETE" else state.lower()
        flags = " ".join(format_flags(trial.params))
        print(f"{trial_count} done; trial {trial.number}: {result}  {flags}", file=sys.stderr)
        is_aborted = self.stop_event.is_set() or self.crash_count >= MAX_CONSECUTIVE_CRASHES
        if is_aborted or trial_count >= self.config.max_trials:
            study.stop()

    def run_trials(self) -> None:
        if len(self.get_finished_trials()) >= self.config.max_trials:
            return
        # Optuna joins the trials' threads, so an interrupt must stop those first.
        previous_handlers = {
            signum: signal.signal(signum, lambda *_: self.stop_event.set())
            for signum in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            self.study.optimize(
                self.run_trial,
                timeout=min(self.deadline - time.monotonic(), 1e9),
                n_jobs=self.config.jobs,
                catch=(TimeoutError, TrialCrash),
                callbacks=[self.on_trial_end],
            )
            if self.stop_event.is_set():
                raise KeyboardInterrupt
            if self.crash_count >= MAX_CONSECUTIVE_CRASHES:
                raise TrialCrash(f"{self.crash_count} trials in a row have crashed")
        finally:
            self.stop_event.set()
            for signum, handler in previous_handlers.items():
                signal.signal(signum, handler)

    def confirm_best_trial(self) -> TrialResult:
        """The best trial's score is biased, so the top trials run again, and then the best one."""
        trials = [trial for trial in self.get_finished_trials() if trial.state.name == "COMPLETE"]
        trials.sort(key=lambda trial: -self.sign * trial.value)
        candidates = [t.params | {"threads": self.config.jobs} for t in trials[:TOP_TRIAL_COUNT]]
        results = [self.trainer.run_seeds(params, self.selection_seeds) for params in candidates]
        ranking = sorted((-self.sign * r.value, index) for index, r in enumerate(results) if r)
        best = ranking and self.trainer.run_seeds(candidates[ranking[0][1]], self.test_seeds)
        if not best:
            raise TrialCrash("no trial completed on fresh seeds; increase --trials or --minutes")
        return best
