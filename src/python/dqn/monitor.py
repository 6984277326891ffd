"""Reports a run in progress to the caller, through a progress bar and the callback's events."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Episode:
    """A training episode, as in episodes.csv. `loss` is None before the first update."""

    seed: int
    episode: int
    step: int
    total_reward: float
    length: int
    epsilon: float
    loss: float | None


@dataclass(frozen=True)
class Evaluation:
    """A periodic evaluation of the greedy policy, as in evaluations.csv."""

    seed: int
    step: int
    episode: int
    mean_return: float


Callback = Callable[[Episode | Evaluation], bool | None]  # returning False stops the run


class CsvTailReader:
    def __init__(self, path: Path) -> None:
        self.path, self.offset = path, 0

    def read_new_rows(self) -> list[list[Any]]:
        """Returns the complete rows since the last call, as numbers or None for an empty cell."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if self.offset == 0:
                file.readline()
            start, data = file.tell(), file.read()
        data = data[: data.rfind(b"\n") + 1]
        self.offset = start + len(data)
        rows = (line.split(b",") for line in data.splitlines())
        return [[float(cell) if cell else None for cell in row] for row in rows]


class EventReader:
    """Reads the events of one seed that follow its first progress event."""

    def __init__(self, directory: Path, first_event: dict[str, Any]) -> None:
        self.seed, self.start_step = first_event["seed"], first_event["steps"]
        self.episodes = CsvTailReader(directory / "episodes.csv")
        self.evaluations = CsvTailReader(directory / "evaluations.csv")

    def read_new_events(self) -> list[Episode | Evaluation]:
        # Evaluations are read first, so that none is delivered before the episodes that precede it.
        evaluation_rows = self.evaluations.read_new_rows()
        events: list[Episode | Evaluation] = [
            Episode(self.seed, int(index), int(step), reward, int(length), epsilon, loss)
            for index, step, reward, length, epsilon, loss in self.episodes.read_new_rows()
        ]
        for step, episode, mean_return in evaluation_rows:
            events.append(Evaluation(self.seed, int(step), int(episode), mean_return))
        return sorted((e for e in events if e.step > self.start_step), key=lambda e: e.step)


class Monitor:
    def __init__(self, callback: Callback | None, verbose: bool) -> None:
        self.callback = callback
        self.shows_progress = verbose and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.bar: Any = None
        self.progress_by_seed: dict[int, dict[str, Any]] = {}
        self.readers_by_seed: dict[int, EventReader] = {}
        self.directory: Path | None = None
        self.callback_error: BaseException | None = None
        self.request_stop: Callable[[], None] = lambda: None

    def on_line(self, line: str) -> None:
        (self.bar.write if self.bar is not None else print)(line, file=sys.stderr)

    def on_event(self, event: dict[str, Any]) -> None:
        if event["event"] == "error":
            return
        directory = Path(os.fsdecode(bytes(event["run_directory"]))).absolute()
        self.directory = directory.parent if event.get("seeds", 1) > 1 else directory
        if event["event"] != "progress":
            return
        self.progress_by_seed[event["seed"]] = event
        if self.shows_progress:
            self.update_bar(event)
        reader = self.readers_by_seed.setdefault(event["seed"], EventReader(directory, event))
        self.dispatch_events(reader)

    def update_bar(self, event: dict[str, Any]) -> None:
        latest_events = self.progress_by_seed.values()
        percent = 100 * sum(progress["fraction"] for progress in latest_events) / event["seeds"]
        if self.bar is None:
            from tqdm import tqdm

            bar_format = "{percentage:3.0f}%|{bar:20}| {remaining} left{postfix}"
            self.bar = tqdm(total=100, initial=percent, bar_format=bar_format, miniters=0)
        postfix = f"step {sum(progress['steps'] for progress in latest_events)}"
        if event["recent_return"] is not None:
            postfix += f", return {event['recent_return']:.4g}"
        self.bar.set_postfix_str(postfix, refresh=False)
        self.bar.update(min(percent, 100) - self.bar.n)

    def dispatch_events(self, reader: EventReader) -> None:
        if not self.callback:
            return
        try:
            results = map(self.callback, reader.read_new_events())
            if all(result is None or result for result in results):  # NumPy's False stops too
                return
        except BaseException as error:
            self.callback_error = error
        self.callback = None
        self.request_stop()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        for reader in self.readers_by_seed.values():
            self.dispatch_events(reader)
