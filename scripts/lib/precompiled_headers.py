"""Precompiles the headers that sources share, as a tree of chained precompiled headers (PCHs).

A source's PCH holds only headers that the source includes, so it hides no missing include.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import mkdtemp

ROOT = Path(__file__).resolve().parents[2]
COMPILER = ["clang-22", "--driver-mode=g++"]
# Parse cost is estimated in bytes of library headers, of which a second parses about 2 MB. The
# project's headers cost more per byte, because they instantiate the libraries' templates.
PROJECT_HEADER_WEIGHT = 30
MIN_SAVED_COST = 2_500_000

FileSet = frozenset[str]


def is_project_file(path: str) -> bool:
    return path.startswith((f"{ROOT}/src/", f"{ROOT}/tests/"))


def scan_dependencies(
    flags_by_source: Mapping[Path, list[str]], output_directory: Path
) -> dict[Path, FileSet]:
    """Maps each source to the files that it reads, including itself."""
    database = output_directory / "sources.json"
    entries = [
        {"directory": str(ROOT), "file": str(path), "arguments": [*COMPILER, *flags, str(path)]}
        for path, flags in flags_by_source.items()
    ]
    database.write_text(json.dumps(entries))
    command = ["clang-scan-deps", "-format=experimental-full", f"-compilation-database={database}"]
    units = json.loads(subprocess.check_output(command))["translation-units"]
    return {
        Path(unit["commands"][0]["input-file"]): frozenset(unit["commands"][0]["file-deps"])
        for unit in units
    }


def find_public_headers(files: FileSet) -> dict[str, str]:
    """Maps each of `files` that the project includes directly to its #include operand."""
    project_files = list(filter(is_project_file, files))
    text = "".join(Path(path).read_text() for path in project_files)
    names = set(re.findall(r"^#include <(.*)>", text, re.MULTILINE))
    headers = {path: f'"{path}"' for path in project_files if path.endswith(".h")}
    for path in files:
        if (name := re.sub(r".*/include/(c\+\+/)?", "", path)) in names:
            headers[path] = f"<{name}>"
    return headers


def precompile_headers(operands: Iterable[str], flags: list[str], output_directory: Path) -> Path:
    source = Path(mkdtemp(dir=output_directory)) / "headers.h"
    # In reverse order, <library> headers precede "project" headers.
    source.write_text("".join(f"#include {name}\n" for name in sorted(operands, reverse=True)))
    command = [*COMPILER, *flags, "-w", "-fpch-instantiate-templates", "-xc++-header"]
    subprocess.run([*command, source, "-o", source.with_suffix(".pch")], check=True)
    return source.with_suffix(".pch")


def build_pch_tree(
    files_by_source: Mapping[Path, FileSet],
    public_headers: Mapping[str, str],
    flags: list[str],
    output_directory: Path,
) -> dict[Path, list[str]]:
    """Returns the flags that load each source's PCH. All sources must compile with `flags`."""
    costs = {
        path: os.path.getsize(path) * (PROJECT_HEADER_WEIGHT if is_project_file(path) else 1)
        for path in frozenset().union(*files_by_source.values())
    }
    pch_flags: dict[Path, list[str]] = {}

    def get_shared_files(sources: Iterable[Path]) -> FileSet:
        return frozenset.intersection(*(files_by_source[source] for source in sources))

    def add_children(sources: set[Path], parent_files: FileSet, parent_flags: list[str]) -> None:
        """Repeatedly gives a child PCH to the group of `sources` for which it saves the most."""
        pch_flags.update(dict.fromkeys(sources, parent_flags))
        while True:
            groups = {
                tuple(sorted(source for source in sources if header in files_by_source[source]))
                for header in public_headers.keys() - parent_files
            }
            savings = [
                ((len(group) - 1) * sum(map(costs.__getitem__, files - parent_files)), group)
                for group in groups
                if group and (files := get_shared_files(group))
            ]
            saved_cost, group = max(savings, default=(0, ()))
            if saved_cost < MIN_SAVED_COST:
                return
            files = get_shared_files(group)
            operands = {public_headers[path] for path in public_headers.keys() & files}
            path = precompile_headers(operands, [*parent_flags, *flags], output_directory)
            add_children(set(group), files, ["-include-pch", str(path)])
            sources = sources - set(group)

    add_children(set(files_by_source), frozenset(), [])
    return pch_flags
