"""Runs the code blocks of the README and docs/, page by page and in order.

Runs are shortened, so this checks that an example executes, not its score.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import dqn
import pytest
from conftest import BUILD, ROOT, skip_if_sanitized
from support import logs, prices

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
# Commands that need a network, other hardware or minutes. run/test_install.py builds the C++
# examples.
SKIPPED_COMMAND_PATTERNS = [
    *["pip install", "minigrid:", "scripts/(test|bench|install|package|gpu)", "DQN_CUDA=1"],
    *["^cmake ", "^tensorboard ", "^srun ", "DQN_STORAGE", "^dqn-tune ", "^torch="],
]
# If a flag is repeated, its last value is used.
SHORT_RUN_WRAPPER = f"""
case "$1 $*" in
  *--help*) ;;
  train*atari*) short="--steps 8 --warmup 0 --envs 2 --capacity 1000 --final-episodes 0" ;;
  train*minatar*) short="--steps 8 --envs 2 --final-episodes 0" ;;
  train*--data*) short="--steps 100 --eval-every 100" ;;
  train*trading* | train*--prices*) short="--steps 300" ;;
  train*cartpole*runs/pole*) short="--steps 2000" ;;
  train*) short="--steps 300 --final-episodes 2" ;;
  resume*--steps*) short="--steps 400" ;;
esac
exec "{BUILD}/dqn" "$@" $short"""
MPIRUN = re.search(r"^MPIEXEC_EXECUTABLE:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)
WRAPPER_SCRIPTS = {
    "dqn": SHORT_RUN_WRAPPER,
    "mpirun": f'exec "{MPIRUN and MPIRUN[1]}" "$@"',
    "onnx": f'exec "{sys.executable}" "{ROOT}/scripts/tools/to_onnx.py" "$@"',
    "tune": f'exec "{sys.executable}" "{ROOT}/scripts/tools/tune.py" "$@" --steps 300 --trials 1 '
    "--seeds 1 --confirm-seeds 1 --final-episodes 2",
}


def list_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", PAGES[page], re.MULTILINE | re.DOTALL)


def write_example_inputs(directory):
    bars = [[*row, 50 + i % 7, i % 5 - 2] for i, row in enumerate(prices.make_synthetic_bars(400))]
    for name, row_count in [("acme.csv", 350), ("newer.csv", 400)]:
        (directory / name).write_text(
            prices.format_csv(bars[:row_count], [*prices.COLUMN_NAMES, "RSI", "MACD"])
        )
    log = logs.make_synthetic_log(60)
    log.to_csv(directory / "log.csv", index=False)
    log[["wear", "weather"]].head().to_csv(directory / "today.csv", index=False)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "scripts").mkdir()
    for name, text in WRAPPER_SCRIPTS.items():
        (tmp_path / "scripts" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "scripts" / name).chmod(0o755)
    write_example_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'scripts'}:{os.environ['PATH']}")
    train = dqn.train
    monkeypatch.setattr(dqn, "train", lambda env, **options: train(env, **options | {"steps": 300}))


def run_shell(code):
    subprocess.run(["bash", "-n"], input=code, text=True, check=True)
    lines = [
        line
        for line in code.splitlines()
        if not re.search("|".join(SKIPPED_COMMAND_PATTERNS), line)
    ]
    script = "\n".join(lines).replace(" && ", "\n")  # `-e` ignores a failure to the left of &&
    completed = subprocess.run(
        ["bash", "-exc", script], capture_output=True, text=True, timeout=600
    )
    assert completed.returncode == 0, completed.stderr


def run_c(code):
    includes, statements = code.split("\n\n", 1)
    program = f"#include <stddef.h>\n{includes}\nint main(void) {{{statements} return action > 1;}}"
    subprocess.run(["cc", "-xc", "-", "-o", "example"], input=program, text=True, check=True)
    subprocess.run(["./example"], check=True)


@skip_if_sanitized
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.multi_cpu] * ("mpirun -n" in PAGES[page]))
        for page in sorted(PAGES)
    ],
)
def test_documented_examples_run(page, checkout):
    namespace = {}
    runners = {
        "sh": run_shell,
        "python": lambda code: exec(code, namespace),
        "c": run_c,
        "toml": tomllib.loads,
    }
    for language, code in list_code_blocks(page):
        if language not in ("", "text", "cpp"):
            runners[language](code)


def test_each_skip_pattern_matches_a_documented_command():
    code = "\n".join(code for page in PAGES for _, code in list_code_blocks(page))
    assert [
        pattern
        for pattern in SKIPPED_COMMAND_PATTERNS
        if not re.search(pattern, code, re.MULTILINE)
    ] == []


def test_links_resolve_to_files_and_headings():
    for name, text in PAGES.items():
        directory = ROOT if name == "README.md" else ROOT / "docs"
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text):
            target = directory / (file or name)
            assert target.exists(), (name, file)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target.name, ""), re.MULTILINE)
            anchors = [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
            assert not anchor or anchor in anchors, (name, file, anchor)
