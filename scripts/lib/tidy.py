"""Runs clang-tidy on a unity build, and checks that each of its sources also compiles alone.

usage: python -m lib.tidy BUILD_DIRECTORY [CLANG_FLAG]...

Most of the time for one source goes to parsing library headers and instantiating their templates.
So clang-tidy runs once per unity translation unit, the check of a single source skips template
instantiation, and both load shared headers precompiled.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from .precompiled_headers import (
    COMPILER,
    ROOT,
    FileSet,
    build_pch_tree,
    find_public_headers,
    is_project_file,
    scan_dependencies,
)

Check = Callable[[], str]  # returns its error messages


@dataclass
class TranslationUnit:
    path: Path
    flags: list[str]
    sources: list[Path]  # of a unity file; otherwise empty


def read_translation_units(
    build_directory: Path, extra_flags: list[str]
) -> Iterator[TranslationUnit]:
    for entry in json.loads((build_directory / "compile_commands.json").read_text()):
        path, command = Path(entry["file"]), shlex.split(entry["command"])
        flags = [*command[1 : command.index("-o")], "-O0", *extra_flags]
        if path.parent.name == "Unity":
            sources = re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
            # bugprone-exception-escape would follow main() into the other sources' functions.
            main_sources = [source for source in sources if source.endswith("/main.cpp")]
            yield TranslationUnit(path, flags, [Path(s) for s in sources if s not in main_sources])
            yield from (TranslationUnit(Path(source), flags, []) for source in main_sources)
        elif not path.is_relative_to(build_directory):
            yield TranslationUnit(path, flags, [])


def run_tool(command: Sequence[str | Path]) -> str:
    """Returns the output of `command` if it fails, and otherwise an empty string."""
    completed = subprocess.run(command, capture_output=True, text=True)
    if completed.returncode == 0:
        return ""
    return f"{completed.stdout}{completed.stderr}{command[0]}: status {completed.returncode}\n"


def check_compiles_alone(source: Path, flags: list[str]) -> str:
    # Compiling as a header resolves every name, but defers the instantiation of function templates.
    return run_tool([*COMPILER, *flags, "-w", "-xc++-header", source, "-o", os.devnull])


def run_clang_tidy(unit: TranslationUnit, flags: list[str]) -> str:
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    if not unit.sources:
        return run_tool([*command, unit.path, "--", *flags])

    # Some checks, such as misc-unused-using-decls, skip included files, so concatenate the sources.
    lines, locations = [], []
    for source in unit.sources:
        source_lines = source.read_text().removesuffix("\n").split("\n")
        lines += source_lines
        locations += [f"{source}:{index + 1}" for index in range(len(source_lines))]
    merged_path = unit.path.with_suffix(".merged.cpp")
    merged_path.write_text("\n".join([*lines, ""]))
    output = run_tool([*command, merged_path, "--", *flags])
    pattern = rf"{re.escape(str(merged_path))}:(\d+)"
    return re.sub(pattern, lambda match: locations[int(match[1]) - 1], output)


def prepare_tidy_checks(
    units: list[TranslationUnit], files_by_source: dict[Path, FileSet], output_directory: Path
) -> list[Check]:
    files_by_unit = {
        unit.path: frozenset().union(*map(files_by_source.__getitem__, unit.sources))
        for unit in units
    }
    headers = find_public_headers(frozenset().union(*files_by_unit.values()))
    # The project's headers are not precompiled, since that would suppress their warnings.
    library_files = {
        path: frozenset(file for file in files if not is_project_file(file))
        for path, files in files_by_unit.items()
    }
    pch_flags = build_pch_tree(library_files, headers, units[0].flags, output_directory)
    return [partial(run_clang_tidy, unit, [*pch_flags[unit.path], *unit.flags]) for unit in units]


def prepare_standalone_checks(
    units: list[TranslationUnit], files_by_source: dict[Path, FileSet], output_directory: Path
) -> list[Check]:
    files = {source: files_by_source[source] for unit in units for source in unit.sources}
    headers, flags = find_public_headers(frozenset().union(*files.values())), units[0].flags
    return [
        partial(check_compiles_alone, source, [*pch_flags, *flags])
        for source, pch_flags in build_pch_tree(files, headers, flags, output_directory).items()
    ]


def list_unbuilt_sources(units: list[TranslationUnit]) -> list[Path]:
    """Returns the repository's sources that this configuration does not compile."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    built = {source.resolve() for unit in units for source in unit.sources or [unit.path]}
    return [ROOT / name for name in names if ROOT / name not in built]


def main() -> None:
    build_directory = Path(sys.argv[1]).resolve()
    units = list(read_translation_units(build_directory, sys.argv[2:]))
    # Fallbacks such as without_duckdb.cpp get the library's flags. cuda.cpp needs CUDA's headers.
    units += [
        TranslationUnit(source, units[0].flags, [])
        for source in list_unbuilt_sources(units)
        if source.name != "cuda.cpp"
    ]
    units_by_flags: dict[tuple[str, ...], list[TranslationUnit]] = {}
    for unit in units:
        if unit.sources:
            units_by_flags.setdefault(tuple(unit.flags), []).append(unit)

    with (
        TemporaryDirectory(dir=build_directory) as directory,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        flags_by_source = {source: unit.flags for unit in units for source in unit.sources}
        files_by_source = scan_dependencies(flags_by_source, Path(directory))
        preparations = [
            pool.submit(prepare_checks, target_units, files_by_source, Path(directory))
            for target_units in units_by_flags.values()
            for prepare_checks in (prepare_tidy_checks, prepare_standalone_checks)
        ]
        results = [
            pool.submit(run_clang_tidy, unit, unit.flags) for unit in units if not unit.sources
        ]
        for preparation in preparations:
            results += map(pool.submit, preparation.result())
        errors = "".join(result.result() for result in results)
    sys.exit(errors or None)


if __name__ == "__main__":
    main()
