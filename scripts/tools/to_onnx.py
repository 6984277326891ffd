#!/usr/bin/env python3
"""Runs dqn-onnx from the package in this checkout or, once installed, in lib/dqn."""

import sys
from pathlib import Path

script_directory = Path(__file__).resolve().parent
package_path = "lib/dqn/python" if script_directory.name == "bin" else "../src/python"
sys.path.insert(0, str(script_directory.parent / package_path))
from dqn.entry_points import run_onnx_export  # noqa: E402

run_onnx_export()
