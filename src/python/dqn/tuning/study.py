"""The configuration, the database and the result of a study."""

import fcntl
import math
import os
import time
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy

from .trainer import InputError


@dataclass
class StudyConfig:
    """The fields are the flags of dqn-tune."""

    preset: str
    space: Mapping[str, Any] | str | os.PathLike[str] | None = None
    objective: str = "score"
    trials: int | None = None
    minutes: float = math.inf
    jobs: int | None = None
    seeds: int = 3
    seed: int = 1000
    confirm_seeds: int = 6
    storage: str | None = field(default_factory=lambda: os.environ.get("DQN_STORAGE"), repr=False)
    heartbeat: int = 30
    out: Path = Path("tuned.toml")

    def __post_init__(self) -> None:
        if self.objective not in ("score", "time"):
            raise InputError(f"objective must be score or time, not {self.objective!r}")
        for name in ("trials", "jobs", "seeds", "confirm_seeds", "heartbeat"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise InputError(f"{name} must be at least 1, not {count}")

    @property
    def max_trials(self) -> float:
        return self.trials or (100 if self.minutes == math.inf else math.inf)


@dataclass
class TuningResult:
    """The best trial's TOML file, which `train` takes as a preset, and its returns on new seeds."""

    path: Path
    options: dict[str, Any]  # those that were searched
    returns: list[float]
    verdict: str

    def __fspath__(self) -> str:
        return str(self.path)


def open_storage(url: str, heartbeat: int) -> Any:
    """Removes the password from `url` before any library sees it, so that none can print it."""
    scheme, _, rest = url.partition("://")
    open_database = partial(optuna.storages.RDBStorage, heartbeat_interval=heartbeat)
    # Workers that start together race to create the tables: on a file they lock, on a server retry.
    if scheme == "sqlite":
        directory_fd = os.open(os.path.dirname(rest.partition("?")[0][1:]) or ".", os.O_RDONLY)
        try:
            fcntl.flock(directory_fd, fcntl.LOCK_EX)
            return open_database(url, {"connect_args": {"timeout": 60}})
        finally:
            os.close(directory_fd)
    if scheme.partition("+")[0] not in ("postgres", "postgresql"):
        raise InputError("--storage must begin with postgresql:// or sqlite:///")
    credentials, _, address = rest.rpartition("@")
    user, _, password = credentials.partition(":")
    address, _, query = address.partition("?")
    connect_args = dict(urllib.parse.parse_qsl(query))
    if password:
        connect_args["password"] = urllib.parse.unquote(password)
    url = f"postgresql+psycopg://{user}{'@' * bool(user)}{address}"
    for is_last_attempt in (False, False, True):
        try:
            return open_database(url, {"connect_args": connect_args, "pool_pre_ping": True})
        except (sqlalchemy.exc.IntegrityError, sqlalchemy.exc.ProgrammingError):
            if is_last_attempt:
                raise
            time.sleep(1)
