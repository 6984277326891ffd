"""Rules of the source tree, and docs that are generated from the code."""

import re

import pytest
from conftest import ROOT

LAYERS = [
    *["core", "config", "table", "kernels", "ops", "env", "replay", "net", "export", "agent"],
    *["algorithms", "eval", "train", "storage", "report", "tasks", "run", "cli", "python"],
]
WITHOUT_LIBTORCH = {"core", "config", "table", "kernels", "env", "run", "cli", "python"}
SOURCES = {
    str(path.relative_to(ROOT / "src")): path.read_text()
    for path in (ROOT / "src").rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
}
CPP_SOURCES = {name: text for name, text in SOURCES.items() if name.endswith((".h", ".cpp"))}
# The files that hold or mirror the options, and those that register algorithms and tasks.
OPTION_FILES = ("config/", "run/presets/", "python/dqn/options.py", "CMakeLists.txt")
ALGORITHM_REGISTRY = "algorithms/registry.cpp"


def check_confined(pattern, allowed_prefixes, sources=SOURCES):
    """`pattern` occurs in `sources`, and only in files with one of `allowed_prefixes`."""
    names = [name for name, text in sources.items() if re.search(pattern, text)]
    assert names
    assert [name for name in names if not name.startswith(allowed_prefixes)] == []


def test_includes_point_one_way():
    assert {name.split("/")[0] for name in CPP_SOURCES} == set(LAYERS)
    for name, text in CPP_SOURCES.items():
        layer = name.split("/")[0]
        for included in re.findall(r'#include "(\w+)/', text):
            assert LAYERS.index(included) <= LAYERS.index(layer), name
        if layer in WITHOUT_LIBTORCH:
            assert not re.search(r"#include <(torch|ATen|c10)/", text), name


def test_only_the_entry_points_and_config_name_options():
    check_confined(r"\bOptions\b", ("config/", "run/", "cli/", "python/"), CPP_SOURCES)


@pytest.mark.parametrize(
    ("pattern", "own_files"),
    [
        ("DqnAgent", ("algorithms/dqn.",)),
        ("(?i)pqn", ("algorithms/pqn",)),
        ("(?i)cql|conservative q|DemonstrationAgent", ("algorithms/cql.",)),
        ("(?i)tabular ?(agent|q-)|agent tabular|::tabular", ("algorithms/tabular.",)),
        (
            "(?i)bootstrapped dqn|ensemble|explorers",
            ("algorithms/bootstrapped_",),
        ),
    ],
)
def test_an_algorithm_is_named_only_by_its_files_registration_and_options(pattern, own_files):
    check_confined(pattern, (*own_files, ALGORITHM_REGISTRY, *OPTION_FILES))


def test_trading_is_named_only_by_its_directory_registration_and_options():
    pattern = r"(?i)trad(e[drs]|e\b|ing)|market|price|back-?test|buy.and.hold"
    check_confined(pattern, ("tasks/trading/", "run/tasks.cpp", *OPTION_FILES))
    check_confined(r"\b(fee|slippage)\b", ("tasks/trading/", "python/dqn/options.py"))


def test_only_the_operators_select_kernels_or_use_autograd_internals():
    check_confined(r"\.can_fuse", ("ops/",))
    check_confined(r"autograd::(impl|Engine|Node|Edge)|mutable_grad", ("ops/autograd.",))


def test_the_options_page_is_the_option_table(dqn):
    page = (ROOT / "docs/options.md").read_text()
    assert page.endswith(dqn("options").stdout), "replace its tables with `dqn options`"


def test_the_python_options_are_the_option_table(dqn):
    assert SOURCES["python/dqn/options.py"] == dqn("options", "--typed-dict").stdout


def test_no_pinned_python_imports_from_the_users_own_packages():
    scripts = [path for path in (ROOT / "scripts").rglob("*") if path.is_file() and not path.suffix]
    launchers = [text for path in scripts if "/bin/python" in (text := path.read_text())]
    assert len(launchers) >= 5
    for text in launchers:
        assert "export PYTHONNOUSERSITE=1" in text or '/bin/python" -s ' in text, text
