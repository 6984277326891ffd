"""A run directory, as Python objects."""

import csv
import html
import json
import os
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .policy import Policy

INTEGER_COLUMNS = {"seed", "episode", "step", "length"}


class Run:
    """What `train` returns. `Run(path)` opens a stored one."""

    def __init__(self, path: str | os.PathLike[str], env: Any = None, baseline: Any = None) -> None:
        self.path = Path(path).absolute()
        self.env = env
        """The object or function that it was trained on, for `resume` and `evaluate`."""
        self.baseline = baseline
        """The function that was its baseline, if any."""
        self._policy_path = self.path / "policy.pt"
        self._policy_cache: tuple[int | None, Policy] | None = None
        if not (self.path / "config.toml").is_file():
            raise FileNotFoundError(f"{self.path} is not a run directory: it has no config.toml")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"dqn.Run({str(self.path)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        """summary.json, with `status`, `eval_return` and `warnings`."""
        return dict(json.loads((self.path / "summary.json").read_text("utf-8")))

    @property
    def options(self) -> dict[str, Any]:
        return tomllib.loads((self.path / "config.toml").read_text("utf-8-sig"))

    @property
    def policy(self) -> "Policy":
        """The policy in policy.pt, which is reloaded after a resumed run has replaced it."""
        # A loaded policy outlives its directory.
        mtime = self._policy_path.stat().st_mtime_ns if self._policy_path.exists() else None
        if not self._policy_cache or mtime not in (None, self._policy_cache[0]):
            from .policy import Policy

            self._policy_cache = mtime, Policy(self.path)
        return self._policy_cache[1]

    @property
    def seeds(self) -> list["Run"]:
        """The run of each seed, if there are several."""
        directories = [path.parent for path in self.path.glob("seed-*/config.toml")]
        return [
            Run(path, self.env, self.baseline)
            for path in sorted(directories, key=lambda p: int(p.name[5:]))
        ]

    @property
    def episodes(self) -> dict[str, Any]:
        """The columns of episodes.csv as arrays, which `pandas.DataFrame` takes."""
        return self._read_columns("episodes.csv")

    @property
    def evaluations(self) -> dict[str, Any]:
        return self._read_columns("evaluations.csv")

    def _read_columns(self, name: str) -> dict[str, Any]:
        """Concatenates the rows of several seeds, and adds a column `seed`."""
        import numpy as np

        header: list[str] = []
        rows: list[list[str]] = []
        for run in self.seeds or [self]:
            has_seed_column = run is not self
            with (run.path / name).open(newline="", encoding="utf-8-sig") as file:
                reader = csv.reader(file)
                header = ["seed"] * has_seed_column + next(reader)
                rows += ([run.path.name[5:]] * has_seed_column + row for row in reader)
        dtypes = {column: int if column in INTEGER_COLUMNS else float for column in header}
        return {c: np.array([r[i] or "nan" for r in rows], dtypes[c]) for i, c in enumerate(header)}

    def _repr_html_(self) -> str | None:
        page = self.path / "report.html"
        return ReportPage(page)._repr_html_() if page.exists() else None


class ReportPage:
    """A report file, which a notebook displays inline."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"ReportPage({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """An iframe isolates the page's scripts and styles from the notebook's."""
        page = html.escape(self.path.read_text("utf-8"))
        style = "width: 100%; height: 800px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
