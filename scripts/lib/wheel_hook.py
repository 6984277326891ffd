"""Hatch build hook that builds the trainer for the wheel, under scripts/package or pip."""

import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# pip's build isolation sets these, which would break the interpreters that the build installs.
ISOLATION_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PIP_BUILD_TRACKER")


class NativeBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if version == "editable":  # an editable install uses the checkout's build/
            command: list[str | Path] = [root / "scripts/dqn", "--version"]
        else:
            native_directory = root / "build-wheel/native"
            command = [root / "scripts/lib/build-wheel-component", native_directory]
            build_data["force_include"][str(native_directory)] = "dqn/_native"
            build_data["pure_python"] = False
            # No CPython ABI is used. glibc 2.35 is the oldest that ships with GCC 12.
            build_data["tag"] = f"py3-none-manylinux_2_35_{platform.machine()}"
        environment = {
            name: value for name, value in os.environ.items() if name not in ISOLATION_VARIABLES
        }
        subprocess.run(command, env=environment, check=True)
