"""Compares training through a plug-in and the library with a built-in task of the same shape."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..measurement import DQN, ONE_CORE, run_command, run_training
from ..workload import TRAIN_ONLY
from .timing import Comparison

PLUGIN_SOURCE = """
#include <algorithm>
#include <dqn/plugin.h>
struct Task : dqn::plugin::Environment {
  dqn::plugin::Spec spec() const override {
    return {.shape = {INPUTS}, .actions = 4, .time_limit = 100};
  }
  void reset(uint64_t) override {}
  dqn::plugin::Outcome step(int64_t action) override { return {last = action}; }
  void observe(float* out) const override { std::fill_n(out, INPUTS, last); }
  float last = 0;
};
DQN_EXPORT(Task)
"""
PROGRAM_SOURCE = """
#include <algorithm>
#include <dqn/dqn.h>
struct Task : dqn::Environment {
  dqn::Spec spec() const override { return {.shape = {INPUTS}, .actions = 4, .time_limit = 100}; }
  void reset(uint64_t, dqn::Observation out) override { step(0, out); }
  dqn::Outcome step(int64_t action, dqn::Observation out) override {
    std::ranges::fill(out.values(), action);
    return {static_cast<double>(action)};
  }
};
int main(int, char** argv) {
  const auto make = dqn::in_series([] { return std::make_unique<Task>(); });
  dqn::Options options = dqn::options_from_file(argv[1]);
  options.out = argv[2];
  dqn::train(options, make);
}
"""


def time_simulators(directory: Path) -> Iterator[Comparison]:
    build_directory = DQN.parent
    (cxx,) = re.findall(
        r"CMAKE_CXX_COMPILER:\w+=(.*)", (build_directory / "CMakeCache.txt").read_text()
    )
    link_flags = [
        f"-L{build_directory}/src",
        f"-Wl,-rpath,{build_directory}/src,--allow-shlib-undefined",
        "-ldqn",
    ]
    for input_count, step_count in [(30, 60_000), (3000, 4000)]:
        compile_command = [
            cxx,
            "-std=c++20",
            "-O2",
            f"-DINPUTS={input_count}",
            f"-I{build_directory}/include",
            "-xc++",
            "-",
        ]
        for source, extra_flags in [
            (PLUGIN_SOURCE, ["-shared", "-fPIC", "-o", "task.so"]),
            (PROGRAM_SOURCE, [*link_flags, "-o", "program"]),
        ]:
            subprocess.run(
                [*compile_command, *extra_flags], input=source, text=True, cwd=directory, check=True
            )
        options = ["--steps", step_count, *TRAIN_ONLY.split(), "--env"]
        builtin_directory, library_directory = (
            directory / f"built-in-{input_count}",
            directory / f"library-{input_count}",
        )
        builtin_summary = run_training(
            [*options, "synthetic", "--synthetic-inputs", input_count],
            ONE_CORE,
            output_directory=builtin_directory,
        ).summary
        plugin_summary = run_training([*options, directory / "task.so"], ONE_CORE).summary
        run_command(
            [directory / "program", builtin_directory / "config.toml", library_directory], ONE_CORE
        )
        library_summary = json.loads((library_directory / "summary.json").read_text())
        for name, summary in [("a plug-in", plugin_summary), ("the library", library_summary)]:
            step_seconds, builtin_step_seconds = (
                run_summary["train_seconds"] / step_count
                for run_summary in (summary, builtin_summary)
            )
            yield (
                f"A training step through {name}, {input_count} inputs",
                step_seconds,
                "built in",
                builtin_step_seconds,
            )
