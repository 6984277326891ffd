import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
C_PLUGIN_SOURCE = """
#include <dqn/plugin.h>
static const int64_t shape[] = {1};
static const char* create(const char* settings, void** env, dqn_spec* spec) {
  *spec = (dqn_spec){.rank = 1, .shape = shape, .actions = 2, .first_action = 4};
  spec->time_limit = 3;
  spec->bytes = 1;
  return NULL;
}
static void destroy(void* env) {}
static const char* reset(void* env, uint64_t seed, void* observation, uint8_t* mask) {
  *(uint8_t*)observation = 255;
  return NULL;
}
static const char* step(void* env, int64_t action, void* observation, uint8_t* mask,
                        dqn_outcome* out) {
  out->reward = action;
  return reset(env, 0, observation, mask);
}
const dqn_plugin* dqn_plugin_entry(void) {
  static const dqn_plugin plugin = {VERSION, create, destroy, reset, step};
  return &plugin;
}
"""
# The declarations of plugin.h at ABI version 1.
VERSION_1_HEADER = """
#include <stddef.h>
#include <stdint.h>
typedef struct {
  int64_t rank;
  const int64_t* shape;
  int64_t actions, first_action, time_limit;
  int32_t bytes, masked;
  const char* const* action_names;
} dqn_spec;
typedef struct { double reward; int32_t terminated, truncated; } dqn_outcome;
typedef struct {
  uint32_t version;
  void *create, *destroy, *reset, *step, *save, *load, *render;
} dqn_plugin;
"""
VERSION_2_HEADER = VERSION_1_HEADER.replace("*render;", "*render, *step_choices;").replace(
    "action_names;",
    "action_names; int64_t part_count; void* parts; int64_t choice_count; void* choices;",
)


@pytest.fixture(scope="session")
def plugin_directory(tmp_path_factory):
    """Builds the test plug-ins with the system compilers, against a copy of plugin.h."""
    directory = tmp_path_factory.mktemp("plugins")
    (directory / "dqn").mkdir()
    shutil.copy(ROOT / "src/env/plugin/plugin.h", directory / "dqn")
    (directory / "in_c.c").write_text(C_PLUGIN_SOURCE)
    (directory / "version_1.c").write_text(
        C_PLUGIN_SOURCE.replace("#include <dqn/plugin.h>", VERSION_1_HEADER)
    )
    (directory / "version_2.c").write_text(
        C_PLUGIN_SOURCE.replace("#include <dqn/plugin.h>", VERSION_2_HEADER)
    )
    (directory / "empty.c").write_text("int nothing;")
    for name, command in {
        "corridor": ["c++", ROOT / "docs/examples/corridor.cpp"],
        "lights": ["c++", ROOT / "docs/examples/lights.cpp"],
        "version_1": ["cc", "-DVERSION=1", "version_1.c"],
        "faulty": ["c++", ROOT / "tests/programs/faulty_plugin.cpp"],
        "simulator": ["c++", "-O1", ROOT / "tests/programs/simulator_plugin.cpp"],
        "in_c": ["cc", "-std=c99", "-DVERSION=DQN_PLUGIN_VERSION", "in_c.c"],
        "version_2": ["cc", "-DVERSION=2", "version_2.c"],
        "newer": ["cc", "-DVERSION=4", "in_c.c"],
        "empty": ["cc", "empty.c"],
    }.items():
        flags = ["-Wall", "-Werror", "-shared", "-fPIC", "-I.", "-o", f"lib{name}.so"]
        subprocess.run([*command, *flags], cwd=directory, check=True)
    return directory
